"""Ops that take another route, or would cost far too much, when their operands are large."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusile as fs
from fusile.nn import functional as F


def keys_to_sort():
    rng, shape = np.random.default_rng(0), (3, 1500)
    small, wide = rng.integers(-50, 50, shape), rng.integers(-(2**63), 2**63, shape)
    special = rng.choice([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 5e-324, -1], shape)
    return {
        "narrow": small,
        "wide": wide,
        "unsigned": wide.view(np.uint64),
        "clustered": np.where(small < -40, wide, small),
        "floats": np.where(small < 0, special, 1 + small * 2.0**-52),
        "repeated floats": special.clip(-1, 1).round(),
        "float32": np.where(small < 0, special, wide).astype(np.float32),
        "int32": wide.astype(np.int32),
    }


@pytest.mark.parametrize("name", keys_to_sort())
@pytest.mark.parametrize("axis", [0, 1])
def test_long_sorts_are_stable(name, axis):
    x = keys_to_sort()[name]
    assert_array_equal(fs.argsort(x, axis), np.argsort(x, axis, kind="stable"))
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    assert_array_equal(fs.argsort(x, axis, descending=True), np.argsort(-ranks, axis, "stable"))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("norm", ["backward", "forward"])
def test_large_fourier_transforms(name, norm):
    x = np.random.default_rng(0).standard_normal((3, 301, 450), np.float32)
    for axis in range(3):
        wanted = getattr(np.fft, name)(x.astype(float), axis=axis, norm=norm)
        got = getattr(fs.fft, name)(x, axis=axis, norm=norm).numpy()
        assert abs(got - wanted).max() < 1e-6 * abs(wanted).max()


def test_the_maximum_of_each_of_many_bags():
    rng, bags = np.random.default_rng(0), 100_000
    table = fs.asarray(rng.integers(0, 9, (50, 2)).astype("f"), requires_grad=True)
    index = rng.integers(0, 50, (bags, 3))
    got = F.embedding_bag(fs.asarray(index), table, mode="max")
    got.sum().backward()
    rows, wanted = table.detach().numpy()[index], np.zeros(table.shape)
    assert_array_equal(got.detach(), rows.max(1))
    wins = rows == rows.max(1, keepdims=True)
    np.add.at(wanted, index, wins / wins.sum(1, keepdims=True))
    assert_allclose(table.grad, wanted, rtol=1e-6)


def test_the_maximum_of_a_bag_of_exponentials():
    logs = np.float32([[3, np.nan], [1, 2], [-4, -5]])
    got = F.embedding_bag(
        fs.asarray([[0, 1], [2, 1]]), fs.exp(logs) * [[0.01], [1], [2]], mode="max"
    )
    assert_allclose(fs.log(got), [[1, np.nan], [1, 2]], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64", "uint8", "int64", "bool"])
def test_large_transposed_operands(dtype):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(0, 9, shape).astype(dtype) for shape in [(3, 301, 619), (3, 619, 301)])
    a, b = fs.asarray(x), fs.asarray(y)
    assert_array_equal(fs.maximum(a.mT, b), np.maximum(x.mT, y))
    assert_array_equal(a.mT * fs.flip(a, 1).mT, x.mT * x[:, ::-1].mT)
