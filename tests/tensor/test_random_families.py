"""The named samplers beside SciPy. The seeds are fixed, so nothing is flaky."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy import stats

import fusile as fs
from fusile._base import settings
from fusile._base.dtypes import float64
from fusile._graph import variates
from fusile._lazy.evaluation import from_array, to_array
from fusile._tensor.functions import implicit

COUNT = 10_000
LEVEL = 1e-4


@pytest.fixture(autouse=True)
def reference(monkeypatch):
    """A test that wants the compiled back end asks for `backend`."""
    monkeypatch.setattr(settings, "backend", "reference")


@pytest.fixture
def rng():
    return fs.random.Generator(0)


def assert_follows(sample, law):
    """Kolmogorov and Smirnov's test. A count is first spread over its step of the cdf."""
    sample = np.asarray(sample).astype(float)
    quantiles = law.cdf(sample)
    if hasattr(law, "pmf"):
        quantiles -= np.random.default_rng(0).random(sample.shape) * law.pmf(sample)
    assert stats.kstest(quantiles.ravel(), "uniform").pvalue > LEVEL


LAWS = [
    ("exponential", [2.5], stats.expon(0, 2.5)),
    ("gumbel", [1, 2], stats.gumbel_r(1, 2)),
    ("laplace", [1, 2], stats.laplace(1, 2)),
    ("logistic", [1, 2], stats.logistic(1, 2)),
    ("lognormal", [1, 0.5], stats.lognorm(0.5, 0, np.e)),
    *[("standard_gamma", [a], stats.gamma(a)) for a in (0.02, 0.999, 1, 1e9, 1e20)],
    ("gamma", [3, 2], stats.gamma(3, 0, 2)),
    ("chisquare", [0.5], stats.chi2(0.5)),
    *[("standard_t", [df], stats.t(df)) for df in (0.1, 4)],
    *[("beta", ab, stats.beta(*ab)) for ab in [(0.02, 3), (2, 5), (1e8, 1e9)]],
    *[("poisson", [lam], stats.poisson(lam)) for lam in (1e-3, 3, 11.9, 12, 1e9)],
    *[
        ("binomial", np_, stats.binom(*np_))
        for np_ in [(1, 0.3), (23, 0.5), (24, 0.5), (200, 0.9), (10**9, 3e-9), (10**9, 0.4)]
    ],
    *[("geometric", [p], stats.geom(p)) for p in (1e-9, 0.6)],
    *[("negative_binomial", np_, stats.nbinom(*np_)) for np_ in [(0.5, 0.1), (1e6, 0.3)]],
]


@pytest.mark.parametrize(("name", "arguments", "law"), LAWS, ids=[f"{x[0]}{x[1]}" for x in LAWS])
def test_draws_follow_their_law(rng, name, arguments, law):
    assert_follows(getattr(rng, name)(*arguments, COUNT, dtype=fs.float64), law)


def test_tiny_shapes_do_not_underflow_on_the_way(rng):
    keys = from_array(np.arange(COUNT), fs.uint64)
    logs = to_array(variates.log_gamma(keys, from_array(np.array(1e-3), float64)))
    assert_follows(logs, stats.loggamma(1e-3))
    assert abs(float(rng.beta(1e-3, 3e-3, COUNT).mean()) - 0.25) < 0.02
    shares = rng.dirichlet([1e-5, 1e-5, 2e-5], COUNT).numpy()
    assert np.allclose(shares.sum(1), 1) and np.allclose(shares.mean(0), [0.25, 0.25, 0.5], 0, 0.02)


@pytest.mark.parametrize("mode", [12, 10**9, 2**52])
def test_the_rejection_test_of_counts_keeps_its_digits(mode):
    counts = [max(mode + int(z * mode**0.5), 0) for z in (-5, -1, 0, 1, 5)]
    found = variates._log_factorial_ratio(
        *[from_array(np.array(x), float64) for x in (counts, mode)]
    )
    with mpmath.workdps(40):
        slope, top = mpmath.log(mode + variates._SHIFT), mpmath.loggamma(mode + 1)
        exact = [float(mpmath.loggamma(k + 1) - top - (k - mode) * slope) for k in counts]
    assert np.allclose(to_array(found), exact, 0, 1e-13 * mode**0.5)


def test_ends_of_the_ranges(rng):
    assert rng.gamma(0, 1, 2).tolist() == rng.poisson(0, 2).tolist() == [0, 0]
    assert rng.binomial([0, 7, 7], [0.5, 0, 1]).tolist() == [0, 0, 7]
    assert rng.geometric(1).item() == 1 and rng.negative_binomial(3, 1).item() == 0
    assert rng.poisson(3.0, (0, 2)).shape == rng.gamma(fs.ones(0, 2)).shape == (0, 2)
    assert rng.multinomial(5, [1.0]).tolist() == [5] and rng.choice(0, 0).shape == (0,)


def test_parameters_broadcast_and_mix_methods(rng):
    n, p = np.array([[5], [3000]]), np.array([0.002, 0.5, 0.999])
    counts = rng.binomial(n, p, (2000, 2, 3))
    assert counts.dtype == fs.int64
    assert_follows(counts, stats.binom(n, p))
    assert_follows(rng.gamma(n, p, (2000, 2, 3)), stats.gamma(n, 0, p))
    assert rng.gamma(2.0).dtype == fs.float32 and rng.gamma(p).dtype == fs.float64
    assert rng.beta(fs.ones(2, dtype=fs.float16), 2).dtype == fs.float16


def test_vectors(rng):
    alpha, chances = np.array([0.3, 2, 5]), np.array([0.1, 0, 0.25, 0.6, 0.05])
    for share, a in zip(rng.dirichlet(alpha, COUNT).T, alpha):
        assert_follows(share, stats.beta(a, alpha.sum() - a))
    for n in (7, 10**9):
        counts = rng.multinomial(n, chances, 2000).numpy()
        assert (counts.sum(1) == n).all() and not counts[:, 1].any()
        for some in ([0], [2], [4], [0, 3]):
            assert_follows(counts[:, some].sum(1), stats.binom(n, chances[some].sum()))
    assert rng.multinomial([[3], [9]], [[1, 0], [0, 1]]).tolist() == [
        [[3, 0], [0, 3]],
        [[9, 0], [0, 9]],
    ]


@pytest.mark.parametrize(("method", "rank"), [("cholesky", 3), ("eigh", 3), ("eigh", 2)])
def test_multivariate_normal(rng, method, rank):
    root, mean = np.random.default_rng(0).standard_normal((3, rank)), np.array([1.0, -2, 3])
    draws = rng.multivariate_normal(mean, root @ root.T, COUNT, method=method).numpy()
    for w in np.random.default_rng(1).standard_normal((3, 3)):
        assert_follows(draws @ w, stats.norm(mean @ w, np.linalg.norm(w @ root)))


def test_choice(rng):
    p = np.array([0, 0.5, 0.3, 0, 0.2, 0])
    assert_follows(rng.choice(6, COUNT, p=p), stats.rv_discrete(values=(range(6), p)))
    assert_follows(rng.choice(6, (100, 100)), stats.randint(0, 6))
    assert sorted(rng.choice([3, 1, 2], 3, replace=False).tolist()) == [1, 2, 3]
    assert rng.choice(fs.ones(2, 5, 3), (4, 1), axis=1).shape == (2, 4, 1, 3)
    pairs = fs.vmap(lambda _: rng.choice(6, 2, False, p))(fs.zeros(COUNT)).numpy()
    kinds = list(itertools.permutations([1, 2, 4], 2))
    seen = [(pairs == pair).all(1).sum() for pair in kinds]
    expected = [COUNT * p[i] * p[j] / (1 - p[i]) for i, j in kinds]
    assert stats.chisquare(seen, expected).pvalue > LEVEL


def slope_of_log_quantile(a, y):
    """-(∂P/∂a) / (∂P/∂y), by differences in arbitrary precision."""
    with mpmath.workdps(40):
        a, x = mpmath.mpf(a), mpmath.exp(y)
        ends, sign = ((0, x), -1) if x < a else ((x, mpmath.inf), 1)
        change = mpmath.diff(lambda a: mpmath.gammainc(a, *ends, regularized=True), a)
        return float(sign * change / mpmath.exp(a * y - x - mpmath.loggamma(a)))


@pytest.mark.parametrize("a", [1e-3, 0.3, 1, 3.9, 4, 30, 1e4])
def test_the_gradient_of_a_gamma_draw_keeps_its_quantile(a):
    logs = stats.loggamma.ppf([1e-14, 1e-3, 0.3, 0.5, 0.9, 0.9999, 1 - 1e-14], a)
    found = to_array(implicit._slope(from_array(np.array(a), float64), from_array(logs, float64)))
    assert np.allclose(found, [slope_of_log_quantile(a, y) for y in logs], 1e-9, 0)


def test_two_derivatives_of_a_gamma_draw(backend):
    a = np.array([0.1, 2.0, 50.0, 1e5])

    def draw(a):
        return fs.random.Generator(1).standard_gamma(a)

    first = fs.grad(lambda a: draw(a).sum())
    quantiles, step = stats.gamma.cdf(draw(a).numpy(), a), 1e-4 * a
    low, middle, high = (stats.gamma.ppf(quantiles, a + k * step) for k in (-1, 0, 1))
    assert np.allclose(first(a), (high - low) / (2 * step), 1e-5, 0)
    if backend == "reference":
        second = fs.grad(lambda a: first(a).sum())(a)
        assert np.allclose(second, (high - 2 * middle + low) / step**2, 1e-3, 1e-10)


@pytest.mark.parametrize(
    ("statistic", "at", "slope"),
    [
        (lambda rng, a: rng.beta(a, 3, COUNT), 2.0, 3 / 25),
        (lambda rng, a: rng.dirichlet(a * fs.asarray([1, 0]) + 1, COUNT)[:, 1], 2.0, -1 / 16),
        (lambda rng, df: rng.standard_t(df, COUNT) ** 2, 12.0, -2 / 100),
        (lambda rng, df: rng.chisquare(df, COUNT), 3.0, 1),
        (lambda rng, a: rng.gamma(a, 2, COUNT), 1e12, 2),
    ],
)
def test_gradients_of_expectations(rng, statistic, at, slope):
    assert float(fs.grad(lambda x: statistic(rng, x).mean())(at)) == pytest.approx(slope, 0.1)


def several(rng, x):
    weights = fs.stack([x, x + 1, 2 * x], -1)
    return (
        rng.gamma(x),
        rng.poisson(x),
        rng.multinomial(100, weights / weights.sum(-1, keepdims=True))[..., 0],
    )


def test_the_back_ends_and_jit_draw_the_same_numbers(monkeypatch):
    def draws(rng, x):
        return rng.gamma(x), rng.binomial(100, x / 50)

    x = fs.linspace(0.1, 40, 7)
    expected = draws(fs.random.Generator(3), x)
    monkeypatch.setattr(settings, "backend", "cpu")
    jitted = fs.jit(draws)
    for _ in range(2):
        assert all(map(fs.allclose, jitted(fs.random.Generator(3), x), expected))
    assert jitted.replay_info().plain_runs == 0


def test_each_example_and_step_has_its_own_draws(rng):
    x = fs.linspace(0.5, 40, 60, dtype=fs.float64)
    each = fs.vmap(lambda x: several(rng, x))
    steps = fs.scan(lambda _, x: (None, each(x)), None, fs.stack([x] * 10))[1]
    x = x.numpy()
    for found, law in zip(
        steps, [stats.gamma(x), stats.poisson(x), stats.binom(100, x / (4 * x + 1))]
    ):
        assert_follows(found, law)
        assert len(np.unique(found.numpy(), axis=0)) == 10
    slopes = fs.vmap(fs.grad(lambda a: rng.gamma(a)))(fs.full(1000, 3.0))
    assert float(slopes.mean()) == pytest.approx(1, 0.05)


MISTAKES = [
    (lambda x: fs.random.gamma(x), -1.0, r"gamma\] shape must be finite and not negative"),
    (lambda x: fs.random.beta(1, x), np.nan, r"beta\] b must be"),
    (lambda x: fs.random.poisson(x), np.inf, r"poisson\] lam must be"),
    (lambda x: fs.random.binomial(x, 0.5), 2.5, "whole number"),
    (lambda x: fs.random.geometric(x), 0.0, "above 0"),
    (lambda x: fs.random.negative_binomial(9, x), 1e-30, "a count would be over"),
    (lambda x: fs.random.dirichlet(x), 1.0, "must be a vector"),
    (lambda x: fs.random.multinomial(3, x), [0.5, 0.2], "sum to 1"),
    (lambda x: fs.random.choice(3, 2, False, x), [1.0, 0, 0], "too few positive"),
    (lambda x: fs.random.choice(x, 3, False), [1, 2], "cannot take 3 of 2"),
    (lambda x: fs.random.exponential(x, 3), [1.0, 2], "cannot be broadcast"),
    (lambda x: fs.random.multivariate_normal([0, 0], x), [[1, 0.5], [0, 1]], "symmetric"),
    (
        lambda x: fs.random.multivariate_normal([0, 0], x, method="eigh"),
        [[1.0, 2], [2, 1]],
        "semidefinite",
    ),
]


@pytest.mark.parametrize(("draw", "value", "message"), MISTAKES)
def test_mistakes(draw, value, message):
    x = fs.asarray(value)
    for call in (
        lambda: draw(value),
        lambda: draw(x),
        lambda: fs.jit(draw)(x),
        lambda: fs.vmap(draw)(x[None]),
        lambda: fs.scan(lambda _, x: (None, draw(x)), None, x[None]),
    ):
        with pytest.raises(ValueError, match=message):
            call()
