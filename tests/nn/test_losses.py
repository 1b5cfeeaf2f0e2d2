"""`cross_entropy`, against recordings from PyTorch and closed forms."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusile as fs
from fusile.nn.functional import cross_entropy

pytestmark = pytest.mark.usefixtures("backend")

RECORDING = Path(__file__).parents[1] / "recordings" / "cross_entropy.jsonl"
CASES = [json.loads(line) for line in RECORDING.read_text().splitlines()]


def label(case):
    return f"{np.shape(case['logits'])}-{np.shape(case['target'])}-{'-'.join(case['options'])}"


@pytest.mark.parametrize("case", CASES, ids=label)
def test_matches_pytorch(case):
    logits = fs.tensor(case["logits"], fs.float64, requires_grad=True)
    options = {k: np.array(v) if k == "weight" else v for k, v in case["options"].items()}
    loss = cross_entropy(logits, fs.asarray(np.array(case["target"])), **options)
    fs.sum(loss**2).backward()
    assert_allclose(np.asarray(loss), np.array(case["loss"]), rtol=1e-12, atol=1e-13, strict=True)
    assert_allclose(logits.grad, case["grad"], rtol=1e-12, atol=1e-13)


def test_extreme_logits_stay_finite():
    rows = [[1e4, 0, -1e4], [-3e38, -3e38, -3e38], [0, -np.inf, 0]]
    logits = fs.tensor(rows, requires_grad=True)
    losses = cross_entropy(logits, fs.tensor([2, 0, 2]), reduction="none")
    losses.sum().backward()
    assert_allclose(losses, [2e4, np.log(3), np.log(2)], rtol=1e-6)
    assert_allclose(logits.grad, [[1, 0, -1], [-2 / 3, 1 / 3, 1 / 3], [0.5, 0, -0.5]], atol=1e-6)


def test_second_derivative():
    x = np.array([0.3, -1.0, 2.0])
    logits = fs.tensor(x, requires_grad=True)
    cross_entropy(logits, fs.tensor(1)).backward(create_graph=True)
    slope, logits.grad = logits.grad, None
    slope[0].backward()
    p = np.exp(x) / np.exp(x).sum()
    assert_allclose(logits.grad, (np.diag(p) - np.outer(p, p))[0], rtol=1e-12)


@pytest.mark.parametrize("target", [np.zeros(0, int), np.zeros((0, 3), "float32")])
def test_empty_batch(target):
    logits = fs.zeros((0, 3), requires_grad=True)
    assert np.isnan(cross_entropy(logits, target).item())
    assert cross_entropy(logits, target, reduction="none").shape == (0,)
    total = cross_entropy(logits, target, reduction="sum")
    total.backward()
    assert total.item() == 0
    assert logits.grad.shape == (0, 3)


@pytest.mark.parametrize("weight", [None, [1.0, 2.0, 3.0]])
def test_a_batch_that_is_all_ignored_has_no_mean_and_no_gradient(weight):
    logits = fs.ones((2, 3), requires_grad=True)
    loss = cross_entropy(logits, fs.tensor([-100, -100]), weight, label_smoothing=0.1)
    loss.backward()
    assert np.isnan(loss.item())
    assert_array_equal(logits.grad, np.zeros((2, 3)))


@pytest.mark.parametrize("dtype", [fs.uint8, fs.int8, fs.int32, fs.uint64])
def test_labels_of_any_integer_type(dtype):
    loss = cross_entropy(fs.tensor([[0.0, np.log(3)]]), fs.tensor([1], dtype))
    assert loss.item() == pytest.approx(-np.log(0.75), rel=1e-6)


def test_half_floats_are_summed_in_float32():
    loss = cross_entropy(fs.zeros((70_000, 4), dtype=fs.float16), fs.zeros(70_000, dtype=fs.int64))
    assert loss.dtype == fs.float16
    assert loss.item() == np.float16(np.log(4))


@pytest.mark.parametrize("wrong", [3, -1, -3, -4, 2**40, -(2**63)])
def test_a_label_out_of_range(wrong):
    with pytest.raises(IndexError, match=rf"label {wrong} .* 3 classes.*test_losses\.py"):
        cross_entropy(fs.zeros((2, 3)), fs.tensor([0, wrong])).item()


@pytest.mark.parametrize(
    ("logits", "target", "options", "kind", "words"),
    [
        (np.zeros((2, 3)), [0, 1, 2], {}, ValueError, "labels of shape (2,)"),
        (np.zeros((2, 3)), [0.0, 1.0], {}, ValueError, "got float32[2]"),
        (np.zeros((2, 3)), [True, False], {}, TypeError, "bool"),
        (np.zeros((2, 3), int), [0, 1], {}, TypeError, "int64"),
        (np.zeros((2, 0)), [0, 1], {}, ValueError, "no classes"),
        (np.zeros(()), 0, {}, ValueError, "no classes"),
        (np.zeros((2, 3)), [0, 1], {"weight": [1.0, 2.0]}, ValueError, "shape (2,)"),
        (np.zeros((2, 3)), [0, 1], {"reduction": "max"}, ValueError, "'max'"),
        (np.zeros((2, 3)), [0, 1], {"label_smoothing": 1.5}, ValueError, "1.5"),
        (np.zeros((2, 3)), np.ones((2, 3)), {"ignore_index": 0}, ValueError, "probabilities"),
    ],
)
def test_bad_arguments(logits, target, options, kind, words):
    with pytest.raises(kind, match=rf"\[cross_entropy\].*{re.escape(words)}.*test_losses\.py"):
        cross_entropy(logits, target, **options)
