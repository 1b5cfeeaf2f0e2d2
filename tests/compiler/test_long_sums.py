"""Sums of many terms, which must not stall or drift in a narrow float type."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fusile as fs
from fusile.nn import functional as F

pytestmark = pytest.mark.usefixtures("backend")
halves = pytest.mark.parametrize("dtype", [fs.float16, fs.bfloat16], ids=str)
COUNT = 3072  # more than either half type can count to by ones


def slope(function, shape, dtype):
    return fs.grad(lambda x: function(x).float().sum())(fs.ones(shape, dtype=dtype))


def same(count):
    return fs.asarray(np.zeros(count, int))


def ones(dtype, *shape):
    return fs.ones(shape, dtype=dtype)


SUMS = {
    "index_add": lambda t: fs.zeros(2, dtype=t).index_add(0, same(COUNT), ones(t, COUNT)),
    "large table": lambda t: fs.zeros((9999, 2), dtype=t).index_add(0, same(COUNT), 1),
    "scatter_add": lambda t: fs.zeros((1, 2), dtype=t).scatter_add(
        1, same(COUNT)[None], ones(t, 1, COUNT)
    ),
    "embedding": lambda t: slope(lambda w: F.embedding(same(COUNT), w), (2, 2), t),
    "embedding_bag": lambda t: F.embedding_bag(same(COUNT)[None], ones(t, 2, 2), mode="sum"),
    "indexing": lambda t: slope(lambda w: w[same(COUNT), same(COUNT)], (2, 2), t),
    "fold": lambda t: F.fold(ones(t, 1, COUNT, COUNT), (95, 127), (48, 64)),
    "interpolate": lambda t: slope(lambda x: F.interpolate(x, (48, 64)), (1, 1, 1, 1), t),
    "replicate": lambda t: slope(lambda x: F.pad(x, (0, COUNT - 1), "replicate"), (1, 1, 2), t),
    "cumsum": lambda t: ones(t, COUNT).cumsum(),
    "scan": lambda t: slope(
        lambda w: fs.scan(lambda c, x: (c, x * w), fs.zeros(()), ones(t, COUNT))[1], (), t
    ),
}


@halves
@pytest.mark.parametrize("name", SUMS)
def test_a_half_type_counts_on(name, dtype):
    total = SUMS[name](dtype)
    assert (total.dtype, total.max().item()) == (dtype, COUNT)


@pytest.mark.parametrize("use", [lambda x: x, lambda x: x[1:], lambda x: x[same(1)]])
def test_the_gradients_of_many_uses_add_up(use):
    total = slope(lambda x: sum(use(x).float().sum() for _ in range(320)), 5, fs.bfloat16)
    assert total.max().item() == 320


def test_a_mean_of_halves_does_not_overflow():
    table = fs.full((1, 1), 1000, fs.float16)
    assert F.embedding_bag(same(100)[None], table).item() == 1000


@pytest.mark.parametrize("rows", [3, 400_000])
def test_a_scattered_sum_of_float32_does_not_drift(rows):
    index = np.random.default_rng(0).integers(-1, 2, 300_000)
    total = fs.ones(rows).index_add(0, fs.asarray(index % rows), fs.full(len(index), 0.1))
    assert_allclose(total, 1 + np.bincount(index % rows, minlength=rows) * 0.1, rtol=1e-6)


@pytest.mark.parametrize("shape", [(1_000_000, 1), (100_000, 20)])
def test_running_totals_do_not_drift(shape):
    x = np.full(shape, 0.1, np.float32)
    assert_allclose(fs.cumsum(fs.asarray(x), axis=0), x.cumsum(0, np.float64), rtol=1e-6)
    x = 1 + x / 1e6
    assert_allclose(fs.cumprod(fs.asarray(x), axis=0), x.cumprod(0, np.float64), rtol=1e-6)


def test_a_sum_down_long_columns_does_not_drift():
    x = fs.asarray(np.full((300_000, 10), 0.1, np.float32))
    assert_allclose(x.sum(0), 30_000, rtol=1e-6)
