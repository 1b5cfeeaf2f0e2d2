"""What follows CUDArray's CUDA back end, and so is in no recording."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from fusile._base import settings
from fusile.compat import cudarray as ca


@pytest.fixture(autouse=True)
def reference(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")


def test_elements_have_32_bits_and_arrays_an_axis():
    x, n = ca.array(np.arange(4.0)), ca.array([1, 2, 3, 4])
    singles = x, ca.zeros(2), x + n, n * 0.5, ca.exp(n), ca.mean(n), ca.random.normal(size=3)
    assert {each.dtype for each in singles} == {np.dtype("f")}
    assert {each.dtype for each in (n, n + 1, ca.sum(n), ca.argmax(x), x > 1)} == {np.dtype("i")}
    assert {each.shape for each in (ca.sum(x), x[1], ca.array(2.0), ca.ndarray(()))} == {(1,)}
    assert ca.amax(ca.reshape(x, (2, 2)), 1, None, None, True).tolist() == [[1], [3]]


def test_the_numpy_back_end_has_64_bits():
    code = (
        "from fusile.compat import cudarray as ca; x = ca.sum(ca.ones(2)); print(x.dtype, x.shape)"
    )
    chosen = os.environ | {"CUDARRAY_BACKEND": "numpy"}
    done = subprocess.run([sys.executable, "-c", code], env=chosen, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("float64 ()\n", "")


def test_a_comparison_is_a_number_and_a_mask():
    x = ca.array([1.0, -1.0, 2.0])
    assert ((x > 0) + (x > 1)).tolist() == [1, 0, 2]
    x[x < 0] = 0
    assert x[x > 0].tolist() == [1, 2]
    assert np.array(pickle.loads(pickle.dumps(x > 0))).dtype == bool


def test_a_mask_stays_one_when_it_is_rearranged_or_combined():
    values = np.array([[1.0, -1.0], [2.0, 3.0]])
    for mask in [
        lambda xp, x: ~(x > 0),
        lambda xp, x: (x > 0) & (x < 3) | (x == -1),
        lambda xp, x: (x > 0).T.copy(),
        lambda xp, x: xp.reshape(x > 0, (2, 2))[:, 1],
    ]:
        x = ca.array(values)
        assert x[mask(ca, x)].tolist() == values[mask(np, values)].tolist()


def test_a_full_reduction_fits_a_buffer_of_one_element():
    assert ca.sum(ca.ones((2, 2)), out=ca.empty(1)).tolist() == [4]


def test_numpy_gets_a_copy_and_cannot_write():
    x = ca.ones(2)
    np.asarray(x)[:] = 5
    with pytest.raises(ValueError, match="read-only"):
        np.exp(np.ones(2), out=x)
    assert x.tolist() == [1, 1]


def test_parts_are_copies():
    whole = ca.extra.concatenate(ca.zeros((2, 1)), ca.ones((2, 2)), axis=1)
    right = ca.empty((2, 1))
    left, given = ca.extra.split(whole, 2, 1, out_b=right)
    whole.fill(7)
    assert given is right and (left.tolist(), right.tolist()) == ([[0, 1]] * 2, [[1]] * 2)


def test_a_batched_product_reads_its_arrays_each_time():
    a = ca.ones((2, 1, 3))
    product = ca.batch.Dot(a, ca.ones((2, 3, 1)))
    a *= 2
    assert product.perform().tolist() == [[[6]], [[6]]]


def test_the_average_divides_by_the_whole_window():
    layer = ca.nnet.PoolB01((2, 2), (1, 1), (2, 2), "avg")
    assert layer.fprop(ca.ones((2, 2))).tolist() == [[0.25] * 2] * 2
    assert layer.bprop((2, 2), ca.array([[4.0, 8], [12, 16]])).tolist() == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("method", "factor", "rows"),
    [
        ("nearest", 2, [[0, 0, 8, 8]] * 2),
        ("perforated", 2, [[0, 0, 8, 0], [0] * 4]),
        ("bilinear", 2, [[1, 3, 5, 7]] * 2),
        ("bilinear", 0.5, [[4]]),
    ],
)
def test_rescaling(method, factor, rows):
    assert ca.nnet.rescale(ca.array([[0.0, 8.0]]), factor, method).tolist() == rows


def test_local_response_normalisation_is_in_place():
    x = ca.array(np.arange(1.0, 5).reshape(1, 4, 1, 1))
    assert ca.lrnorm_bc01(x, N=3, alpha=0.5, beta=2, k=1) is x
    want = np.arange(1, 5) / (1 + 0.5 * np.array([5, 14, 29, 25])) ** 2
    np.testing.assert_allclose(np.array(x).ravel(), want, 1e-6)


def test_a_seed_repeats_the_numbers():
    def drawn():
        ca.random.seed(3)
        return [*ca.random.uniform(2, 3, size=(4,)).tolist(), ca.random.uniform(2, 3)]

    assert drawn() == drawn() and all(2 <= x < 3 for x in drawn())


def test_mistakes_are_named():
    x = ca.ones((1, 1, 2, 2))
    for cause, mistake in [
        ("out has shape", lambda: ca.nnet.relu(x, ca.zeros(4))),
        ("earlier fprop", lambda: ca.nnet.ConvBC01((0, 0), (1, 1)).bprop(None, x, x)),
        ("winners", lambda: ca.nnet.PoolB01((1, 1), (0, 0), (1, 1)).bprop((2, 2), x)),
        ("'max' or 'avg'", lambda: ca.nnet.PoolB01((1, 1), (0, 0), (1, 1), "sum")),
        ("integers", lambda: ca.nnet.one_hot_encode(x, 2)),
        ("possible factor", lambda: ca.nnet.rescale(x, 1.5, "perforated")),
    ]:
        with pytest.raises(ValueError, match=cause):
            mistake()
