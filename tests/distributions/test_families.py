"""Each family beside `scipy.stats`. The seeds are fixed, so nothing is flaky."""

import contextlib
import math
import pickle

import numpy as np
import pytest
from scipy import integrate, special, stats

import fusile as fs
from fusile import distributions as D

COUNT = 4000
LEVEL = 1e-4


def doubles(*values):
    return [None if x is None else fs.tensor(x, dtype=fs.float64) for x in values]


def logit(p):
    return math.log(p / (1 - p))


class Kumaraswamy(stats.rv_continuous):
    def _cdf(self, x, a, b):
        return 1 - (1 - x**a) ** b

    def _pdf(self, x, a, b):
        return a * b * x ** (a - 1) * (1 - x**a) ** (b - 1)

    def _ppf(self, u, a, b):
        return (1 - (1 - u) ** (1 / b)) ** (1 / a)


FAMILIES = [
    (D.Normal, [1, 2], stats.norm),
    (D.Laplace, [1, 2], stats.laplace),
    (D.Cauchy, [1, 2], stats.cauchy),
    (D.Gumbel, [1, 2], stats.gumbel_r),
    (D.StudentT, [3.5, 1, 2], stats.t),
    (D.Exponential, [2], lambda rate: stats.expon(0, 1 / rate)),
    (D.HalfNormal, [2], lambda s: stats.halfnorm(0, s)),
    (D.HalfCauchy, [2], lambda s: stats.halfcauchy(0, s)),
    (D.LogNormal, [1, 0.5], lambda m, s: stats.lognorm(s, 0, np.exp(m))),
    (D.Gamma, [2.5, 3], lambda a, b: stats.gamma(a, 0, 1 / b)),
    (D.Chi2, [3], stats.chi2),
    (D.InverseGamma, [4.5, 3], lambda a, b: stats.invgamma(a, 0, b)),
    (D.FisherSnedecor, [5, 9], stats.f),
    (D.Weibull, [2, 1.5], lambda s, k: stats.weibull_min(k, 0, s)),
    (D.Pareto, [2, 3.5], lambda s, a: stats.pareto(a, 0, s)),
    (D.Uniform, [-1, 2], lambda a, b: stats.uniform(a, b - a)),
    (D.Beta, [2, 3.5], stats.beta),
    (D.Kumaraswamy, [2, 3.5], Kumaraswamy(a=0, b=1)),
    (D.Poisson, [14.5], stats.poisson),
    (D.Bernoulli, [0.3], stats.bernoulli),
    (D.Bernoulli, [None, logit(0.7)], lambda _, z: stats.bernoulli(special.expit(z))),
    (D.Geometric, [0.3], lambda p: stats.geom(p, -1)),
    (D.Binomial, [50, 0.3], stats.binom),
    (D.Binomial, [9, None, 1.0], lambda n, _, z: stats.binom(n, special.expit(z))),
    (D.NegativeBinomial, [3.5, 0.6], lambda n, p: stats.nbinom(n, 1 - p)),
]
each_family = pytest.mark.parametrize(
    ("kind", "values", "scipys"), FAMILIES, ids=[x[0].__name__ for x in FAMILIES]
)


def log_density(law, x):
    return law.logpmf(x) if hasattr(law.dist, "pmf") else law.logpdf(x)


def assert_follows(sample, law):
    """Kolmogorov and Smirnov's test. A count is first spread over its step of the cdf."""
    quantiles = law.cdf(sample := np.asarray(sample))
    if hasattr(law.dist, "pmf"):
        quantiles -= np.random.default_rng(0).random(sample.shape) * law.pmf(sample)
    assert stats.kstest(quantiles, "uniform").pvalue > LEVEL


@each_family
def test_formulas(kind, values, scipys):
    ours, law = kind(*doubles(*values)), scipys(*values)
    chances = np.array([1e-3, 0.1, 0.5, 0.8, 0.999])
    x = law.ppf(chances)
    assert np.allclose(ours.log_prob(x), log_density(law, x), 1e-11, 1e-12)
    assert np.allclose(ours.cdf(x), law.cdf(x), 1e-9, 0)
    assert ours.cdf(np.array([-np.inf, np.inf])).tolist() == [0, 1]
    if ours._formulas.icdf:
        assert np.allclose(ours.icdf(chances), x, 1e-10, 1e-12)
    if np.isfinite(law.var()):
        assert np.allclose([float(ours.mean), float(ours.stddev)], [law.mean(), law.std()])
    if kind not in (D.Poisson, D.NegativeBinomial, D.FisherSnedecor):
        assert np.allclose(ours.entropy(), law.entropy())
    if kind is not D.Uniform:
        near = float(ours.mode) + np.array([-1, 0, 1]) * (1 if ours.support.is_discrete else 1e-4)
        assert log_density(law, near).argmax() == 1


@each_family
def test_draws(kind, values, scipys):
    draws = kind(*values).sample((COUNT,))
    assert (draws.shape, draws.dtype) == ((COUNT,), fs.float32)
    assert_follows(draws, scipys(*values))


@each_family
def test_gradients(kind, values, scipys):
    law = scipys(*values)
    x = law.ppf([0.2, 0.7])

    def at(last):
        return kind(*doubles(*values[:-1]), last)

    last = doubles(values[-1])[0]
    assert fs.gradcheck(lambda last: at(last).log_prob(x), last)
    if at(last).has_rsample:  # a draw moves as its quantile does
        draws, slopes = fs.jvp(lambda last: at(last).rsample((3,)), (last,), (fs.ones_like(last),))
        low, high = (
            scipys(*values[:-1], values[-1] + h).ppf(law.cdf(draws)) for h in (-1e-6, 1e-6)
        )
        if kind not in (D.Beta, D.FisherSnedecor):  # which are made of two draws
            assert np.allclose(slopes, (high - low) / 2e-6, 1e-5, 1e-7)


@each_family
def test_divergence_within_a_family(kind, values, scipys):
    others = [x if x is None or (kind is D.Binomial and x > 5) else x * 1.25 for x in values]
    values, others = (others, values) if kind is D.Pareto else (values, others)
    p, q = kind(*doubles(*values)), kind(*doubles(*others))
    if p._formulas.kl:
        assert np.allclose(D.kl_divergence(p, q), by_integral(scipys(*values), scipys(*others)))
    else:
        with pytest.raises(NotImplementedError, match="register_kl"):
            D.kl_divergence(p, q)


def by_integral(p, q):
    if hasattr(p.dist, "pmf"):
        return special.rel_entr(p.pmf(np.arange(200)), q.pmf(np.arange(200))).sum()
    return integrate.tanhsinh(
        lambda u: p.logpdf(x := p.ppf(u)) - q.logpdf(x), 1e-12, 1 - 1e-12, rtol=1e-7
    ).integral


@pytest.mark.parametrize(
    ("p", "q", "laws"),
    [
        (D.Gumbel(1, 2), D.Normal(0, 3), (stats.gumbel_r(1, 2), stats.norm(0, 3))),
        (D.Gamma(2, 1), D.Exponential(0.25), (stats.gamma(2), stats.expon(0, 4))),
        (D.Exponential(0.25), D.Chi2(3), (stats.expon(0, 4), stats.chi2(3))),
        (D.Beta(2, 3), D.Uniform(-1, 1), (stats.beta(2, 3), stats.uniform(-1, 2))),
        (D.Normal(1, 2), D.Laplace(0, 3), (stats.norm(1, 2), stats.laplace(0, 3))),
    ],
)
def test_divergence_between_families(p, q, laws):
    assert np.allclose(D.kl_divergence(p, q), by_integral(*laws), 1e-4)


def test_infinite_divergences():
    for p, q in [
        (D.Normal(0, 1), D.Exponential(1)),
        (D.Cauchy(0, 1), D.Normal(0, 1)),
        (D.Uniform(0, 2), D.Uniform(0, 1)),
        (D.Bernoulli(0.5), D.Bernoulli(0.0)),
        (D.Bernoulli(logits=-200.0), D.Bernoulli(0.0)),
        (D.Binomial(3, 0.5), D.Binomial(2, 0.5)),
        (D.Categorical([0.5, 0.5, 0]), D.Categorical([1.0, 0, 0])),
    ]:
        assert D.kl_divergence(p, q) == math.inf


@pytest.mark.parametrize(
    ("ours", "law"),
    [
        (D.Poisson(1e7), stats.poisson(1e7)),
        (D.Binomial(10**7, 0.25), stats.binom(10**7, 0.25)),
        (D.NegativeBinomial(1e6, 0.5), stats.nbinom(1e6, 0.5)),
        (D.Gamma(1e6, 1), stats.gamma(1e6)),
        (D.Gamma(0.0625, 1), stats.gamma(0.0625)),
        (D.Beta(1e6, 2e6), stats.beta(1e6, 2e6)),
        (D.StudentT(1e7), stats.t(1e7)),
    ],
)
def test_float32_densities_keep_their_digits(ours, law):
    x = law.ppf([0.01, 0.5, 0.99]).astype(np.float32)
    assert (found := ours.log_prob(x)).dtype == fs.float32
    assert np.allclose(found, log_density(law, x.astype(float)), 1e-6, 0)


def test_draws_at_the_ends_have_finite_densities():
    for ours in (
        D.Gamma(1e-3, 1),
        D.Beta(1e-3, 1e-3),
        D.Dirichlet([1e-3] * 3),
        D.RelaxedBernoulli(0.01, 0.5),
        D.RelaxedOneHotCategorical(0.01, [0.5, 0.5]),
        D.FisherSnedecor(1e-4, 1e-4),
    ):
        assert fs.all(fs.isfinite(ours.log_prob(ours.sample((200,)))))


def test_certain_outcomes():
    p = fs.tensor([0.0, 1.0], requires_grad=True)
    for ours in D.Bernoulli(p), D.Binomial(1, p):
        assert ours.log_prob([1, 0]).tolist() == [-math.inf] * 2 and not ours.entropy().any()
        assert ours.log_prob([0, 1]).tolist() == [0, 0] and ours.sample().tolist() == [0, 1]
        assert fs.autograd.grad(ours.log_prob([0, 1]).sum(), p)[0].tolist() == [-1, 1]
    assert fs.autograd.grad(D.Categorical(p).log_prob(1), p)[0].tolist() == [-1, 0]
    assert D.Bernoulli(logits=[-200.0, 200]).log_prob([1, 0]).tolist() == [-200, -200]
    assert D.Poisson(0).log_prob(0) == D.Geometric(1).log_prob(0) == D.Geometric(1).sample() == 0
    assert D.Categorical(logits=[0, -math.inf]).entropy() == 0


@pytest.mark.parametrize("wrap", [lambda f: f, fs.jit, fs.vmap])
@pytest.mark.parametrize("kind", [D.Bernoulli, lambda p: D.Binomial(1, p)])
def test_a_sigmoid_serves_as_well_as_its_logits(wrap, kind):
    z = fs.asarray([-200.0, 30, 200])
    found = wrap(fs.value_and_grad(lambda z: kind(fs.sigmoid(z)).log_prob(z < 0).sum()))(z)
    assert np.allclose(found[0].sum(), -430) and np.allclose(found[1], [1, -1, -1])


def test_numbers_and_sizes_that_change_need_no_new_trace():
    @fs.jit
    def score(x, n, scale):
        counts = D.Multinomial(n, logits=x).sample()
        return D.Normal(0, scale).log_prob(x) + D.Binomial(n, 1 / scale).log_prob(counts)

    assert all(fs.isfinite(score(fs.ones(n, 3), n, n / 2)).all() for n in range(9, 14))
    assert score.replay_info()[:3] == (5, 0, 2)


def test_classes():
    logits = np.array([[0.0, 1, -np.inf, 2], [3, 0, 0, -1]])
    p = special.softmax(logits, -1)
    for ours in D.Categorical(3 * p), D.Categorical(logits=logits):
        assert np.allclose(ours.probs, p) and np.allclose(fs.exp(ours.logits), p)
        assert np.allclose(fs.exp(ours.log_prob(ours.enumerate_support())), p.T)
        assert np.allclose(ours.entropy(), stats.entropy(p, axis=1))
        assert np.allclose(
            D.kl_divergence(ours, D.Categorical(p[1])), stats.entropy(p, p[1], axis=1)
        )
        assert ours.mode.tolist() == [3, 0] and ours.sample((5,)).dtype == fs.int64
    hot = D.OneHotCategorical(p)
    assert np.allclose(fs.exp(hot.log_prob(hot.enumerate_support(False))), p.T)
    relaxed = D.RelaxedOneHotCategorical(0.5, p).sample((COUNT,)).argmax(-1)
    for draws in ours.sample((COUNT,)), hot.sample((COUNT,)).argmax(-1), relaxed:
        assert stats.chisquare(np.bincount(draws.numpy()[:, 1]), COUNT * p[1]).pvalue > LEVEL
    z = fs.tensor(logits[1], requires_grad=True)
    D.OneHotCategoricalStraightThrough(logits=z).rsample()[0].backward()
    assert np.allclose(z.grad, p[1, 0] * (np.eye(4)[0] - p[1]))


def test_relaxed_draws_are_sigmoids_of_logistic_ones():
    law, x = stats.logistic(logit(0.3) / 2, 1 / 2), np.array([0.1, 0.6])
    expected = law.logpdf(special.logit(x)) - np.log(x * (1 - x))
    one, two = D.RelaxedBernoulli(2, 0.3), D.RelaxedOneHotCategorical(2, np.array([0.3, 0.7]))
    assert np.allclose(one.log_prob(x), expected)
    assert np.allclose(two.log_prob(np.stack([x, 1 - x], -1)), expected)
    for draws in one.rsample((COUNT,)), two.rsample((COUNT,))[:, 0]:
        assert_follows(special.logit(draws.numpy()), law)


def test_dirichlet_and_multinomial():
    alpha, p = np.array([0.5, 2, 4]), np.array([0.2, 0.5, 0.3])
    ours, law = D.Dirichlet(alpha), stats.dirichlet(alpha)
    assert np.allclose(ours.log_prob(p), law.logpdf(p)) and np.allclose(
        ours.entropy(), law.entropy()
    )
    assert np.allclose(ours.mean, law.mean()) and np.allclose(ours.variance, law.var())
    assert_follows(ours.sample((COUNT,))[:, 0], stats.beta(0.5, 6))
    divergence = D.kl_divergence(D.Dirichlet(alpha[1:]), D.Dirichlet([3, 1.5]))
    assert np.allclose(divergence, by_integral(stats.beta(2, 4), stats.beta(3, 1.5)))
    ours, law = D.Multinomial(9, p), stats.multinomial(9, p)
    assert np.allclose(ours.log_prob([4, 0, 5]), law.logpmf([4, 0, 5]))
    assert np.allclose(ours.entropy(), law.entropy()) and np.allclose(ours.mean, law.mean())
    assert np.allclose(ours.variance, np.diag(law.cov()))
    assert_follows(ours.sample((COUNT,))[:, 2], stats.binom(9, 0.3))


@pytest.mark.parametrize("given", ["covariance_matrix", "precision_matrix", "scale_tril"])
def test_multivariate_normal(given):
    rng = np.random.default_rng(0)
    mean, x, cov = (
        rng.normal(size=3),
        rng.normal(size=(5, 1, 3)),
        stats.wishart(5, np.eye(3)).rvs(2, rng),
    )
    forms = {
        "covariance_matrix": cov,
        "precision_matrix": np.linalg.inv(cov),
        "scale_tril": np.linalg.cholesky(cov),
    }
    ours, law = (
        D.MultivariateNormal(mean, **{given: forms[given]}),
        stats.multivariate_normal(mean, cov[1]),
    )
    assert all(np.allclose(getattr(ours, name), matrix) for name, matrix in forms.items())
    assert np.allclose(ours.log_prob(x)[:, 1], law.logpdf(x))
    assert np.allclose(ours.entropy()[1], law.entropy())
    assert np.allclose(ours.variance[1], np.diag(cov[1]))
    w = x[0, 0]
    assert_follows(ours.sample((COUNT,))[:, 1] @ w, stats.norm(mean @ w, np.sqrt(w @ cov[1] @ w)))
    other = stats.multivariate_normal(w, cov[0])
    expected = -law.entropy() - other.logpdf(mean) + np.trace(np.linalg.solve(*cov)) / 2
    assert np.allclose(D.kl_divergence(ours, D.MultivariateNormal(w, cov[0]))[1], expected)


def test_shapes_and_dtypes():
    ours = D.Gamma(fs.ones(2, 1, dtype=fs.float16), fs.ones(3, dtype=fs.float16))
    assert (
        ours.batch_shape == ours.rate.shape == ours.mean.shape == (2, 3) and ours.event_shape == ()
    )
    assert ours.sample((4,)).shape == (4, 2, 3) and ours.log_prob(1).dtype == fs.float16
    wider = D.Normal(0, 1).expand((5,))
    assert wider.entropy().shape == wider.log_prob(0).shape == wider.loc.shape == (5,)
    assert len(set(wider.sample().tolist())) == 5
    assert float(D.Normal(0.1, 1).cdf(np.array(0.1))) == 0.5  # the number was not rounded
    assert pickle.loads(pickle.dumps(ours)).mean.tolist() == ours.mean.tolist()


def test_it_follows_a_parameter_that_is_trained():
    loc = fs.zeros(2, requires_grad=True)
    ours = D.Normal(loc, 1)
    for _ in range(2):
        (-ours.log_prob(4).sum()).backward()
        with fs.no_grad():
            loc -= loc.grad / 2
        loc.grad = None
    assert ours.mean.tolist() == [3, 3] and not ours.sample().requires_grad


def everything(kind, *values):
    ours = kind(*values).expand((3,))
    x = ours.sample((2,))
    found = [x, ours.log_prob(x)]
    for name in ("mean", "variance", "mode"):
        with contextlib.suppress(NotImplementedError):
            found.append(getattr(ours, name))
    return found + ([D.kl_divergence(ours, ours)] if ours._formulas.kl else [])


OTHERS = [
    (D.Categorical, [[0.2, 0.8]]),
    (D.OneHotCategorical, [None, [0.2, 0.8]]),
    (D.Dirichlet, [[0.2, 0.8]]),
    (lambda p: D.Multinomial(5, p), [[0.2, 0.8]]),
    (D.RelaxedOneHotCategorical, [2, [0.2, 0.8]]),
    (D.MultivariateNormal, [[0, 1], [[2, 1], [1, 2]]]),
]


@pytest.mark.parametrize(("kind", "values"), [x[:2] for x in FAMILIES] + OTHERS)
def test_transforms_change_nothing(kind, values):
    tensors = doubles(*values)
    jitted = fs.jit(everything)

    def stacked(transform):
        found = transform(
            lambda row: everything(kind, *row), [x if x is None else x[None] for x in tensors]
        )
        return [x[0] for x in found]

    results = []
    for run in (
        lambda: everything(kind, *tensors),
        lambda: jitted(kind, *tensors),
        lambda: stacked(lambda f, rows: fs.vmap(f)(rows)),
        lambda: stacked(lambda f, rows: fs.scan(lambda _, row: (None, f(row)), None, rows)[1]),
    ):
        fs.random.seed(0)
        results.append(run())
    assert jitted.replay_info().why_plain is None
    for first, *others in zip(*results):
        assert all(np.allclose(first, x, equal_nan=True) for x in others)


def test_a_compiled_model(backend):
    def log_joint(mu, tau, theta, y):
        prior = D.Normal(0, 5).log_prob(mu) + D.HalfCauchy(5).log_prob(tau)
        return prior + fs.sum(
            D.Normal(mu, tau).log_prob(theta) + D.Poisson(fs.exp(theta)).log_prob(y)
        )

    step, theta, y = (
        fs.jit(fs.value_and_grad(log_joint)),
        np.array([0.5, 1, 2]),
        np.array([1, 4, 6]),
    )
    for mu in (0.5, 1.5):
        value, slope = step(*doubles(mu, 2, theta), y)
        expected = stats.norm(mu, 2).logpdf(theta) + stats.poisson(np.exp(theta)).logpmf(y)
        assert np.allclose(
            value, stats.norm(0, 5).logpdf(mu) + stats.halfcauchy(0, 5).logpdf(2) + expected.sum()
        )
        assert np.allclose(slope, (theta - mu).sum() / 4 - mu / 25)
    assert step.replay_info()[:3] == (2, 0, 1)
    with pytest.raises(ValueError, match=r"must be (0 or more|positive)"):
        step(*doubles(0, -1, theta), y)


MISTAKES = [
    (lambda x: D.Normal(0, x).entropy(), -1.0, r"Normal\] scale must be positive"),
    (lambda x: D.Normal(0, 1).log_prob(x), math.nan, "the value must be a number"),
    (lambda x: D.Uniform(1, x).mean, 0.5, "high must be above low"),
    (lambda x: D.Beta(1, 1).log_prob(x), 1.5, "from 0 to 1"),
    (lambda x: D.Binomial(3, 0.5).log_prob(x), 4, "a whole number within its bounds"),
    (lambda x: D.Poisson(1).log_prob(x), 0.5, "a whole number"),
    (lambda x: D.Categorical(x).entropy(), [1.0, -1.0], "none negative"),
    (lambda x: D.Categorical(logits=x).entropy(), [-math.inf] * 2, "not be all -inf"),
    (lambda x: D.Categorical([1, 1]).log_prob(x), 2, "within its bounds"),
    (lambda x: D.Dirichlet([1, 1]).log_prob(x), [0.5, 0.6], "sum to 1"),
    (lambda x: D.Dirichlet([1, 1]).log_prob(x), [1.0], r"ends in \(2,\)"),
    (lambda x: D.Dirichlet(x), 1.0, "must be a vector"),
    (lambda x: D.MultivariateNormal([0, 0], x).entropy(), [[1, 0.5], [0, 1]], "symmetric"),
    (lambda x: D.MultivariateNormal([0, 0], x).entropy(), [[1.0, 2], [2, 1]], "positive definite"),
    (lambda x: D.Bernoulli(x, x), 0.5, "exactly one of probs, logits"),
    (lambda x: D.Normal(x, 1).expand((3,)), [0.0, 1.0], "broadcast"),
]


@pytest.mark.parametrize(("action", "value", "message"), MISTAKES)
def test_mistakes(action, value, message):
    x = fs.asarray(value)
    for call in (
        lambda: action(value),
        lambda: action(x),
        lambda: fs.jit(action)(x),
        lambda: fs.vmap(action)(x[None]),
        lambda: fs.scan(lambda _, x: (None, action(x)), None, x[None]),
    ):
        with pytest.raises(ValueError, match=message):
            call()


def test_without_validation(monkeypatch):
    assert D.Gamma(2, 1, validate_args=False).log_prob(-1) == -math.inf
    monkeypatch.setattr(D.Distribution, "_validate_args", True)
    D.Distribution.set_default_validate_args(False)
    assert D.Uniform(0, 1).log_prob([-1, 0.5, 2]).tolist() == [-math.inf, 0, -math.inf]
    assert fs.isnan(D.Normal(0, -1).log_prob(0))
    for given in ("covariance_matrix", "precision_matrix"):
        pair = D.MultivariateNormal([0, 0], **{given: [[[1, 2], [2, 1]], [[2, 1], [1, 2]]]})
        assert fs.isnan(pair.log_prob([1, 1])).tolist() == [True, False]
    assert np.allclose(D.Bernoulli(0.2).log_prob(0.5), math.log(0.4))  # a soft label
    with pytest.raises(IndexError):
        D.Categorical([1, 1]).log_prob(-1)
