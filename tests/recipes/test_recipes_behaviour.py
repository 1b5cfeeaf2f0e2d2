"""What a table of formulas cannot check of the recipes: sampling, corners, memory and errors."""

import itertools
import re
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from scipy.spatial.distance import cdist
from support.replays import replayed

import fusile as fs
from fusile import recipes
from fusile._base import settings


@pytest.fixture(autouse=True)
def rng(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    fs.manual_seed(0)
    return np.random.default_rng(0)


def test_long_crf_with_forbidden_moves_and_nan_padding(rng):
    emissions, moves = 5 * rng.standard_normal((600, 4)), rng.standard_normal((4, 4))
    moves[:, 3] = moves[0, 1] = -np.inf
    crf = recipes.CRF(4)
    crf.load_state_dict({"transitions": moves}, strict=False)
    alpha = emissions[0]
    for row in emissions[1:500]:
        alpha = special.logsumexp(alpha[:, None] + moves, 0) + row
    emissions[500:] = np.nan
    scores = fs.asarray(emissions[None], fs.float32, requires_grad=True)
    total = crf.log_partition(scores, [500])
    total.sum().backward()
    assert_allclose(total.detach(), special.logsumexp(alpha), rtol=1e-5)
    assert_allclose(scores.grad.sum(2)[0], np.arange(600) < 500, atol=2e-3)
    assert fs.allclose(crf.transitions.grad.sum(), 499, rtol=1e-3)
    path, best = crf.viterbi(scores, [500])
    assert fs.allclose(crf.score(scores, path, [500]), best)


def test_pointer_with_nothing_to_point_at():
    pointer = recipes.PointerAttention(2, 2, 4)
    mask = fs.asarray([[False, False], [True, True]])
    log_probs = pointer(fs.ones((2, 2)), fs.eye(2), mask)
    log_probs[1, 0].backward()
    assert log_probs[0].tolist() == [-np.inf, -np.inf]
    assert fs.all(fs.isfinite(pointer.v.grad))


@pytest.mark.parametrize(
    ("classes", "depths"), [(4, [2] * 4), ([5, 1, 1, 3], [1, 3, 3, 2]), ([0] * 8, [3] * 8)]
)
def test_huffman_depths(classes, depths):
    layer = recipes.HierarchicalSoftmax(3, classes)
    assert fs.count_nonzero(layer.turns, axis=1).tolist() == depths
    assert fs.allclose(fs.exp(layer.log_prob(fs.ones(3))).sum(), 1)


@pytest.mark.parametrize(
    "loss",
    [
        lambda x: recipes.contrastive_loss(x, fs.eye(2), [0, 0]),
        lambda x: recipes.info_nce_loss(0 * x, x),
        lambda x: recipes.nt_xent_loss(x[:1], x[1:]),
        lambda x: recipes.box_iou(fs.tile(x, 2), fs.tile(x, 2)).sum(),
    ],
)
def test_degenerate_inputs_have_finite_slopes(loss):
    value, slope = fs.value_and_grad(loss)(fs.eye(2))
    assert fs.isfinite(value) and fs.all(fs.isfinite(slope))


def test_angular_margin_along_and_against_the_weight():
    layer = recipes.AngularMarginSoftmax(2, 2, scale=1)
    layer.load_state_dict({"weight": fs.eye(2)})
    x = fs.asarray([[3.0, 0.0], [-3.0, 0.0]], requires_grad=True)
    losses = layer(x, [0, 0], reduction="none")
    losses.sum().backward()
    assert_allclose(losses.detach(), np.logaddexp(0, [-np.cos(0.5), 2 - np.cos(0.5)]), rtol=1e-6)
    assert fs.all(fs.isfinite(x.grad)) and fs.all(fs.isfinite(layer.weight.grad))


def test_reparameterise():
    mean, log_var = (fs.full(5000, x, requires_grad=True) for x in (3.0, 100.0))
    z = recipes.reparameterise(mean, log_var)
    z.sum().backward()
    assert stats.kstest(z.detach().double(), stats.norm(3, np.exp(50)).cdf).pvalue > 0.01
    assert_array_equal(mean.grad, 1)
    assert_allclose(log_var.grad, (z.detach() - 3) / 2, rtol=1e-5)


def test_discretised_gaussian_adds_up_to_one():
    levels = fs.linspace(-1, 1, 256)[:, None, None]
    means, log_vars = fs.asarray([[-30], [-1], [0], [0.123], [1.01]]), fs.linspace(-40, 30, 15)
    log_probs = recipes.discretised_gaussian_log_prob(levels, means, log_vars)
    assert fs.all(fs.isfinite(log_probs))
    # Bins that are not narrow beside the rounding of their edges.
    assert_allclose(fs.exp(log_probs).sum(0)[:, 5:], 1, rtol=1e-4)


def test_the_teacher_learns_nothing():
    slopes = fs.grad(recipes.gaussian_distillation_loss, (0, 1, 2, 3))(0.0, 0.0, 2.0, 0.0)
    assert [float(slope) for slope in slopes] == [-2, -2, 0, 0]


@pytest.mark.parametrize(("slope", "temperature"), [(None, 1.0), (-2.0, 1.0), (-2.0, 0.5)])
def test_mixture_samples(slope, temperature):
    def many(x):
        return fs.broadcast_to(x, (20_000, *np.shape(x)))

    slopes = None if slope is None else many([[[9.0, 9], [slope, 9]], [[0, 0], [0, 0]]])
    mixture = recipes.GaussianMixture(
        many([1.0, 0]), many([[-50.0, 1], [50, 2]]), many(np.log([[1, 4], [9, 9]])), slopes
    )
    samples = np.asarray(mixture.sample(temperature))
    first, s = samples[samples[:, 0] < 0], slope or 0
    assert_allclose(len(first) / 20_000, special.expit(1 / temperature), atol=0.01)
    assert_allclose(first.mean(0), [-50, 1], atol=0.1)
    assert_allclose(np.cov(first.T) / temperature, [[1, s], [s, 4 + s * s]], rtol=0.04, atol=0.04)


def test_vector_quantiser(rng):
    layer, codebook = recipes.VectorQuantiser(5, 3), 1e4 + rng.integers(-9, 9, (5, 3))
    layer.load_state_dict({"codebook": codebook})
    x = fs.asarray(1e4 + 4 * rng.standard_normal((8, 3)), fs.float32, requires_grad=True)
    rows, codes, loss = layer(x)
    (3 * rows.sum() + loss).backward()
    nearest = cdist(x.detach(), codebook).argmin(1)
    gaps = np.asarray(x.detach()) - codebook[nearest]
    assert_array_equal(codes, nearest)
    assert_array_equal(rows.detach(), codebook[nearest])
    assert_allclose(loss.item(), 1.25 * np.mean(gaps**2), rtol=1e-5)
    assert_allclose(x.grad, 3 + 0.25 * gaps / 12, rtol=1e-5)
    assert_allclose(layer.codebook.grad, np.eye(5)[nearest].T @ -gaps / 12, atol=1e-5)


def test_gibbs_sampling_reaches_the_model_distribution(rng):
    rbm = recipes.RBM(2, 3)
    rbm.load_state_dict({k: rng.standard_normal(v.shape) for k, v in rbm.state_dict().items()})
    states = rbm.gibbs(fs.zeros((20_000, 2)), steps=10) @ fs.asarray([2.0, 1.0])
    energies = rbm(fs.asarray([*itertools.product([0.0, 1.0], repeat=2)])).detach()
    assert_allclose(np.bincount(states.long()) / 20_000, special.softmax(-energies), atol=0.01)


def test_categorical_target(rng):
    head, chances = recipes.CategoricalValueHead(1, 1, 5, -1, 3), rng.dirichlet([1] * 5, 4)
    rewards, discounts = np.array([0.3, 1, -1e9, 1.7]), np.array([0.9, 1, 0.9, 0])
    expected = np.zeros((4, 6))
    for row, atom in np.ndindex(4, 5):
        below, rest = divmod(np.clip(rewards[row] + discounts[row] * (atom - 1), -1, 3) + 1, 1)
        expected[row, int(below) : int(below) + 2] += chances[row, atom] * np.array(
            [1 - rest, rest]
        )
    target = head.target(fs.asarray(np.log(chances), requires_grad=True), rewards, discounts)
    assert not target.requires_grad
    assert_allclose(target, expected[:, :5], atol=1e-6)


@pytest.mark.parametrize("squash", [False, True])
def test_policy_samples(squash):
    policy, x = recipes.GaussianPolicy(1, 1, squash).double(), fs.ones((3000, 1), fs.float64)
    action, log_prob = policy(x)
    assert fs.allclose(log_prob, policy.log_prob(x, action))
    u = (fs.atanh(action) if squash else action) - policy.mean(x)
    assert stats.kstest((u / fs.exp(policy.log_var(x) / 2)).detach()[:, 0], "norm").pvalue > 0.01


def test_saturated_policy():
    policy, x = recipes.GaussianPolicy(1, 1, squash=True), fs.zeros(1)
    policy.load_state_dict({"mean.bias": fs.full(1, 200), "log_var.bias": fs.zeros(1)}, False)
    action, log_prob = policy(x)
    log_prob.backward()
    assert action.item() == 1 and 380 < log_prob.item() < 410
    assert policy.mean.bias.grad.item() == pytest.approx(2)
    assert fs.isfinite(policy.log_prob(x, action))


def overlap(a, b):
    """By counting pixels."""
    a, b = ({*itertools.product(range(x[0], x[2]), range(x[1], x[3]))} for x in (a, b))
    return len(a & b) / max(len(a | b), 1)


@pytest.mark.parametrize("kinds", [1, 3])
def test_non_max_suppression(rng, kinds):
    corners = rng.integers(0, 8, (40, 2))
    boxes = np.hstack([corners, corners + rng.integers(0, 8, (40, 2))])
    scores, classes = rng.integers(0, 20, 40).astype(float), rng.integers(0, kinds, 40)
    scores[:2] = np.nan, -np.inf
    overlaps = np.array([[overlap(a, b) for b in boxes] for a in boxes])
    assert_allclose(recipes.box_iou(boxes, boxes), overlaps, rtol=1e-6)
    kept = []
    for k in sorted(range(2, 40), key=lambda k: -scores[k]):
        if all(overlaps[k, j] <= 0.25 or classes[k] != classes[j] for j in kept):
            kept.append(k)
    suppress = partial(recipes.non_max_suppression, classes=classes if kinds > 1 else None)
    assert suppress(boxes, scores, 0.25).tolist() == kept
    padded = replayed(partial(suppress, limit=45))(boxes, scores, 0.25)
    assert padded.tolist() == kept + [-1] * (45 - len(kept))
    assert recipes.non_max_suppression(boxes[:0], scores[:0]).shape == (0,)


def test_log_of_a_far_kernel_is_finite():
    x, y = fs.zeros((1, 2)), fs.asarray([[30.0, 40.0]])
    assert fs.log(recipes.rbf_kernel(x, y, 0.5).sum()).item() == pytest.approx(-5000)


@pytest.mark.parametrize(
    ("loss", "features"), [(recipes.kernel_matching_loss, 3), (recipes.nt_xent_loss, 16)]
)
def test_pairs_are_not_stored(loss, features, monkeypatch):
    monkeypatch.setattr(settings, "backend", "cpu")
    x, y = fs.random.randn(2, 30_000, features)
    assert fs.explain(fs.value_and_grad(loss), x, y).peak_bytes < 100e6


def ones(*shape):
    return fs.ones(shape)


MISTAKES = [
    (lambda: recipes.CRF(0), ValueError, "[CRF] num_tags must be positive, got 0"),
    (lambda: recipes.CRF(3).viterbi(ones(2, 5, 1)), ValueError, "num_tags = 3, got (2, 5, 1)"),
    (lambda: recipes.CRF(3).viterbi(ones(2, 0, 3)), ValueError, "have no steps"),
    (lambda: recipes.CRF(3)(ones(1, 2, 3), [[0, -1]]), IndexError, "out of range"),
    (lambda: recipes.CRF(3)(ones(1, 2, 3), ones(1, 2)), TypeError, "must be integers"),
    (lambda: recipes.CRF(3).viterbi(ones(1, 2, 3), [3]), IndexError, "index 3 is out of range"),
    (lambda: recipes.HierarchicalSoftmax(2, [1]), ValueError, "two or more classes"),
    (lambda: recipes.HierarchicalSoftmax(2, 3)(ones(1, 2), [-1]), IndexError, "out of range"),
    (lambda: recipes.AdaptiveSoftmax(8, 5, [3, 2]), ValueError, "cutoffs must rise"),
    (lambda: recipes.AdaptiveSoftmax(8, 5, [4])(ones(1, 8), [5]), IndexError, "out of range"),
    (lambda: recipes.AngularMarginSoftmax(2, 3)(ones(1, 2), [3]), IndexError, "out of range"),
    (lambda: recipes.AngularMarginSoftmax(2, 3, margin=28.6), ValueError, "radians"),
    (lambda: recipes.MixtureDensity(2, 1, 3)(ones(4, 2)).log_prob(ones(4)), ValueError, "(..., 1)"),
    (lambda: recipes.contrastive_loss(ones(4, 2), ones(4, 2), ones(4, 1)), ValueError, "same must"),
    (lambda: recipes.info_nce_loss(ones(4, 2), ones(4, 2), 1, "all"), ValueError, "reduction"),
    (lambda: recipes.sinusoidal_embedding(ones(4), 5), ValueError, "must be even"),
    (lambda: recipes.CategoricalValueHead(2, 2, low=1, high=1), ValueError, "low < high"),
    (lambda: recipes.rbf_kernel(ones(4), ones(4)), ValueError, "x must have shape"),
    (lambda: recipes.rbf_kernel(ones(4, 1), ones(4, 1), 0), ValueError, "must be positive"),
    (lambda: recipes.GaussianProcess()(ones(4, 1), ones(4, 1)), ValueError, "(n) with n = 4"),
]


@pytest.mark.parametrize(("call", "kind", "message"), MISTAKES)
def test_mistakes(call, kind, message):
    with pytest.raises(kind, match=re.escape(message)) as caught:
        fs.eval(call())
    assert __file__ in str(caught.value)


def test_a_subclasss_attributes_are_not_taken_for_sizes():
    class Deep(recipes.GaussianProcess):
        def kernel(self, x, other):
            return super().kernel(self.features(x), self.features(other))

    deep, x = Deep(), fs.random.randn(4, 2)
    deep.features, deep.n = fs.nn.Tanh(), 100
    assert deep(x, x[:, 0]) == recipes.GaussianProcess()(fs.tanh(x), x[:, 0])
