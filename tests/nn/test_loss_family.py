"""The losses besides `cross_entropy`, and their modules."""

import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import twin_programs as twins
from support.replays import replayed, traces

import fusile as fs
from fusile import nn
from fusile._base import settings
from fusile.nn import functional as F


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    fs.manual_seed(0)


@pytest.mark.parametrize("program", twins.reduced(twins.LOSSES) + twins.reduced(twins.CTC))
def test_matches_pytorch(program):
    twins.check(fs, program)


@pytest.mark.parametrize(
    "program", twins.reduced(twins.LOSSES, ["mean"])[2::4] + twins.reduced(twins.CTC, ["mean"])[:1]
)
def test_compiled_in_float32_matches_pytorch(program, monkeypatch):
    monkeypatch.setattr(settings, "backend", "cpu")
    twins.check(fs, program, "float32")


LABELS, SIGNS = np.array([2, 0]), np.array([1.0, -1.0])
PAIRWISE = {
    "nll": lambda x, y: F.nll_loss(x * y, LABELS, y[0]),
    "bce": F.binary_cross_entropy,
    "logits": lambda x, y: F.binary_cross_entropy_with_logits(x, y, pos_weight=y[0]),
    "kl": F.kl_div,
    "l1": F.l1_loss,
    "mse": F.mse_loss,
    "huber": nn.HuberLoss(delta=0.2),
    "smooth": nn.SmoothL1Loss(beta=0.2),
    "gaussian": lambda x, y: F.gaussian_nll_loss(x, y, x * y),
    "poisson": nn.PoissonNLLLoss(full=True),
    "cosine": lambda x, y: F.cosine_embedding_loss(x, y, SIGNS),
    "margin": lambda x, y: F.multi_margin_loss(x * y, LABELS, 2),
    "labels": lambda x, y: F.multilabel_margin_loss(x * y, [[2, 0, -1], [1, -1, 0]]),
    "triplet": lambda x, y: F.triplet_margin_loss(x, y, x * y),
}


@pytest.mark.parametrize("name", PAIRWISE)
def test_differentiates_twice_and_runs_under_transforms(name):
    loss, (x, y) = PAIRWISE[name], fs.random.uniform(0.1, 0.9, (2, 2, 3), dtype=fs.float64)
    assert fs.gradcheck(loss, x, y, order=2)
    both = replayed(fs.vmap(loss))(fs.stack([x, y]), fs.stack([y, x]))
    assert_allclose(both, [loss(x, y).item(), loss(y, x).item()], rtol=1e-12)


def test_binary_losses_at_the_extremes():
    chances, target = fs.tensor([0.0, 1, 0, 1], requires_grad=True), fs.tensor([0.0, 1, 1, 0])
    losses = F.binary_cross_entropy(chances, target, reduction="none")
    losses.sum().backward()
    assert (losses.tolist(), chances.grad.tolist()) == ([0, 0, 100, 100], [1, -1, 0, 0])
    logits = fs.tensor([-1e4, 1e4, -1e4, 1e4])
    losses = F.binary_cross_entropy_with_logits(logits, target, reduction="none")
    assert losses.tolist() == [0, 0, 1e4, 1e4]
    # A sigmoid that rounds to 1 still has its exact loss and slope.
    value, slope = fs.value_and_grad(lambda x: F.binary_cross_entropy(fs.sigmoid(x), 0.0))(50.0)
    assert_allclose([value.item(), slope.item()], [50, 1], rtol=1e-6)


def test_equal_scores_are_drawn_apart():
    assert fs.grad(F.margin_ranking_loss)(fs.zeros(1), fs.zeros(1), fs.ones(1)).item() == -1
    assert fs.grad(F.hinge_embedding_loss)(fs.ones(1), -fs.ones(1)).item() == -1


def test_kl_ignores_classes_that_the_target_rules_out():
    logs = fs.tensor([-np.inf, -1.0], requires_grad=True)
    loss = F.kl_div(logs, fs.tensor([0.0, 1.0]), reduction="sum")
    loss.backward()
    assert (loss.item(), logs.grad.tolist()) == (1, [0, -1])


def test_a_negative_variance_is_not_hidden():
    assert np.isnan(F.gaussian_nll_loss(fs.ones(2), fs.ones(2), fs.tensor([1.0, -1.0])).item())


def test_half_floats_are_widened():
    loss = F.mse_loss(fs.tensor([300, 0], fs.float16), fs.zeros(2, dtype=fs.float16))
    assert_array_equal(np.asarray(loss), np.float16(45000), strict=True)


def test_a_broadcast_target_gets_a_warning():
    with pytest.warns(UserWarning, match=r"\(3, 1\) and \(3,\).*\(3, 3\)") as caught:
        F.mse_loss(fs.zeros((3, 1)), fs.zeros(3))
    assert caught[0].filename == __file__


def test_modules_keep_weights_as_buffers_and_options_as_attributes():
    loss = pickle.loads(pickle.dumps(nn.BCEWithLogitsLoss(pos_weight=fs.tensor([3.0]))))
    assert list(loss.state_dict()) == ["pos_weight"]
    loss.reduction = "sum"
    assert loss(fs.zeros(2), target=fs.ones(2)).item() == pytest.approx(6 * np.log(2))


def test_ctc_is_the_sum_over_alignments_and_has_its_true_gradient():
    scores = fs.random.randn(4, 3, dtype=fs.float64)
    table, total = np.asarray(scores), 0.0
    for path in itertools.product(range(3), repeat=4):
        if [label for label, _ in itertools.groupby(path) if label] == [1, 1]:
            total += np.exp(table[range(4), path].sum())

    def loss(scores):
        return F.ctc_loss(scores, [1, 1], 4, 2, reduction="sum")

    assert loss(scores).item() == pytest.approx(-np.log(total), rel=1e-12)
    assert fs.gradcheck(loss, scores)


def test_ctc_ignores_padding_and_impossible_targets_have_no_gradient():
    scores = fs.full((3, 2, 3), -1.0)
    scores[2] = np.nan
    losses = F.ctc_loss(scores.requires_grad_(), [[1, -7], [2, 2]], (2, 2), (1, 2), 0, "none")
    losses.sum().backward()
    assert_allclose(losses.detach(), [2 - np.log(3), np.inf], rtol=1e-6)
    assert_allclose(scores.grad.sum(2), [[-1, 0], [-1, 0], [0, 0]], rtol=1e-6)


def test_ctc_takes_new_lengths_without_a_new_trace():
    scores, targets = fs.random.randn(4, 2, 4), fs.tensor([1, 2, 3, 1, 2, 3])

    def loss(*lengths):
        return F.ctc_loss(scores, targets, *lengths, reduction="none")

    fast = fs.jit(loss)
    for lengths in fs.tensor([[[4, 3], [3, 3]], [[2, 4], [2, 4]], [[4, 4], [5, 1]]]):
        assert_allclose(fast(*lengths), loss(*lengths), rtol=1e-6)
    assert traces(fast) == 1
    with pytest.raises(ValueError, match="from 0 to 4, got -1"):
        fast(fs.tensor([4, -1]), fs.tensor([3, 3]))


X, FRAMES = np.zeros((2, 3), "float32"), np.zeros((4, 2, 3), "float32")


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda: F.mse_loss(X, X.T), ValueError, r"\[mse_loss\].*\(2, 3\) and \(3, 2\)"),
        (lambda: F.l1_loss(LABELS, LABELS), TypeError, "int64"),
        (lambda: nn.L1Loss(reduction="all")(X, X), ValueError, "'all'"),
        (lambda: F.nll_loss(X, X), TypeError, "integer labels"),
        (lambda: F.nll_loss(X, [0, 3]), IndexError, "label 3"),
        (lambda: F.binary_cross_entropy(X, X[0]), ValueError, r"target \(3,\)"),
        (lambda: F.binary_cross_entropy(X, X, FRAMES), ValueError, "weight of shape"),
        (lambda: F.huber_loss(X, X, delta=0), ValueError, "delta"),
        (lambda: F.smooth_l1_loss(X, X, beta=-1), ValueError, "beta"),
        (lambda: F.gaussian_nll_loss(X, X, -1.0), ValueError, "var"),
        (lambda: F.multi_margin_loss(X, [0, -1]), IndexError, "-1"),
        (lambda: F.multilabel_margin_loss(X[0], [0, -2, 1]), IndexError, "-2"),
        (lambda: F.multilabel_margin_loss(X, [0, 1]), ValueError, "as many integer labels"),
        (lambda: F.triplet_margin_loss(X, X, X[0]), ValueError, "number of axes"),
        (lambda: F.ctc_loss(FRAMES, [1, 2], (4, 5), (1, 1)), ValueError, "0 to 4, got 5"),
        (lambda: F.ctc_loss(FRAMES, [1, 2], (4, 4), (1, 2)), ValueError, "add up to 3"),
        (lambda: F.ctc_loss(FRAMES, [1, 2], (4,), (1, 1)), ValueError, "batch of 2"),
        (lambda: F.ctc_loss(FRAMES, [1, 3], (4, 4), (1, 1)), IndexError, "3"),
        (lambda: F.ctc_loss(FRAMES, [1, 2], (4, 4), (1, 1), 3), ValueError, "blank"),
    ],
)
def test_mistakes_are_explained(mistake, kind, words):
    with pytest.raises(kind, match=rf"{words}.*test_loss_family\.py"):
        mistake()
