"""Convolutions of large images, which the compiler cuts into strips."""

import numpy as np
import pytest
from support.races import forbidding_races

import fusile as fs
import fusile.nn.functional as F
from fusile._base import settings
from fusile._compiler import simplify, strips, thresholds

CASES = {
    "plain": (F.conv2d, (2, 3, 24, 35), (5, 3, 3, 3), {"padding": 1}),
    "rows left over": (F.conv2d, (1, 3, 26, 70), (5, 3, 3, 2), {"stride": 2}),
    "gaps": (F.conv2d, (2, 2, 37, 66), (6, 2, 2, 2), {"stride": (3, 1)}),
    "dilated": (F.conv2d, (2, 2, 19, 70), (6, 2, 3, 3), {"dilation": 2, "padding": (2, 0)}),
    "one row of taps": (F.conv2d, (1, 2, 12, 70), (3, 2, 1, 5), {}),
    "groups": (F.conv2d, (1, 6, 14, 40), (4, 3, 3, 3), {"groups": 2}),
    "a signal": (F.conv1d, (3, 4, 900), (7, 4, 5), {"padding": "same"}),
    "a volume": (F.conv3d, (1, 2, 8, 9, 10), (5, 2, 3, 3, 3), {"padding": 1}),
    "transposed": (F.conv_transpose2d, (2, 5, 12, 40), (5, 3, 4, 4), {"stride": 2, "padding": 1}),
    "no images": (F.conv2d, (0, 3, 14, 40), (5, 3, 3, 3), {}),
}


@pytest.mark.parametrize("name", CASES)
def test_strips_give_what_the_whole_image_does(name, monkeypatch):
    convolve, *shapes, options = CASES[name]
    rng, counts = np.random.default_rng(0), []
    arrays = [rng.standard_normal(shape) for shape in shapes]

    def counted(node):
        counts.append((cut := strips.in_strips(node)).attrs.strips)
        return cut

    def results():
        y, pullback = fs.vjp(lambda x, w: convolve(x, w, **options), *map(fs.asarray, arrays))
        return [np.asarray(x) for x in (y, *pullback(fs.sin(y)))]

    monkeypatch.setattr(simplify, "in_strips", counted)
    monkeypatch.setattr(thresholds, "STRIP", 16)
    monkeypatch.setattr(thresholds, "STRIP_PLACES", 100)
    with forbidding_races():
        found = results()
    assert min(counts) > 1
    monkeypatch.setattr(settings, "backend", "reference")
    for x, wanted in zip(found, results()):
        np.testing.assert_allclose(x, wanted, atol=1e-11, strict=True)


@pytest.mark.parametrize(
    "shape", [(1, 16, 509, 512), (16, 16, 256, 256), (2, 16, 64, 64, 64), (1, 16, 1 << 18)]
)
def test_the_windows_of_a_large_image_are_never_stored(shape):
    rank = len(shape) - 2
    x = fs.asarray(np.zeros(shape, "float32"))
    w = fs.random.randn(16, 16, *[3 if rank > 1 else 15] * rank)
    convolve = getattr(F, f"conv{rank}d")
    slopes = fs.grad(lambda x, w: fs.sum(convolve(x, w, padding="same") ** 2), argnums=(0, 1))
    schedule = fs.explain(slopes, x, w)._schedule
    assert schedule.temporary_bytes < 5 * x.nbytes  # the windows are 9 times as large, or more
    assert schedule.scratch_bytes < 1 << 24
