"""Textbook formulas in float32, beside log-space float64 and arbitrary precision."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, log_expit, log_softmax, logsumexp, softmax

import fusile as fs
from fusile import nn

X = np.array([[-150.0, -20, 1e-6, 0.5], [30, 95, 140, -0.25]], "float32").astype(float)
KEEP = np.array([[True, True, False, False], [True, False, False, True]])


def normalised(e):
    return e / fs.sum(e, axis=1, keepdims=True)


def in_place(x):
    e = fs.exp(x)
    e[:, 2] = 0
    e /= fs.sum(e, axis=1, keepdims=True)
    return fs.log(e[:, :2])


CASES = {
    "softplus": (lambda x: fs.log(1 + fs.exp(x)), lambda x: np.logaddexp(0, x)),
    "sigmoid": (lambda x: fs.exp(x) / (fs.exp(x) + 1), expit),
    "log sigmoid": (lambda x: fs.log(1 / (1 + fs.exp(-x))), log_expit),
    "log of the rest": (lambda x: fs.log(1 - fs.sigmoid(x)), lambda x: log_expit(-x)),
    "expm1": (lambda x: fs.exp(-abs(x)) - 1, lambda x: np.expm1(-abs(x))),
    "log-sum-exp": (lambda x: fs.log(fs.exp(x).sum(1)), lambda x: logsumexp(x, 1)),
    "weighted": (
        lambda x: fs.log(fs.exp(x) @ [1.0, 2, 0, 4]),
        lambda x: logsumexp(x, 1, [1, 2, 0, 4]),
    ),
    "softmax": (lambda x: normalised(fs.exp(x)), lambda x: softmax(x, 1)),
    "picked log softmax": (
        lambda x: fs.log(normalised(fs.exp(x))[[0, 1], [0, 3]]),
        lambda x: log_softmax(x, 1)[[0, 1], [0, 3]],
    ),
    "masked": (
        lambda x: normalised(fs.exp(x) * KEEP),
        lambda x: softmax(np.where(KEEP, x, -np.inf), 1),
    ),
    "in place": (in_place, lambda x: log_softmax(x[:, [0, 1, 3]], 1)[:, :2]),
    "product": (lambda x: fs.exp(x[0]) * fs.exp(x[1] / 2), lambda x: np.exp(x[0] + x[1] / 2)),
    "root": (lambda x: fs.sqrt(fs.exp(x)), lambda x: np.exp(x / 2)),
    "running": (
        lambda x: fs.log(fs.cumsum(fs.exp(x - 1), axis=1)),
        lambda x: np.logaddexp.accumulate(x - 1, 1),
    ),
}


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("name", CASES)
def test_values_and_slopes_are_those_of_exact_arithmetic(name):
    formula, exact = CASES[name]
    direction = np.cos(np.arange(8.0)).reshape(2, 4)
    value, slope = fs.jvp(formula, [fs.asarray(X, fs.float32)], [direction])
    assert_allclose(value, exact(X), 1e-5, 1e-37)
    high, low = exact(X + 1e-7 * direction), exact(X - 1e-7 * direction)
    assert_allclose(slope, (high - low) / 2e-7, 1e-4, 1e-5)


def test_strict_computes_what_is_written():
    x = fs.asarray([100.0])
    with fs.strict():
        written = fs.log(1 + fs.exp(x))
    assert (float(written[0]), float(fs.log(1 + fs.exp(x))[0])) == (np.inf, 100)


def by_broadcast(alpha, moves, emission):
    return fs.sum(alpha[:, None] * fs.exp(moves), axis=0) * fs.exp(emission)


def by_matmul(alpha, moves, emission):
    return (alpha @ fs.exp(moves)) * fs.exp(emission)


def by_tags(alpha, moves, emission):
    tags = [fs.sum(alpha * fs.exp(moves[:, j])) * fs.exp(emission[j]) for j in range(len(moves))]
    return fs.concat([tag.reshape(1) for tag in tags])


TAGS = {by_broadcast: 17, by_matmul: 17, by_tags: 5}


def chain(steps, tags):
    """Inputs, then the log normaliser and its gradients by the forward-backward algorithm."""
    rng = np.random.default_rng(0)
    emissions, moves = (3 * rng.standard_normal((n, tags)).astype("float32") for n in (steps, tags))
    forward, backward = [emissions[0].astype(float)], [np.zeros(tags)]
    for early, late in zip(emissions[1:], emissions[:0:-1]):
        forward.append(logsumexp(forward[-1][:, None] + moves, 0) + early)
        backward.append(logsumexp(moves + (backward[-1] + late), 1))
    forward, backward, total = np.array(forward), np.array(backward[::-1]), logsumexp(forward[-1])
    pairs = forward[:-1, :, None] + moves + (emissions + backward)[1:, None]
    return emissions, moves, total, np.exp(forward + backward - total), np.exp(pairs - total).sum(0)


def check_chain(normaliser, steps, tags):
    emissions, moves, *expected = chain(steps, tags)
    value, slopes = fs.value_and_grad(normaliser, (0, 1))(fs.asarray(emissions), fs.asarray(moves))
    fs.eval(value, slopes)
    assert_allclose(value, expected[0], 1e-5)
    for slope, marginals in zip(slopes, expected[1:]):
        assert_allclose(slope, marginals, 2e-3, 1e-5)


@pytest.mark.parametrize(
    ("step", "steps", "reads"),
    [(by_broadcast, 500, True), (by_matmul, 500, False), (by_tags, 20, True)],
)
def test_a_chain_of_probabilities_never_overflows(step, steps, reads):
    def normaliser(emissions, moves):
        alpha = fs.exp(emissions[0])
        for emission in emissions[1:]:
            alpha = step(alpha, moves, emission)
            if reads:
                np.asarray(alpha)
        return fs.log(fs.sum(alpha))

    check_chain(normaliser, steps, TAGS[step])


@pytest.mark.parametrize("step", [by_broadcast, by_matmul, by_tags])
def test_the_chain_survives_scan_reads_and_jit(step):
    def scanned(emissions, moves):
        last, _ = fs.scan(
            lambda a, e: (step(a, moves, e), None), fs.exp(emissions[0]), emissions[1:]
        )
        return fs.log(fs.sum(last))

    check_chain(scanned, 500, TAGS[step])
    emissions, moves, expected, *_ = chain(100, TAGS[step])
    for function in (step, fs.jit(step)):
        alpha = fs.exp(fs.asarray(emissions[0]))
        for emission in emissions[1:]:
            fs.eval(alpha := function(alpha, fs.asarray(moves), fs.asarray(emission)))
        assert_allclose(fs.log(fs.sum(alpha)), expected, 1e-5)


@pytest.mark.usefixtures("backend")
def test_a_mixture_far_from_every_centre():
    centres, logits, x = np.array([-0.02, 0.0, 0.01]), np.array([0.5, -1, 2]), [[40.5], [-41.0]]
    mu, a = nn.Parameter(centres.astype("float32")), nn.Parameter(logits.astype("float32"))
    pi = fs.exp(a) / fs.sum(fs.exp(a))
    density = fs.exp(-0.5 * (fs.asarray(x) - mu) ** 2) / (2 * np.pi) ** 0.5
    likelihood = fs.log(fs.sum(pi * density, axis=1))
    likelihood.sum().backward()
    joint = log_softmax(logits) - 0.5 * (x - centres) ** 2 - 0.5 * np.log(2 * np.pi)
    assert_allclose(likelihood.detach(), logsumexp(joint, 1), 1e-6)
    assert_allclose(mu.grad, (softmax(joint, 1) * (x - centres)).sum(0), 1e-3)
    assert_allclose(a.grad, (softmax(joint, 1) - softmax(logits)).sum(0), 1e-3)


class Exact:
    """The namespace of the random formulas, in arbitrary precision."""

    exp, sqrt, sum = np.vectorize(mpmath.exp), np.vectorize(mpmath.sqrt), np.sum
    log = np.vectorize(lambda x: mpmath.log(x) if x > 0 else mpmath.nan, otypes=[object])


def random_formula(rng, depth, positive):
    """A function of a namespace and of a list of matrices."""
    if not depth:
        k = rng.integers(3)
        leaves = [lambda xp, v: xp.exp(v[k]), lambda xp, v: xp.exp(-v[k])]
        return rng.choice(leaves if positive else [*leaves, lambda xp, v: v[k]])
    a, b = (random_formula(rng, n, positive) for n in (depth - 1, rng.integers(depth)))
    axis, number = int(rng.integers(2)), float(rng.choice([1, 1, 0.25, 3]))
    options = [
        lambda xp, v: a(xp, v) + b(xp, v),
        lambda xp, v: a(xp, v) * b(xp, v),
        lambda xp, v: a(xp, v) / b(xp, v),
        lambda xp, v: b(xp, v) / a(xp, v),
        lambda xp, v: number + a(xp, v),
        lambda xp, v: number * a(xp, v),
        lambda xp, v: number / a(xp, v),
        lambda xp, v: xp.sum(a(xp, v), axis=axis, keepdims=True),
        lambda xp, v: (y := a(xp, v)) / xp.sum(y, axis=axis, keepdims=True),
    ]
    signed = [
        lambda xp, v: a(xp, v) - b(xp, v),
        lambda xp, v: number - a(xp, v),
        lambda xp, v: xp.log(a(xp, v)),
        lambda xp, v: xp.exp(-((y := a(xp, v)) * y) / (1 + y * y)),
    ]
    return rng.choice(options + ([lambda xp, v: xp.sqrt(a(xp, v))] if positive else signed))


def exactly(formula, inputs):
    with mpmath.workdps(400):
        values = [np.vectorize(mpmath.mpf)(x.astype(float)) for x in inputs]
        return formula(Exact, values).astype(float)


@pytest.mark.parametrize("seed", range(300))
def test_stabilising_never_makes_a_right_answer_wrong(seed, monkeypatch):
    monkeypatch.setattr("fusile._base.settings.backend", "reference" if seed % 40 else "cpu")
    rng = np.random.default_rng(seed)
    formula = random_formula(rng, rng.integers(1, 5), positive=False)
    inputs = (rng.standard_normal((3, 3, 4)) * rng.choice([0.5, 3, 20])).astype("float32")
    try:
        exact = exactly(formula, inputs)
    except ZeroDivisionError:
        return
    with fs.strict():
        written = np.asarray(formula(fs, fs.asarray(inputs)))
    with np.errstate(all="ignore"):
        is_right = abs(written - exact) <= 1e-6 * abs(exact)
    assert_allclose(np.asarray(formula(fs, fs.asarray(inputs)))[is_right], exact[is_right], 1e-4)


@pytest.mark.parametrize("seed", range(300))
def test_positive_terms_are_right_wherever_the_result_is_representable(seed, monkeypatch):
    monkeypatch.setattr("fusile._base.settings.backend", "reference" if seed % 40 else "cpu")
    rng = np.random.default_rng(seed)
    terms = random_formula(rng, rng.integers(1, 5), positive=True)
    inputs = rng.uniform(-200, 200, (3, 3, 4)).astype("float32")
    exact = exactly(terms, inputs)
    fits = (exact > 1e-37) & (exact < 1e38)
    assert_allclose(np.asarray(terms(fs, fs.asarray(inputs)))[fits], exact[fits], 2e-4)
    logarithm = exactly(lambda xp, v: xp.log(terms(xp, v)), inputs)
    assert_allclose(fs.log(terms(fs, fs.asarray(inputs))), logarithm, 1e-5, 2e-4)
