"""What the table of ops cannot say about factorisations: identities, corners and whole models."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fusile as fs
from fusile import linalg

pytestmark = pytest.mark.usefixtures("backend")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def gradient(function, array):
    x = fs.asarray(array, requires_grad=True)
    function(x).backward()
    return np.asarray(x.grad)


def differences(function, array, step=1e-6):
    nudges = step * np.eye(array.size).reshape(-1, *array.shape)
    slopes = [(function(array + d) - function(array - d)) / (2 * step) for d in nudges]
    return np.reshape(slopes, array.shape)


@pytest.mark.parametrize("shape", [(2, 9, 6), (6, 9)])
def test_factors_multiply_back(rng, shape):
    a = rng.normal(size=shape)
    gram = a @ a.mT + np.eye(shape[-2])
    qr, svd, eigh = linalg.qr(a), linalg.svd(a, full_matrices=False), linalg.eigh(gram)
    lower, vectors = linalg.cholesky(gram), eigh.eigenvectors
    assert_allclose(qr.Q @ fs.triu(qr.R), a, atol=1e-13)
    assert_allclose(svd.U * svd.S[..., None, :] @ svd.Vh, a, atol=1e-13)
    assert_allclose(vectors * eigh.eigenvalues[..., None, :] @ vectors.mT, gram, atol=1e-13)
    assert_allclose(fs.tril(lower) @ lower.mT, gram, atol=1e-13)


@pytest.mark.parametrize("upper", [False, True])
def test_substitution_is_backward_stable_and_ignores_the_other_triangle(rng, upper):
    """A random triangle's condition grows exponentially, which pivoting or inverting would show."""
    a, b = rng.normal(size=(2, 150, 150)), rng.normal(size=(150, 3))
    inside = np.tri(150, dtype=bool).T if upper else np.tri(150, dtype=bool)
    x = np.asarray(linalg.solve_triangular(np.where(inside, a, np.nan), b, upper=upper))
    a = np.where(inside, a, 0)
    assert (abs(a @ x - b) <= 1e-14 * (abs(a) @ abs(x))).all()


@pytest.mark.parametrize("rank", [0, 2, 3])
def test_a_singular_matrix_has_a_determinant_and_its_gradient(rank):
    a = np.array([[1.0, 2, 0, 1], [0, 1, 3, 1], [2, 0, 1, -1], [0, 0, 0, 0]])
    a[rank:] = 0
    assert linalg.det(a).item() == 0
    assert [x.item() for x in linalg.slogdet(a)] == [0, -np.inf]
    assert_allclose(gradient(linalg.det, a), differences(np.linalg.det, a), atol=1e-8)


def test_repeated_values_do_not_trouble_gradients_that_need_no_vectors(rng):
    eye, weights = np.eye(3), rng.normal(size=(3, 3))
    for function, wanted in [
        (lambda a: (linalg.eigvalsh(a) ** 2).sum(), 2 * eye),
        (lambda a: (linalg.eigh(a).eigenvalues ** 2).sum(), 2 * eye),
        (lambda a: linalg.svd(a).S.sum(), eye),
        (lambda a: linalg.matrix_norm(a, ord="nuc"), eye),
        (lambda a: (linalg.pinv(a) * weights).sum(), -weights),
    ]:
        assert_allclose(gradient(function, eye), wanted, atol=1e-14)


def test_pinv_has_a_gradient_at_a_constant_low_rank(rng):
    left, right, weights = (rng.normal(size=shape) for shape in [(5, 2), (2, 4), (4, 5)])

    def loss(xp, x):
        return (xp.linalg.pinv(x @ right, rtol=1e-10) * weights).sum()

    wanted = differences(lambda x: loss(np, x), left)
    assert_allclose(gradient(lambda x: loss(fs, x), left), wanted, atol=1e-7)


@pytest.mark.parametrize(
    "basis",
    [
        lambda xp, a: xp.linalg.qr(a, mode="complete").Q,
        lambda xp, a: xp.linalg.svd(a).U,
        lambda xp, a: xp.linalg.svd(a.T).Vh.T,
    ],
)
def test_the_projector_onto_a_null_space_has_a_gradient(rng, basis):
    a, weights = rng.normal(size=(5, 2)), rng.normal(size=(5, 5))

    def loss(xp, a):
        rest = basis(xp, a)[:, 2:]
        return (rest @ rest.T * weights).sum()

    wanted = differences(lambda a: loss(np, a), a)
    assert_allclose(gradient(lambda a: loss(fs, a), a), wanted, atol=1e-7)


def test_gradients_of_symmetric_matrices_are_symmetric(rng):
    a = np.cov(rng.normal(size=(4, 9)))
    for half_log_det in [
        lambda a: linalg.cholesky(a).diagonal().log().sum(),
        lambda a: linalg.eigvalsh(a).log().sum() / 2,
    ]:
        assert_allclose(gradient(half_log_det, a), np.linalg.inv(a) / 2, atol=1e-13)


def test_a_factorisation_runs_once_for_all_results_and_the_gradient(rng, monkeypatch):
    calls, real = [], np.linalg.svd
    monkeypatch.setattr(np.linalg, "svd", lambda *args: calls.append(1) or real(*args))
    a = fs.asarray(rng.normal(size=(4, 4)), requires_grad=True)
    u, s, vh = linalg.svd(a)
    fs.eval(s)
    fs.eval(u)
    (u * s @ vh).sum().backward()
    assert_allclose(a.grad, np.ones((4, 4)), atol=1e-12)
    assert len(calls) == 1


@pytest.mark.parametrize(("dtype", "tolerance"), [(fs.float64, 1e-11), (fs.float32, 2e-4)])
def test_the_marginal_likelihood_of_a_gaussian_process(rng, dtype, tolerance):
    points, logs = rng.uniform(-2, 2, (80, 2)), np.array([0.3, -0.2, -1.0])
    y = np.sin(points[:, 0]) * points[:, 1] + 0.1 * rng.normal(size=80)

    theta, x = fs.asarray(logs, dtype, requires_grad=True), fs.asarray(points, dtype)
    variance, length, noise = fs.exp(theta)
    distances = fs.sum(((x[:, None] - x[None]) / length) ** 2, axis=2)
    factor = linalg.cholesky(variance * fs.exp(-distances / 2) + noise * fs.eye(80))
    targets = fs.asarray(y, dtype)
    fit = targets @ linalg.cholesky_solve(targets, factor)
    likelihood = -fit / 2 - fs.sum(fs.log(fs.diagonal(factor)))
    likelihood.backward()

    variance, length, noise = np.exp(logs)
    distances = (((points[:, None] - points[None]) / length) ** 2).sum(2)
    signal, jitter = variance * np.exp(-distances / 2), noise * np.eye(80)
    inverse = np.linalg.inv(signal + jitter)
    wanted = -y @ inverse @ y / 2 + np.linalg.slogdet(inverse).logabsdet / 2
    by_kernel = (np.outer(inverse @ y, inverse @ y) - inverse) / 2
    slopes = [(by_kernel * change).sum() for change in (signal, signal * distances, jitter)]
    assert_allclose(likelihood, wanted, rtol=tolerance)
    assert_allclose(theta.grad, slopes, rtol=tolerance)


def test_third_derivatives():
    """log det(t·A) is n·log t and a constant."""
    a = fs.asarray([[2, 1], [1, 3]], fs.float64)
    for log_det in [
        lambda a: linalg.det(a).log(),
        lambda a: linalg.slogdet(a).logabsdet,
        lambda a: 2 * linalg.cholesky(a).diagonal().log().sum(),
    ]:
        t = fs.asarray(0.5, fs.float64, requires_grad=True)
        y = log_det(t * a)
        for _ in range(3):
            y.backward(create_graph=True)
            y, t.grad = t.grad, None
        assert y.item() == pytest.approx(4 / 0.5**3, rel=1e-12)


def test_vmap_matches_a_loop(rng):
    a = rng.normal(size=(4, 3, 3))
    a, b = a @ a.mT + np.eye(3), rng.normal(size=(4, 2, 3, 5))
    names = "cholesky det eigh eigvalsh inv pinv qr slogdet svd svdvals"
    for name in names.split():
        got, wanted = fs.vmap(getattr(linalg, name))(fs.asarray(a)), getattr(np.linalg, name)(a)
        for x, y in zip(got, wanted, strict=True):
            assert_allclose(x, y, atol=1e-12)
    x, y = fs.asarray(a), fs.asarray(b)
    triangular = (lambda a, b: linalg.solve_triangular(a, b, upper=True)), np.triu(a)
    for solve, matrices in [(linalg.solve, a), triangular]:
        assert_allclose(fs.vmap(solve)(x, y), np.linalg.solve(matrices[:, None], b), atol=1e-12)
        shared = fs.vmap(lambda y, solve=solve: solve(x[0], y))(y)
        assert_allclose(shared, np.linalg.solve(matrices[0], b), atol=1e-12)


def awkward_matrices(rng, n):
    """Those that need pivoting: with a zero or a tiny diagonal, and permutations."""
    a = rng.normal(size=(30, n, n))
    a[:10] *= 1 - np.eye(n)
    a[10:20] *= 1 - np.eye(n) + 1e-18
    a[20:25] = [rng.permutation(np.eye(n)) for _ in range(5)]
    return a


@pytest.mark.parametrize("n", [2, 3, 8])
def test_small_matrices_are_pivoted(rng, n):
    a, b = awkward_matrices(rng, n), rng.normal(size=(n, 2))
    assert_allclose(linalg.solve(a, b), np.linalg.solve(a, b), rtol=1e-9, atol=1e-13)
    assert_allclose(linalg.slogdet(a), np.linalg.slogdet(a), atol=1e-12)


def test_small_determinants_do_not_overflow_on_the_way():
    pivots = [[1e200, -1e200, 1e-200, 1e-200], [1e-200, 1e-200, 1e300, 1], [1e300] * 4]
    pivots += [[5e-324, 1e308, 1e16, 1], [1e-160, 1e-160, 1, 1], [1e300, 1e300, 0, 1]]
    a = np.array(pivots)[:, None] * np.eye(4)
    wanted = [-1, 1e-100, np.inf, 5e-324 * 1e308 * 1e16, 1e-320, 0]
    assert_allclose(linalg.det(a), wanted, rtol=1e-12)
    with np.errstate(divide="ignore"):
        assert_allclose(linalg.slogdet(a).logabsdet, np.log(np.abs(pivots)).sum(1), atol=1e-12)
    assert_allclose(gradient(linalg.det, a[0]), np.diag(-1 / np.array(pivots[0])), rtol=1e-12)


def test_the_gradient_of_det_wherever_a_pivot_is_zero(rng):
    a = rng.integers(-1, 2, (300, 4, 4)).astype(float)
    minors = [[np.delete(np.delete(a, i, 1), j, 2) for j in range(4)] for i in range(4)]
    signs = (-1) ** np.add.outer(range(4), range(4))
    wanted = signs * np.linalg.det(np.array(minors)).transpose(2, 0, 1)
    assert_allclose(gradient(lambda x: linalg.det(x).sum(), a), wanted, atol=1e-13)


@pytest.mark.parametrize("n", [4, 12])
def test_cholesky_ex_names_the_first_bad_block(rng, n):
    a = np.tile(good := np.cov(rng.normal(size=(n, 50))), (5, 1, 1))
    a[1, 0, 0], a[2, 2, 2], a[3, -1, 1], a[4, 1, 1] = 0, -1, np.nan, np.inf
    lower, info = linalg.cholesky_ex(a)
    assert info.tolist() == [0, 1, 3, n, 2] and info.dtype == fs.int32
    for found, rows in zip(lower, [n, 0, 2, n - 1, 1]):
        assert_allclose(found[:rows], np.linalg.cholesky(good)[:rows], atol=1e-14)
        assert_allclose(found[rows:], np.eye(n)[rows:])
    assert fs.gradcheck(lambda x: linalg.cholesky_ex(x + x.T).L, a[2] / 2)
    with pytest.raises(linalg.LinAlgError, match=r"\[cholesky_ex\] matrix \[1\]"):
        linalg.cholesky_ex(a, check_errors=True)


@pytest.mark.parametrize("n", [2, 9])
def test_a_bad_proposal_leaves_the_gradient_of_the_others_alone(n):
    def log_det(scale, proposal):
        lower, info = linalg.cholesky_ex(fs.sqrt(scale * proposal) * fs.eye(n))
        return fs.where(info == 0, 2 * lower.diagonal().log().sum(), 0)

    proposals = fs.asarray([1.0, -1.0, fs.inf, 0.0, 3.0])
    total = fs.jit(fs.grad(lambda scale: fs.vmap(lambda x: log_det(scale, x))(proposals).sum()))
    assert_allclose(total(fs.asarray(2.0)), 2 * n / 2 / 2.0, rtol=1e-6)


def test_matrix_exp_of_large_norms():
    cos, sin, e = np.cos(1000), np.sin(1000), np.e
    for a, wanted, tolerance in [
        ([[0, -1000], [1000, 0]], [[cos, -sin], [sin, cos]], 1e-12),
        ([[1, 1e17], [0, -1]], [[e, 1e17 * np.sinh(1)], [0, 1 / e]], 1e-14),
        ([[-1e12, 0], [1e12, -1]], [[0, 0], [1 / e / (1 - 1e-12), 1 / e]], 1e-14),  # stiff
        ([[-600, 1], [0, 600]], [[np.exp(-600), np.sinh(600) / 600], [0, np.exp(600)]], 1e-12),
        ([[-3e4, 3e4], [1e4, -1e4]], [[0.25, 0.75], [0.25, 0.75]], 1e-10),  # a Markov chain
        ([[0, 1e308], [0, 0]], [[1, 1e308], [0, 1]], 1e-14),
    ]:
        assert_allclose(linalg.matrix_exp(np.array(a, float)), wanted, rtol=tolerance)


def test_matrix_exp_scales_each_matrix_for_itself(rng):
    a = rng.normal(size=(4, 3, 3)) * np.array([1e-9, 1, 30, np.nan])[:, None, None]
    values, vectors = np.linalg.eigh((a := a + a.mT)[:3])
    found = np.asarray(fs.jit(fs.vmap(linalg.matrix_exp))(fs.asarray(a)))
    wanted = vectors * np.exp(values)[:, None] @ vectors.mT
    assert_allclose(found[:3], wanted, rtol=1e-10, atol=1e-15)
    assert np.isnan(found[3]).all()
    slopes = gradient(lambda x: 1e30 * linalg.trace(linalg.matrix_exp(x)).sum(), a[:3])
    assert_allclose(slopes / 1e30, wanted, rtol=1e-10, atol=1e-15)


@pytest.mark.parametrize("shape", [(7, 4), (4, 7)])
def test_lstsq_gives_the_shortest_solution_at_a_low_rank(rng, shape):
    left, right = rng.normal(size=(shape[0], 2)), rng.normal(size=(2, shape[1]))
    a, b = left @ right, rng.normal(size=(3, shape[0]))
    x, _, rank, values = np.linalg.lstsq(a, b.T)
    found = linalg.lstsq(a, b.T)
    assert_allclose(found.solution, x, atol=1e-13)
    assert_allclose(found.singular_values, values, atol=1e-13)
    assert found.rank.item() == rank == 2
    assert_allclose(found.residuals, ((a @ x - b.T) ** 2).sum(0) if len(a) == 7 else [])
    assert fs.gradcheck(lambda y, b: linalg.lstsq(y @ right, b, 1e-10).solution, left, b[0])
    assert_allclose(fs.jit(fs.vmap(lambda y: linalg.lstsq(a, y)[0]))(b), x.T, atol=1e-13)
    stacked = linalg.lstsq(np.stack([a] * 3), b)  # which only PyTorch accepts
    assert_allclose(stacked.solution, x.T, atol=1e-13)
    assert [y.tolist() for y in stacked[1:]] == [[], [2, 2, 2], []]
