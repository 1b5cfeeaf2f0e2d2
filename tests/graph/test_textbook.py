"""Likelihoods as they are printed, in float32 at harsh inputs, beside arbitrary precision."""

import functools
import math
from types import SimpleNamespace

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import sampled

import fusile as fs
from fusile._base import settings

RNG = np.random.default_rng(0)
ARRAYS = "sum prod cumsum cumprod mean where max minimum maximum stack clip".split()
MAPS = "exp log log10 sqrt sin cos sinh cosh tanh erf erfc gamma".split()


def loop(step, carry, rows):
    entries = []
    for row in rows:
        carry, entry = step(carry, row)
        entries.append(entry)
    return carry, entries


EXACT = SimpleNamespace(
    det=lambda a: mpmath.det(mpmath.matrix(a.tolist())),
    scan=lambda *args: (lambda last, entries: (last, np.array(entries)))(*loop(*args)),
    **{name: getattr(np, name) for name in ARRAYS},
    **{name: np.frompyfunc(getattr(mpmath, name), 1, 1) for name in MAPS},
)


def ours(scan=fs.scan):
    return SimpleNamespace(
        det=fs.linalg.det, scan=scan, **{n: getattr(fs, n) for n in ARRAYS + MAPS}
    )


def unrolled(step, carry, rows, look=lambda x: None):
    def looking(carry, row):
        carry, entry = step(carry, row)
        look(carry)
        return carry, entry

    last, entries = loop(looking, carry, rows)
    return last, None if entries[0] is None else fs.stack(entries)


def sigmoid(m, x):
    return 1 / (1 + m.exp(-x))


def softmax(m, x):
    return m.exp(x) / m.sum(m.exp(x), axis=-1, keepdims=True)


def phi(m, z):
    return 0.5 * (1 + m.erf(z / math.sqrt(2)))


def density(m, z):
    return m.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)


def forward(m, moves, emissions, start):
    return m.scan(lambda a, b: ((y := (a @ moves) * b), y), start, emissions)


def filtered(m, moves, emissions, start):
    """It takes a logarithm inside the loop."""
    return m.scan(lambda a, b: ((y := (a @ moves) * b), m.log(m.sum(y))), start, emissions)[1]


def viterbi(m, moves, emissions, start):
    step = lambda d, b: (m.max(d[:, None] * moves, axis=0) * b, None)  # noqa: E731
    return m.log(m.max(m.scan(step, start, emissions)[0]))


def ctc(m, x, moves):
    y = softmax(m, x)[:, [0, 1, 0, 2, 0]]
    first = y[0] * np.array([1, 1, 0, 0, 0], "float32")
    last = m.scan(lambda a, y: ((a @ moves) * y, None), first, y[1:])[0]
    return -m.log(last[-1] + last[-2])


HMM = RNG.dirichlet([2] * 3, 3), RNG.uniform(0.01, 0.1, (45, 3)), [0.2, 0.3, 0.5]
SKIPS = np.eye(5) + np.eye(5, k=1) + np.eye(5, k=2) * (np.arange(5) == 3)
TAILS = [-30.0, -9, -4, 0.3, 5]

# The gradient is for the first argument.
CASES = {
    "Poisson": (lambda m, r, k: m.log(r**k * m.exp(-r) / m.gamma(k + 1)), [3, 250], [0, 200]),
    "its mass": (lambda m, r, k: r**k * m.exp(-r) / m.gamma(k + 1), [3, 60], [2, 50]),
    "binomial": (
        lambda m, p, n, k: m.log(
            m.gamma(n + 1) / (m.gamma(k + 1) * m.gamma(n - k + 1)) * p**k * (1 - p) ** (n - k)
        ),
        *([0.2, 0.6], [200, 5], [90, 5]),
    ),
    "Dirichlet": (
        lambda m, a, x: m.log(m.gamma(m.sum(a)) / m.prod(m.gamma(a)) * m.prod(x ** (a - 1))),
        *([60, 80, 0.5], [0.2, 0.7, 0.1]),
    ),
    "Student": (lambda m, x, n: m.log((1 + x**2 / n) ** (-(n + 1) / 2)), [1, 300], [1e6, 40]),
    "compound interest": (lambda m, r, n: (1 + r / n) ** n, [0.05, 0.05, -3], [1e7, 12, 1]),
    "gamma of a negative": (lambda m, x: m.gamma(x) / m.gamma(x - 1), [-50.5, -3.25, 60]),
    "likelihood": (lambda m, p: m.log(m.prod(p)), RNG.uniform(1e-3, 0.1, 60)),
    "signs": (lambda m, x: m.log(m.cumprod(x)[1::2]), [-1e20, -1e30, 3e10, 1e10]),
    "geometric mean": (lambda m, x: m.prod(x) ** (1 / 40), RNG.uniform(50, 100, 40)),
    "naive Bayes": (lambda m, p: m.log(p[0] * p[1] * p[2] * p[3] * p[4]), [1e-12] * 5),
    "decibels": (lambda m, q: m.log10(m.sum(10 ** (-q / 10))), [600, 603, 900]),
    "determinant": (lambda m, a: m.log(m.det(a)), 1e-6 * (np.eye(9) + 0.3)),
    "its root": (lambda m, a: 1 / m.sqrt(m.det(a)), 1e-6 * (np.eye(9) + 0.3)),
    "forward": (lambda m, *hmm: m.log(m.sum(forward(m, *hmm)[0])), *HMM),
    "each forward": (lambda m, *hmm: m.log(forward(m, *hmm)[1]), *HMM),
    "filtered": (filtered, *HMM),
    "Viterbi": (viterbi, *HMM),
    "CTC": (ctc, 6 * RNG.normal(size=(40, 4)), SKIPS),
    "probit": (lambda m, z: m.log(phi(m, z)), TAILS),
    "its survival": (lambda m, z: m.log(1 - phi(m, -z)), TAILS),
    "by erfc": (lambda m, z: m.log(m.erfc(-z) / 2), [*TAILS[:-1], 3]),
    "in halves": (lambda m, z: m.log(0.5 + 0.5 * m.erf(z)), TAILS[:-1]),
    "ordered probit": (lambda m, z: m.log(phi(m, z + 1) - phi(m, z)), [-20, -6, 0.3, 6, 20]),
    "truncated": (lambda m, z: m.log(m.erf(z + 1) - m.erf(z)), [-20, -5, 0.3, 4, 20]),
    "hazard": (lambda m, z: density(m, z) / (1 - phi(m, z)), [-1, 2, 6, 15]),
    "ordered logit": (lambda m, x: m.log(sigmoid(m, x + 1) - sigmoid(m, x)), [-200, 0.3, 25, 200]),
    "unlikelihood": (lambda m, x: m.log(1 - softmax(m, x))[:, 0], [[200, 1, 2], [0, 1, 2]]),
    "log-log": (lambda m, x: m.log(1 - m.exp(-m.exp(x))), [-200, -30, 0, 2]),
    "noisy or": (lambda m, p: 1 - m.prod(1 - p, axis=1), [[1e-9, 3e-9], [0.9, 0.2]]),
    "noise level": (lambda m, b: m.sqrt(1 - m.cumprod(1 - b)), [1e-7, 1e-6, 0.01, 0.9]),
    "at least once": (lambda m, p, n: 1 - (1 - p) ** n, [1e-9, 0.3], [1000, 7]),
    "Box-Cox": (lambda m, y, k: (y**k - 1) / k, [3, 3, 0.2], [2, 1e-5, 1e-7]),
    "Elo": (lambda m, a, b: 1 - a / (a + b), [1e10, 1], [1, 3]),
    "kinetic energy": (lambda m, v: 1 - m.sqrt(1 - v * v), [1e-5, 0.9]),
    "squashed": (lambda m, u: m.log(1 - m.tanh(u) ** 2), [-200, -12, 0.3, 9]),
    "one less tanh": (lambda m, u: m.log(1 - m.tanh(u)), [-3, 1e-6, 12, 200]),
    "log cosh": (lambda m, x: m.log(m.cosh(x)), [-200, 1e-4, 1, 100]),
    "sech squared": (lambda m, x: 1 / m.cosh(x) ** 2, [-200, 0.5, 30]),
    "bridge": (lambda m, k: m.sinh(0.9 * k) / m.sinh(k), [1, 50, -120]),
    "versine": (lambda m, x: 1 - m.cos(x), [1e-4, 1]),
    "sinc": (lambda m, x: m.sin(3 * x) / x, [1e-5, 0.03, 1]),
    "exprel": (lambda m, k: (1 - m.exp(-k)) / k, [1e-7, 0.09, 200]),
    "Metropolis": (lambda m, a, b: m.minimum(1, m.exp(a) / m.exp(b)), [999, 2e3], [1e3, 1e3]),
    "clipped ratio": (lambda m, a: m.clip(m.exp(a), 0.8, 1.2), [0.1, 300]),
    "norm": (lambda m, x: m.sqrt(m.sum(x**2, axis=1)), [[3e20, 4e20], [3e-25, 4e-25]]),
    "hypotenuse": (lambda m, x, y: m.sqrt(x * x + y * y), [3e30, 3e-30], [4e30, 4e-30]),
}


@functools.cache
def exactly(name):
    """The arguments, a direction, the value, and its slope in that direction."""
    formula, *args = CASES[name]
    args = [np.asarray(x, "float32") for x in args]
    direction = args[0] * np.linspace(1, 2, args[0].size, dtype="float32").reshape(args[0].shape)
    with mpmath.workdps(700):
        x, d, *rest = [
            np.frompyfunc(mpmath.mpf, 1, 1)(y.astype(float))
            for y in (args[0], direction, *args[1:])
        ]
        h = mpmath.mpf(10) ** -40
        low, high = (np.asarray(formula(EXACT, x + k * h * d, *rest)) for k in (-1, 1))
        return args, direction, np.array(low, float), np.array((high - low) / (2 * h), float)


def under_scan(f):
    return lambda x, *rest: fs.scan(lambda c, x: (c, f(x, *rest)), 0.0, fs.stack([x, x]))[1][1]


def under_vmap(f):
    return lambda x, *rest: fs.vmap(lambda x: f(x, *rest))(fs.stack([x, x]))[1]


WAYS = {
    "plain": (ours(), lambda f: f),
    "unrolled": (ours(unrolled), lambda f: f),
    "jit": (ours(), fs.jit),
    "vmap": (ours(), under_vmap),
    "scan": (ours(), under_scan),
}


def check(name, way):
    (args, direction, value, slope), (namespace, transform) = exactly(name), WAYS[way]
    x, *rest = map(fs.asarray, args)
    function = transform(functools.partial(CASES[name][0], namespace))
    assert_allclose(function(x, *rest), value, 1e-4, 1e-37)
    weights = np.ones_like(value, "float32")
    (gradient,) = fs.vjp(lambda x: function(x, *rest), x)[1](fs.asarray(weights))
    terms = np.asarray(gradient, float) * direction
    if terms.shape == slope.shape and name not in ("noise level",):
        assert_allclose(terms, slope, 1e-3, 1e-37)
    else:
        assert abs(terms.sum() - slope.sum()) <= 1e-3 * abs(terms).sum()


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("way", WAYS)
def test_values_and_slopes_in_every_way(name, way, monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")
    check(name, way)


@pytest.mark.parametrize("name", sampled(list(CASES), 4))
def test_compiled(name):
    check(name, "plain")


def test_a_chain_of_ordinary_numbers_survives_reads():
    args, _, value, _ = exactly("forward")
    read = ours(functools.partial(unrolled, look=lambda x: x.tolist()))
    assert_allclose(CASES["forward"][0](read, *map(fs.asarray, args)), value, 1e-5)


def test_what_is_exact_as_written_stays_exact():
    k = fs.arange(1.0, 9.0)
    assert (2**k * 3**k / 6**k).tolist() == [1] * 8
    assert (fs.cumprod(k) / fs.prod(k[:3])).tolist()[2:] == [1, 4, 20, 120, 840, 6720]
    assert fs.sqrt(fs.prod(fs.asarray([4.0, 9.0]))) == 6


def test_a_singular_determinant_keeps_its_gradient():
    slope = fs.grad(lambda a, x: fs.linalg.det(a) * fs.exp(x))(fs.ones((2, 2)), fs.asarray(0.0))
    assert slope.tolist() == [[1, -1], [-1, 1]]


@pytest.mark.parametrize(
    ("inner", "outer", "slope"),
    [
        (fs.tanh, lambda t: fs.log(1 - t**2), lambda t: -2 * t / (1 - t * t)),
        (fs.cos, lambda c: 1 - c, lambda c: -1 + 0 * c),
        (fs.sin, lambda s: s / 0.05, lambda s: 20 + 0 * s),
        (fs.square, lambda s: fs.sqrt(s.sum()), lambda s: 0.5 / np.sqrt(s.sum()) + 0 * s),
        (lambda x: x * x * x, lambda c: fs.log(c * c * c), lambda c: 3 / c),
        (lambda x: 1 - x, fs.prod, lambda c: c[::-1]),
    ],
)
def test_an_ordinary_result_that_a_rewrite_leads_around_gets_its_gradient(inner, outer, slope):
    middle = inner(fs.asarray([0.05, 0.5], requires_grad=True))
    (found,) = fs.autograd.grad(outer(middle).sum(), middle)
    assert_allclose(found, slope(middle.detach().numpy()), 1e-5)


def test_a_network_pays_nothing_for_forms():
    def block(x, w):
        h = x * fs.rsqrt(fs.mean(x * x, -1, keepdims=True) + 1e-6) * w[0]
        q, k = (y / fs.sqrt(fs.sum(y * y, -1, keepdims=True) + 1e-6) for y in (h @ w, h @ w.T))
        x = x + fs.softmax(q @ k.T) @ (h @ w) @ w
        return x + (0.5 * x * (1 + fs.tanh(x)) * (x @ w)) @ w

    def network(x, w):
        return fs.log(fs.sum(block(block(x, w), w) ** 2))

    x = fs.ones((8, 8))
    with fs.strict():
        written = len(fs.explain(network, x, x).kernels)
    assert len(fs.explain(network, x, x).kernels) == written


def test_the_librarys_own_norms_and_bessel_functions():
    x, k = fs.asarray([3e20, -4e20]), fs.asarray([0.5, 300.0])
    assert_allclose([fs.linalg.norm(x), fs.std(x)], [5e20, 3.5e20], 1e-6)
    expected = [float(mpmath.besseli(1, y) / mpmath.besseli(0, y)) for y in k.tolist()]
    assert_allclose(fs.special.i1(k) / fs.special.i0(k), expected, 1e-6)
    assert_allclose(fs.grad(lambda k: fs.log(fs.special.i0(k)).sum())(k), expected, 1e-5)
