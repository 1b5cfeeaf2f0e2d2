"""Convolutions with 3 × 3 filters, which the compiler writes with fewer products."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from support.races import forbidding_races

import fusile as fs
import fusile.nn.functional as F
from fusile._base import settings
from fusile._compiler import simplify, thresholds, winograd
from fusile._runtime import plans


def direct(x, w, g, padding):
    """The result and both gradients, as plain sums in float64."""
    x, w, g = (a.astype("float64") for a in (x, w, g))

    def windows(a, widths):
        padded = np.pad(a, [(0, 0), (0, 0), *[(n, n) for n in widths]])
        return sliding_window_view(padded, (3, 3), (2, 3))

    around = windows(g, [2 - n for n in padding])
    return [
        np.einsum("nchwij,ocij->nohw", windows(x, padding), w, optimize=True),
        np.einsum("nohwij,ocij->nchw", around, w[..., ::-1, ::-1], optimize=True),
        np.einsum("nchwij,nohw->ocij", windows(x, padding), g, optimize=True),
    ]


def compiled(x, w, g, padding):
    y, pullback = fs.vjp(lambda x, w: F.conv2d(x, w, padding=padding), *map(fs.asarray, (x, w)))
    found = [y, *pullback(fs.asarray(g))]
    fs.eval(*found)
    return list(map(np.asarray, found))


def operands(images, out, padding, dtype):
    rng = np.random.default_rng(0)
    places = [n + 2 * p - 2 for n, p in zip(images[2:], padding)]
    shapes = images, (out, images[1], 3, 3), (images[0], out, *places)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


@pytest.fixture
def rewritten(monkeypatch):
    """The names of the primitives that were written by Winograd's method."""
    names = []

    def noted(node, at):
        names.append(node.op.name)
        return winograd.by_winograd(node, at)

    plans.forget()
    monkeypatch.setattr(settings, "verifies", True)  # so that no plan comes from the disk
    monkeypatch.setattr(simplify, "by_winograd", noted)
    return names


@pytest.mark.parametrize(
    ("images", "padding", "limits"),
    [
        ((3, 5, 7, 6), (1, 1), {}),
        ((2, 5, 35, 40), (0, 2), {}),
        ((2, 5, 27, 21), (2, 1), {"STRIP": 16, "STRIP_SQUARES": 40}),
        ((1, 2, 4, 3), (1, 1), {}),
    ],
    ids=["folded", "an image at a time", "strips", "tiny"],
)
def test_it_gives_the_plain_sums(images, padding, limits, rewritten, monkeypatch):
    for name, value in {"WINOGRAD_CHANNELS": 0, "WINOGRAD_SQUARES": 1, **limits}.items():
        monkeypatch.setattr(thresholds, name, value)
    arrays = operands(images, 6, padding, "float64")
    with forbidding_races():
        found = compiled(*arrays, padding)
    assert len(set(rewritten)) == 3
    for x, wanted in zip(found, direct(*arrays, padding)):
        np.testing.assert_allclose(x, wanted, atol=1e-11, strict=True)


def test_float32_rounds_as_usual_and_one_plan_serves_a_class_of_sizes(rewritten):
    for images in (9, 48, 14, 14), (10, 48, 13, 18), (11, 48, 20, 11):
        arrays = operands(images, 40, (1, 1), "float32")
        for x, wanted in zip(compiled(*arrays, (1, 1)), direct(*arrays, (1, 1))):
            assert np.linalg.norm(x - wanted) < 5e-7 * np.linalg.norm(wanted)
    assert len(rewritten) == 3


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_bad_pixel_reaches_only_the_windows_that_hold_it(bad):
    x, w, g = operands((9, 48, 13, 14), 40, (1, 1), "float32")
    for k, (row, column) in enumerate([(0, 0), (4, 4), (4, 5), (5, 4), (5, 5), (12, 13)]):
        x[k, k, row, column] = g[k, k, row, column] = bad
    with np.errstate(invalid="ignore"):
        wanted = direct(x, w, g, (1, 1))
    for found, plain in zip(compiled(x, w, g, (1, 1))[:2], wanted):
        np.testing.assert_array_equal(np.isfinite(found), np.isfinite(plain))
