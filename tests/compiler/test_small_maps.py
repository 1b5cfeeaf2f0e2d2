"""Convolutions of small maps, which the compiler does for the whole batch at once."""

import numpy as np
import pytest

import fusile as fs
import fusile.nn.functional as F
from fusile._base import settings
from fusile._compiler import ir

CASES = {
    "plain": (F.conv2d, (9, 5, 2, 2), (6, 5, 3, 3), {"padding": 1}),
    "strided": (F.conv2d, (9, 3, 7, 6), (5, 3, 3, 2), {"stride": 2, "padding": (1, 0)}),
    "groups": (F.conv2d, (6, 6, 3, 3), (4, 3, 2, 2), {"groups": 2, "dilation": 2, "padding": 1}),
    "depthwise": (F.conv2d, (9, 5, 3, 4), (5, 1, 3, 3), {"groups": 5, "padding": 1}),
    "a signal": (F.conv1d, (40, 4, 7), (7, 4, 5), {"padding": "same"}),
    "transposed": (F.conv_transpose2d, (9, 5, 2, 3), (5, 3, 4, 4), {"stride": 2, "padding": 1}),
}


@pytest.mark.parametrize("name", CASES)
def test_the_batch_gives_what_each_map_does(name, monkeypatch):
    convolve, *shapes, options = CASES[name]
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in shapes]

    def results():
        y, pullback = fs.vjp(lambda x, w: convolve(x, w, **options), *map(fs.asarray, arrays))
        return [np.asarray(x) for x in (y, *pullback(fs.sin(y)))]

    found = results()
    monkeypatch.setattr(settings, "backend", "reference")
    for x, wanted in zip(found, results()):
        np.testing.assert_allclose(x, wanted, atol=1e-11, strict=True)


def test_the_gradient_of_the_filters_is_one_matrix_product():
    x, g = (fs.asarray(np.zeros((32, 64, 2, 2), "float32")) for _ in range(2))
    slope = fs.grad(lambda w: fs.sum(F.conv2d(x, w, padding=1) * g))
    steps = fs.explain(slope, fs.asarray(np.zeros((64, 64, 3, 3), "float32")))._schedule.steps
    products = [p.extents for step in steps for p in step.passes if type(p.code) is ir.Matmul]
    assert products == [(64, 64 * 9, 32 * 4)]
