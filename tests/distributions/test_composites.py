"""Transforms, constraints, and distributions that are made of others."""

import numpy as np
import pytest
from scipy import special, stats

import fusile as fs
from fusile import distributions as D
from fusile.distributions import constraints

X = np.array([0.3, 1.2, 2.0])

BIJECTIONS = [
    D.ExpTransform(),
    D.SigmoidTransform(),
    D.TanhTransform(),
    D.SoftplusTransform(),
    D.PowerTransform(-1.5),
    D.AffineTransform(1, np.array([2.0, -3, 0.5])),
    D.AffineTransform(1, -2, event_dim=1),
    D.ExpTransform().inv,
    D.StickBreakingTransform(),
    D.ReshapeTransform((3,), (1, 3)),
    D.CumulativeDistributionTransform(D.Normal(0, 2)),
    D.IndependentTransform(D.TanhTransform(), 1),
    D.ComposeTransform([D.ExpTransform(), D.StickBreakingTransform()]),
    D.ComposeTransform([]),
]


@pytest.mark.parametrize("transform", BIJECTIONS, ids=repr)
def test_bijections(transform):
    x = fs.asarray(X)
    y = transform(x)
    assert y.shape == transform.forward_shape(x.shape) and x.shape == transform.inverse_shape(
        y.shape
    )
    assert np.allclose(transform.inv(y), X) and fs.all(transform.codomain.check(y))
    slopes = [
        (transform(X + h) - transform(X - h)).numpy().ravel()[:3] / 2e-6 for h in 1e-6 * np.eye(3)
    ]
    found = transform.log_abs_det_jacobian(x, y)
    assert found.ndim == 1 - transform.domain.event_dim
    assert np.allclose(found.sum(), np.linalg.slogdet(slopes)[1])
    assert np.allclose(transform.inv.log_abs_det_jacobian(y, x), -found)


@pytest.mark.parametrize(
    "constraint",
    [
        constraints.real,
        constraints.positive,
        constraints.unit_interval,
        constraints.interval(X, 3),
        constraints.greater_than(4),
        constraints.less_than(-4),
        constraints.independent(constraints.positive, 2),
        constraints.simplex,
        constraints.lower_cholesky,
        constraints.positive_definite,
    ],
)
def test_transforms_lead_into_their_sets(constraint):
    x = fs.random.randn(20, 3, 3, dtype=fs.float64)
    assert constraint is constraints.real or not fs.all(constraint.check(x))
    for lookup in [D.transform_to, D.biject_to][: 1 + (constraint.event_dim < 2)]:
        y = (transform := lookup(constraint))(x)
        assert fs.all(constraint.check(y)) and np.allclose(transform(transform.inv(y)), y)


def test_a_transformed_distribution():
    parts = [D.ExpTransform(), D.AffineTransform(0, np.array([[1.0], [-1.0]]))]
    ours, law = D.TransformedDistribution(D.Normal(0, 0.5), parts), stats.lognorm(0.5)
    assert ours.batch_shape == (2, 1) and ours.expand((2, 4)).sample((5,)).shape == (5, 2, 4)
    assert np.allclose(ours.log_prob(np.stack([X, -X])), law.logpdf(X))
    assert np.allclose(ours.cdf(np.stack([X, -X])), [law.cdf(X), law.sf(X)])
    assert np.allclose(ours.icdf(law.cdf(X))[0], X)
    draws = ours.rsample((2000,)).numpy()
    assert stats.kstest(abs(draws).ravel(), law.cdf).pvalue > 1e-4
    other = D.TransformedDistribution(D.Normal(1, 0.5), parts)
    assert D.kl_divergence(ours, other).tolist() == [[2], [2]]
    with pytest.raises(NotImplementedError):
        D.kl_divergence(ours, D.TransformedDistribution(D.Normal(1, 0.5), D.ExpTransform()))
    shares = D.TransformedDistribution(D.Normal(fs.zeros(4, 2), 1), D.StickBreakingTransform())
    assert (shares.batch_shape, shares.event_shape) == ((4,), (3,))
    with pytest.raises(ValueError, match="sum to 1"):
        shares.log_prob([0.5, 0.5, 0.5])


@pytest.mark.parametrize("wrap", [lambda f: f, fs.jit, fs.vmap])
def test_a_cache_scores_draws_that_tanh_has_rounded(wrap):
    def policy(mean):
        squashed = D.TransformedDistribution(D.Normal(mean, 1e-3), D.TanhTransform(cache_size=1))
        return squashed.log_prob(squashed.rsample())

    policy = wrap(policy)
    assert np.allclose(
        policy(fs.full(4, 30.0)), 60 - np.log(4) + stats.norm(0, 1e-3).logpdf(0), 0, 5
    )
    assert not hasattr(policy, "replay_info") or policy.replay_info().why_plain is None


def test_independent():
    ours = D.Independent(D.Normal(np.stack([X, -X]), 2), 1)
    law = stats.multivariate_normal(X, 4)
    assert (ours.batch_shape, ours.event_shape, ours.support.event_dim) == ((2,), (3,), 1)
    assert np.allclose(ours.log_prob(X**2)[0], law.logpdf(X**2))
    assert np.allclose(ours.entropy(), law.entropy())
    assert ours.expand((4, 2)).rsample((5,)).shape == (5, 4, 2, 3)
    assert np.allclose(D.kl_divergence(ours, D.Independent(D.Normal(X, 2), 1)), [0, X @ X / 2])


def test_mixture():
    weights, means = np.array([0.2, 0.5, 0.3]), np.array([-4.0, 0, 3])
    ours = D.MixtureSameFamily(D.Categorical(weights), D.Normal(means, X))
    law = stats.Mixture([stats.Normal(mu=m, sigma=s) for m, s in zip(means, X)], weights=weights)
    x = np.array([-200, -1, 2.5])
    assert np.allclose(ours.log_prob(x), law.logpdf(x)) and np.allclose(ours.cdf(x), law.cdf(x))
    assert np.allclose(ours.mean, law.mean()) and np.allclose(ours.variance, law.variance())
    assert stats.kstest(ours.expand((2,)).sample((2000,)).numpy().ravel(), law.cdf).pvalue > 1e-4


def test_a_mixture_of_vectors_under_jit():
    @fs.jit
    def drawn(logits, means):
        ours = D.MixtureSameFamily(
            D.Categorical(logits=logits), D.Independent(D.Normal(means, 1), 1)
        )
        return (x := ours.sample((4,))), ours.log_prob(x)

    logits, means = fs.random.randn(5, 3), fs.random.randn(3, 2)
    x, found = drawn(logits, means)
    each = stats.norm(means.numpy()).logpdf(x.numpy()[..., None, :]).sum(-1)
    assert np.allclose(found, special.logsumexp(each + special.log_softmax(logits.numpy(), -1), -1))
    assert found.shape == (4, 5) and drawn.replay_info().why_plain is None


class Rayleigh(D.Distribution):
    """Written as one would for PyTorch."""

    arg_constraints = {"scale": constraints.positive}  # noqa: RUF012
    support, has_rsample = constraints.positive, True

    def __init__(self, scale, validate_args=None):
        self.scale = fs.asarray(scale)
        super().__init__(self.scale.shape, validate_args=validate_args)

    def rsample(self, sample_shape=()):
        return self.scale * fs.sqrt(fs.random.exponential(2, self._extended_shape(sample_shape)))

    def log_prob(self, value):
        value = self._validate_sample(value)
        return fs.log(value / self.scale**2) - (value / self.scale) ** 2 / 2


def test_a_distribution_and_a_rule_of_ones_own():
    class Wider(Rayleigh):
        pass

    D.register_kl(Rayleigh, Rayleigh)(lambda p, q: "general")
    D.register_kl(Wider, Rayleigh)(lambda p, q: "special")
    assert D.kl_divergence(Rayleigh(1), Wider(1)) == "general"
    assert D.kl_divergence(Wider(1), Wider(1)) == "special"
    ours = D.Independent(Rayleigh(X), 1)
    x = ours.sample((2,))
    assert np.allclose(ours.log_prob(x), stats.rayleigh(0, X).logpdf(x).sum(-1))
    for mistake in lambda: Rayleigh(-1.0), lambda: ours.log_prob(-X):
        with pytest.raises(ValueError, match="must be positive"):
            mistake()
