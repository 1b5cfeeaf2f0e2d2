"""Each recipe beside a float64 NumPy, SciPy or brute-force reference."""

import itertools
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from scipy.spatial.distance import cdist
from support.replays import replayed

import fusile as fs
from fusile import recipes
from fusile._base import settings

LABELS, LENGTHS = np.array([0, 6, 3, 2]), np.array([4, 1, 3, 0])
TAGS = np.array([[0, 2, 1, 1], [2, -100, 9, 9], [1, 1, 0, -1], [7, 7, 7, 7]])
MASK = np.array([[1, 0, 1, 1], [0, 0, 1, 0], [1, 1, 1, 1]], bool)
SUPPORT_LABELS, QUERY_LABELS = np.array([0, 1, 3, 1, 0, 0]), np.array([3, 0, 1, 1])
SAME = np.array([1, 0, 0, 1])
PIXELS = np.array([-1, -0.625, 0.25, 1, 1, -1])
ANCHORS = np.array([[0.0, 0, 4, 2], [10, 20, 11, 25], [-3, -3, 3, 3]])

CASES = {}


def case(recipe, *shapes, extreme=100, name=None):
    """Registers the decorated reference. Inputs are normal, and `extreme` times that in float32.

    A recipe that is a (make, call) pair is a module: its parameters are drawn too, and come to the
    reference as a dictionary before the inputs.
    """

    def register(reference):
        CASES[name or reference.__name__] = recipe, reference, shapes, extreme
        return reference

    return register


def like(tensor, array):
    return fs.asarray(array, tensor.dtype)


def linear(p, name, x):
    return x @ p[f"{name}.weight"].T + p.get(f"{name}.bias", 0)


def cosines(x, y):
    return 1 - cdist(x, y, "cosine")


def log_normal(x, mean, log_var):
    return stats.norm.logpdf(x, mean, np.exp(log_var / 2))


# Sequences


def path_score(p, emissions, path):
    ends = p["start"][path[0]] + p["end"][path[-1]]
    moves = sum(p["transitions"][move] for move in itertools.pairwise(path))
    return ends + moves + sum(row[tag] for row, tag in zip(emissions, path))


def all_paths(p, emissions):
    paths = itertools.product(range(3), repeat=len(emissions))
    return {path: path_score(p, emissions, path) for path in paths if path} or {(): 0.0}


@case((partial(recipes.CRF, 3), lambda m, e: m(e, TAGS, LENGTHS)), (4, 4, 3))
def crf(p, emissions):
    scores = [all_paths(p, e[:n]) for e, n in zip(emissions, LENGTHS)]
    return [
        s[tuple(tags[:n])] - special.logsumexp([*s.values()])
        for s, tags, n in zip(scores, TAGS, LENGTHS)
    ]


@case((partial(recipes.CRF, 3), lambda m, e: m.log_partition(e)), (2, 1, 3))
def crf_of_one_step(p, emissions):
    return special.logsumexp(emissions[:, 0] + p["start"] + p["end"], 1)


@case((partial(recipes.CRF, 3), lambda m, e: m.viterbi(e, LENGTHS)), (4, 4, 3))
def viterbi(p, emissions):
    scores = [all_paths(p, e[:n]) for e, n in zip(emissions, LENGTHS)]
    best = [max(s, key=s.get) for s in scores]
    return [[*path, *[-1] * (4 - len(path))] for path in best], [max(s.values()) for s in scores]


def pointer(p, queries, keys, clip, mask):
    hidden = [[q + k for k in linear(p, "key", keys)] for q in linear(p, "query", queries)]
    logits = np.tanh(hidden) @ p["v"]
    logits = logits if clip is None else clip * np.tanh(logits)
    return special.log_softmax(np.where(mask, logits, -np.inf), 1)


for clip, mask in [(None, None), (None, MASK), (10, MASK)]:
    make = partial(recipes.PointerAttention, 2, 3, 5, clip)
    name = f"pointer_{clip}_{mask is None}"
    case((make, lambda m, q, k, mask=mask: m(q, k, mask)), (3, 2), (4, 3), name=name)(
        partial(pointer, clip=clip, mask=True if mask is None else mask)
    )


@case(partial(recipes.soft_window, lengths=LENGTHS), (4, 2), (4, 2), (4, 2), (4, 5, 3), extreme=4)
def soft_window(alpha, beta, kappa, sequence):
    phi = np.zeros((4, 5))
    for b, u in np.ndindex(4, 5):
        bumps = np.exp(alpha[b]) * np.exp(-np.exp(beta[b]) * (kappa[b] - u) ** 2)
        phi[b, u] = bumps.sum() * (u < LENGTHS[b])
    return np.einsum("bu,buf->bf", phi, sequence), phi


@case(
    lambda t: tuple(recipes.sinusoidal_embedding(t, 6, interleaved=i) for i in (False, True)),
    (2, 3),
    extreme=30,
)
def sinusoids(t):
    waves = [f(t / 10_000 ** (i / 3)) for i in range(3) for f in (np.sin, np.cos)]
    return np.stack(waves[::2] + waves[1::2], -1), np.stack(waves, -1)


# Softmaxes


def loss_and_log_prob(module, x):
    return module(x, LABELS, reduction="none"), module.log_prob(x)


@case((partial(recipes.HierarchicalSoftmax, 3, 2 ** np.arange(7)), loss_and_log_prob), (4, 3))
def hierarchical(p, x):
    """Doubling counts give a comb: fork k parts class k + 1 from the rarer ones."""
    logits, log_p = linear(p, "branches", x), np.zeros((4, 7))
    for k in range(6):
        log_p[:, : k + 1] += special.log_expit(logits[:, k, None])
        log_p[:, k + 1] += special.log_expit(-logits[:, k])
    return -log_p[range(4), LABELS], log_p


@case((partial(recipes.AdaptiveSoftmax, 8, 7, [2, 4], 2, True), loss_and_log_prob), (4, 8))
def adaptive(p, x):
    head = special.log_softmax(linear(p, "head", x), 1)
    tails = [linear(p, f"tail.{k}.1", linear(p, f"tail.{k}.0", x)) for k in (0, 1)]
    rare = [head[:, [2 + k]] + special.log_softmax(tail, 1) for k, tail in enumerate(tails)]
    log_p = np.hstack([head[:, :2], *rare])
    return -log_p[range(4), LABELS], log_p


@case((partial(recipes.AngularMarginSoftmax, 3, 7, 200, 1.5, 0.2), loss_and_log_prob), (4, 3))
def angular(p, x):
    plain = cosines(x, p["weight"])
    angle, changed = np.arccos(plain[range(4), LABELS]) + 1.5, plain.copy()
    turns = angle // np.pi
    changed[range(4), LABELS] = (-1) ** turns * np.cos(angle) - 2 * turns - 0.2
    losses = -special.log_softmax(200 * changed, 1)[range(4), LABELS]
    return losses, special.log_softmax(200 * plain, 1)


# Gaussians

case(recipes.gaussian_log_prob, (4, 3), (3,), (4, 1), extreme=20)(log_normal)


def expectation(f, mean, log_var):
    """Exact for a quadratic `f`."""
    return sum(f(mean + sign * np.exp(log_var / 2)) for sign in (-1, 1)) / 2


@case(recipes.gaussian_kl, (5,), (5,), (5,), (5,), extreme=15)
def kl(mean, log_var, other_mean=0, other_log_var=0):
    def log_ratio(x):
        return log_normal(x, mean, log_var) - log_normal(x, other_mean, other_log_var)

    return expectation(log_ratio, mean, log_var)


case(recipes.gaussian_kl, (5,), (5,), extreme=15, name="kl_from_standard")(kl)


@case(lambda m, v: recipes.gaussian_embedding_loss(*zip(m, v), 2.0), *[(3, 8, 2)] * 2, extreme=5)
def embedding(means, log_vars):
    near, far = (kl(means[k], log_vars[k], means[0], log_vars[0]).sum(1) for k in (1, 2))
    return np.maximum(0, 2 + near - far).mean()


@case(
    lambda m, v: recipes.gaussian_distillation_loss(m, v, like(m, PIXELS), -0.3),
    (6,),
    (6,),
    extreme=20,
)
def distillation(mean, log_var):
    return -expectation(lambda y: log_normal(y, mean, log_var), PIXELS, -0.3).mean()


def discretised(mean, log_var, width):
    lower = np.where(PIXELS == -1, -np.inf, PIXELS - width / 2 - mean) / np.exp(log_var / 2)
    upper = np.where(PIXELS == 1, np.inf, PIXELS + width / 2 - mean) / np.exp(log_var / 2)
    lower, upper = np.where(lower > 0, [-upper, -lower], [lower, upper])
    most, less = special.log_ndtr(upper), special.log_ndtr(lower)
    return most + np.log(-np.expm1(less - most))


for width in (2 / 255, 0.4):

    def recipe(mean, log_var, width=width):
        return recipes.discretised_gaussian_log_prob(like(mean, PIXELS), mean, log_var, width)

    case(recipe, (9, 6), (9, 6), extreme=8, name=f"discretised_{width:.2}")(
        partial(discretised, width=width)
    )


def covariances(log_vars, slopes):
    mixing = np.linalg.inv(np.eye(slopes.shape[-1]) - np.tril(slopes, -1))
    return mixing * np.exp(log_vars)[..., None, :] @ mixing.mT


def mixture(p, x, y):
    log_weights = special.log_softmax(linear(p, "logits", x), 1)
    means, log_vars = (linear(p, name, x).reshape(4, 3, 2) for name in ("means", "log_vars"))
    slopes = linear(p, "slopes", x) if "slopes.bias" in p else np.zeros(48)
    spreads = covariances(log_vars, slopes.reshape(4, 3, 2, 2))
    gaps = (y[:, None] - means)[..., None]
    distances = (gaps.mT @ np.linalg.solve(spreads, gaps))[..., 0, 0]
    log_p = -(distances + np.linalg.slogdet(2 * np.pi * spreads)[1]) / 2
    mean = np.einsum("nk,nkd->nd", np.exp(log_weights), means)
    return special.logsumexp(log_weights + log_p, 1), mean


for correlated, extreme in [(False, 12), (True, 3)]:
    make = partial(recipes.MixtureDensity, 2, 2, 3, correlated)
    recipe = make, lambda m, x, y: (m(x).log_prob(y), m(x).mean())
    case(recipe, (4, 2), (4, 2), extreme=extreme, name=f"mixture_{correlated}")(mixture)


# Representations


@case(
    lambda q, s: (
        recipes.prototypical_loss(q, QUERY_LABELS, s, SUPPORT_LABELS, 4, "sum"),
        recipes.prototypical_log_prob(q, s, SUPPORT_LABELS, 4),
    ),
    (4, 3),
    (6, 3),
)
def prototypical(queries, support):
    logits = np.full((4, 4), -np.inf)
    for k in (0, 1, 3):
        logits[:, k] = -((queries - support[k == SUPPORT_LABELS].mean(0)) ** 2).sum(1)
    log_p = special.log_softmax(logits, 1)
    return -log_p[range(4), QUERY_LABELS].sum(), log_p


@case(lambda x, y: recipes.contrastive_loss(x, y, SAME, 4, "none"), (4, 3), (4, 3))
def contrastive(x, y):
    d = np.diag(cdist(x, y))
    return (SAME * d**2 + (1 - SAME) * np.maximum(0, 4 - d) ** 2) / 2


@case(partial(recipes.info_nce_loss, temperature=0.005, reduction="none"), (4, 3), (4, 3))
def info_nce(x, y):
    return -np.diag(special.log_softmax(cosines(x, y) / 0.005, 1))


@case(partial(recipes.nt_xent_loss, temperature=0.005, reduction="none"), (4, 3), (4, 3))
def nt_xent(x, y):
    logits = cosines([*x, *y], [*x, *y]) / 0.005
    np.fill_diagonal(logits, -np.inf)
    return -special.log_softmax(logits, 1)[range(8), [4, 5, 6, 7, 0, 1, 2, 3]]


@case((partial(recipes.RBM, 4, 3), lambda m, v: m(v)), (5, 4))
def free_energy(p, v):
    states = np.array([*itertools.product([0, 1], repeat=3)])
    energies = [
        -v @ p["visible_bias"] - h @ p["hidden_bias"] - h @ p["weight"] @ v.T for h in states
    ]
    return -special.logsumexp(np.negative(energies), 0)


# Agents


@case((partial(recipes.CategoricalValueHead, 3, 2, 5, -1, 3), lambda m, x: m.value(m(x))), (4, 3))
def values(p, x):
    return special.softmax(linear(p, "logits", x).reshape(4, 2, 5), 2) @ [-1, 0, 1, 2, 3]


ACTIONS = np.array([[0.5, -0.96875], [0.0, 0.25]])


def policy(p, x, squash):
    mean, log_var = linear(p, "mean", x), linear(p, "log_var", x)
    u, slope = (np.arctanh(ACTIONS), 1 - ACTIONS**2) if squash else (ACTIONS, 1)
    log_p = (log_normal(u, mean, log_var) - np.log(slope)).sum(1)
    entropy = stats.norm.entropy(mean, np.exp(log_var / 2)).sum(1)
    return log_p, entropy, np.tanh(mean) if squash else mean


for squash in (False, True):
    make = partial(recipes.GaussianPolicy, 3, 2, squash)
    recipe = make, lambda m, x: (m.log_prob(x, like(x, ACTIONS)), m.entropy(x), m.greedy(x))
    case(recipe, (2, 3), extreme=10, name=f"policy_{squash}")(partial(policy, squash=squash))


# Vision


@case(partial(recipes.keypoint_heatmaps, size=(3, 4), sigma=1.5), (2, 2), extreme=1e4)
def heatmaps(points):
    bumps = [
        np.outer(stats.norm.pdf(range(3), y, 1.5), stats.norm.pdf(range(4), x, 1.5))
        for x, y in points
    ]
    return np.array(bumps) * 2 * np.pi * 1.5**2


@case(partial(recipes.soft_argmax, temperature=0.5), (2, 3, 4))
def soft_argmax(logits):
    p = special.softmax(2 * logits, (1, 2))
    return np.stack([p.sum(1) @ range(4), p.sum(2) @ range(3)], 1)


def box(x, y, width, height, growth):
    width, height = np.minimum(np.exp(growth), 1000) * (width, height)
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


@case(lambda t: recipes.decode_anchor_boxes(t, like(t, ANCHORS), (0.1, 0.2)), (3, 4))
def anchor_boxes(offsets):
    sizes = ANCHORS[:, 2:] - ANCHORS[:, :2]
    centres = ANCHORS[:, :2] + sizes * (0.5 + 0.1 * offsets[:, :2])
    return [box(*c, *s, 0.2 * t[2:]) for c, s, t in zip(centres, sizes, offsets)]


@case(lambda t: recipes.decode_grid_boxes(t, [[1, 2], [3, 5]], 8), (2, 3, 2, 4))
def grid_boxes(offsets):
    boxes = np.zeros_like(offsets)
    for row, column, k in np.ndindex(2, 3, 2):
        t = offsets[row, column, k]
        centre = 8 * (special.expit(t[:2]) + np.array([column, row]))
        boxes[row, column, k] = box(*centre, *[(1, 2), (3, 5)][k], t[2:])
    return boxes


# Kernels


def rbf(x, y, lengthscale):
    return np.exp(-cdist(x / lengthscale, y / lengthscale, "sqeuclidean") / 2)


@case(lambda x, y, s: recipes.rbf_kernel(x, y, fs.exp(s)), (4, 2), (3, 2), (2,), extreme=10)
def rbf_per_feature(x, y, log_scale):
    return rbf(x, y, np.exp(log_scale))


@case(lambda x, y, a, b: recipes.kernel_matching_loss(x, y, 0.7, a, b), (4, 2), (3, 2), (4,), (3,))
def matching(x, y, a=(1 / 4,) * 4, b=(1 / 3,) * 3):
    points, signed = np.vstack([x, y]), np.hstack([a, np.negative(b)])
    return signed @ rbf(points, points, 0.7) @ signed / 2


case(partial(recipes.kernel_matching_loss, lengthscale=0.7), (4, 2), (3, 2), name="even")(matching)


@case(
    (
        partial(recipes.GaussianProcess, [1, 2]),
        lambda m, x, y, new: (m(x, y), *m.predict(x, y, new), m.predict(x, y, new, True)[1]),
    ),
    (5, 2),
    (5,),
    (3, 2),
)
def gaussian_process(p, x, y, new):
    both = np.vstack([x, new])
    prior = np.exp(p["log_variance"]) * rbf(both, both, np.exp(p["log_lengthscale"]))
    seen = prior[:5, :5] + np.exp(p["log_noise"]) * np.eye(5)
    gain = prior[5:, :5] @ np.linalg.inv(seen)
    covariance = prior[5:, 5:] - gain @ prior[:5, 5:]
    return stats.multivariate_normal.logpdf(y, cov=seen), gain @ y, np.diag(covariance), covariance


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def compare(name, dtype, tolerance, *, extreme=False, transform=lambda f: f):
    """Checks the values, and each gradient along a random direction."""
    recipe, reference, shapes, scale = CASES[name]
    rng = np.random.default_rng(0)

    def draw(shape, scale=1):
        return np.float64(np.float32(scale * rng.standard_normal(shape)))

    arrays = [draw(shape, scale if extreme else 1) for shape in shapes]
    inputs = leaves = [fs.asarray(a, dtype, requires_grad=True) for a in arrays]
    expect = reference
    if isinstance(recipe, tuple):
        module = recipe[0]().to(dtype)
        parameters = dict(module.named_parameters())
        drawn = {key: draw(parameter.shape) for key, parameter in parameters.items()}
        module.load_state_dict(drawn, strict=False)
        recipe = partial(recipe[1], module)
        arrays, leaves = [*arrays, *drawn.values()], [*inputs, *parameters.values()]

        def expect(*arrays):
            return reference(dict(zip(drawn, arrays[len(inputs) :])), *arrays[: len(inputs)])

    expected = [np.asarray(x) for x in as_tuple(expect(*arrays))]
    weights = [np.isfinite(x) * draw(x.shape) for x in expected]

    def total(xp, results):
        return sum(xp.sum(xp.where(w != 0, x, 0) * w) for x, w in zip(as_tuple(results), weights))

    def run():
        results = recipe(*inputs)
        total(fs, results).backward()
        return [x.detach() for x in as_tuple(results)]

    for found, wanted in zip(transform(run)(), expected, strict=True):
        assert found.shape == wanted.shape and found.dtype in (dtype, fs.int64)
        assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
    for k, leaf in enumerate(leaves):
        way, step = draw(leaf.shape), 1e-5
        ahead, behind = (
            total(np, expect(*arrays[:k], arrays[k] + h * way, *arrays[k + 1 :]))
            for h in (step, -step)
        )
        terms = way * (0 if leaf.grad is None else np.asarray(leaf.grad))
        allowed = 10 * tolerance * (1 + np.abs(terms).sum()) + 1e-9 * abs(ahead)
        assert abs(terms.sum() - (ahead - behind) / (2 * step)) < allowed, f"gradient {k}"


@pytest.mark.parametrize("name", CASES)
def test_float64(name, monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    compare(name, fs.float64, 1e-7)


@pytest.mark.parametrize("name", CASES)
def test_extreme_float32_under_jit(name, monkeypatch):
    compiled = ("crf", "hierarchical", "discretised_0.4", "mixture_True", "nt_xent", "matching")
    monkeypatch.setattr(settings, "backend", "cpu" if name in compiled else "reference")
    compare(name, fs.float32, 1e-4, extreme=True, transform=replayed)
