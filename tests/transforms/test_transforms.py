"""grad, vjp, jvp, jacobian, hessian, vmap, scan and custom_vjp, alone and nested."""

import dataclasses
import random

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.stats import multivariate_normal
from support.replays import replayed

import fusile as fs
from fusile._backends.cpu import code

pytestmark = pytest.mark.usefixtures("backend")

rng = np.random.default_rng(0)
X, W, V = rng.standard_normal((6, 4)), rng.standard_normal((4, 3)), rng.standard_normal(3)


def differences(function, x):
    """Central differences of a NumPy function, with the axes of `x` last."""
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = np.stack([(function(x + h) - function(x - h)) / 2e-6 for h in steps], -1)
    return slopes.reshape(*slopes.shape[:-1], *x.shape)


def layer(xp, w, x):
    return xp.tanh(x @ w)


def test_grad_follows_nests_and_argnums():
    @dataclasses.dataclass(frozen=True)
    class Affine:
        weight: object
        bias: object

    def loss(model, extra, x):
        return fs.sum((x @ model.weight + model.bias) * extra["scale"][0]), {"x": 2 * x}

    args = Affine(fs.asarray(W), fs.asarray(V)), {"scale": [fs.asarray(V)], "no": None}, X
    (value, aux), (model, extra) = fs.value_and_grad(loss, (0, -2), has_aux=True)(*args)
    assert_allclose(value, ((X @ W + V) * V).sum())
    assert_allclose(model.weight, np.outer(X.sum(0), V))
    assert_allclose(model.bias, 6 * V)
    assert_allclose(extra["scale"][0], (X @ W + V).sum(0))
    assert extra["no"] is None
    assert_allclose(aux["x"], 2 * X)


def test_grad_of_any_order_keeps_its_levels_apart():
    assert_allclose(fs.grad(fs.grad(fs.grad(fs.sin)))(0.5), -np.cos(0.5), rtol=1e-6)
    assert float(fs.grad(lambda x: x * fs.grad(lambda y: x + y)(x))(3.0)) == 1
    assert float(fs.grad(lambda x: fs.grad(lambda y: x * y * y)(x))(3.0)) == 12


def test_grad_sees_through_reads_and_writes_and_leaves_no_history():
    def function(x):
        y = x * 1
        y[0] = 5
        y[1:] *= x[:-1]
        return fs.sum(y) if y[1].item() > 0 else -fs.sum(y)

    x = fs.asarray([2.0, 3.0, 4.0])
    value, slope = fs.value_and_grad(function)(x)
    assert_array_equal(slope, [3, 6, 3])
    assert not (x.requires_grad or value.requires_grad or slope.requires_grad)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fs.grad(fs.sin)(fs.ones(2)), r"one float, got float32\[2\]"),
        (lambda: fs.grad(fs.sum)(fs.arange(2)), "only floats"),
        (lambda: fs.grad(fs.sum, 1)(fs.ones(2)), "argnums"),
        (lambda: fs.grad(fs.sum, has_aux=True)(fs.ones(2)), "pair"),
        (lambda: fs.jvp(fs.add, (1.0, 1.0), (1.0,)), r"look like \(\*, \*\)"),
        (lambda: fs.vjp(fs.sin, fs.ones(2))[1](fs.ones(3)), "shape"),
        (lambda: fs.vmap(fs.add)(fs.ones(2), fs.ones(3)), "one size"),
        (lambda: fs.vmap(fs.sin, out_axes=None)(fs.ones(2)), "differs by example"),
        (lambda: fs.vmap(lambda x: x if x > 0 else -x)(fs.ones(2)), "no value"),
        (lambda: fs.vmap(fs.ones(()).add_)(fs.ones(2)), "outside"),
        (lambda: fs.scan(lambda c, x: (c[1:], x), fs.ones(3), fs.ones(2)), r"\[3\] became"),
        (lambda: fs.scan(lambda c, x: (c, x), 0.0), "length"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((TypeError, ValueError, fs.TraceError), match=message + ".*test_transforms"):
        call()


def test_vjp_jvp_and_jacobians_agree_with_differences():
    expected = differences(lambda w: layer(np, w, X), W)
    function, w = (lambda w: layer(fs, w, fs.asarray(X))), fs.asarray(W)
    value, pullback = fs.vjp(function, w)
    assert_allclose(value, layer(np, W, X))
    for g in rng.standard_normal((2, 6, 3)):
        assert_allclose(pullback(g)[0], np.tensordot(g, expected), atol=1e-8)
    assert_allclose(fs.jvp(function, (w,), (W[::-1],))[1], np.tensordot(expected, W[::-1]), 1e-6)
    assert_allclose(fs.jacobian(function)(w), expected, atol=1e-8)
    assert_allclose(fs.jacobian(lambda w: function(w)[0])(w), expected[0], atol=1e-8)


def test_hessian_has_a_block_for_each_pair_of_arguments():
    a, b = fs.asarray(V), fs.asarray(X[0])
    (aa, ab), (ba, bb) = fs.hessian(lambda a, b: fs.sum(a**3) + b @ W @ a, (0, 1))(a, b)
    assert_allclose(aa, np.diag(6 * V))
    assert_allclose(ab, W.T)
    assert_allclose(ba, W)
    assert_array_equal(bb, np.zeros((4, 4)))


def _written(xp, x, y):
    x = x * 1
    x[1:, 0] += y[0, :-1]
    x[np.array([2, 0])] = y[:2] * 2
    return x


EXAMPLEWISE = [
    lambda xp, x, y: xp.exp(x) / xp.sum(xp.exp(x * y), axis=1, keepdims=True),
    lambda xp, x, y: x @ y.T + x[0] @ y,
    lambda xp, x, y: xp.concat([x.T, y[::-1, 1:]], axis=1).reshape(-1),
    lambda xp, x, y: x[xp.argmax(y, axis=0)] + xp.cumsum(y, axis=1),
    lambda xp, x, y: xp.take_along_axis(x, xp.argsort(y, axis=1), axis=1),
    lambda xp, x, y: xp.linalg.solve(x, y) + xp.linalg.det(y),
    lambda xp, x, y: xp.where(x > y, xp.max(x), xp.linalg.eigvalsh(y @ y.T)),
    _written,
]


@pytest.mark.parametrize("function", EXAMPLEWISE)
@pytest.mark.parametrize("in_axes", [(0, 2), (1, None), (None, -1)])
def test_vmap_is_a_loop(function, in_axes, monkeypatch):
    monkeypatch.setattr("fusile._base.settings.backend", "reference" if None in in_axes else "cpu")
    xs, ys = np.random.default_rng(1).standard_normal((2, 5, 3, 3))
    pairs = list(zip((xs, ys), in_axes))
    args = [fs.asarray(x[0] if axis is None else np.moveaxis(x, 0, axis)) for x, axis in pairs]
    each = [function(np, *[x[0 if axis is None else k] for x, axis in pairs]) for k in range(5)]
    mapped = fs.vmap(lambda x, y: function(fs, x, y), in_axes, out_axes=-1)
    assert_allclose(mapped(*args), np.stack(each, -1), rtol=1e-9)
    assert fs.gradcheck(mapped, *args)


def test_nested_vmap_and_random_numbers():
    inner = fs.vmap(lambda a, b: fs.sum((a - b) ** 2), (None, 0))
    assert_allclose(fs.vmap(inner, (0, None))(X, W.T), ((X[:, None] - W.T) ** 2).sum(2))
    draws = fs.vmap(fs.vmap(lambda x: fs.random.rand(2)))(fs.zeros((3, 4)))
    assert len(np.unique(np.asarray(draws))) == 24


def test_random_numbers_from_outside_fusile_are_refused_for_many_examples():
    class Noisy:
        def __init__(self):
            self.rng = np.random.default_rng(0)

        def __call__(self, x):
            return x + self.rng.normal()

    own = random.Random(0)
    with pytest.raises(fs.TraceError, match="same for every example"):
        fs.vmap(lambda x, rng: x + rng.random(), (0, None))(fs.zeros(3), own)
    for noisy in (
        lambda x: x + np.random.rand(),
        lambda x: x + random.random(),
        lambda x: x + own.random(),
        Noisy(),
    ):
        for call in (fs.vmap(noisy), fs.jit(fs.vmap(noisy))):
            with pytest.raises(fs.TraceError, match="same for every example"):
                call(fs.zeros(3))
        with pytest.raises(fs.TraceError, match="same for every example"):
            fs.scan(lambda total, x, noisy=noisy: (noisy(total), None), 0.0, fs.zeros(3))


def test_per_example_gradients():
    def loss(w, x):
        return fs.sum(layer(fs, w, x) * V)

    expected = X[:, :, None] * ((1 - layer(np, W, X) ** 2) * V)[:, None]
    per_example = fs.vmap(fs.grad(loss), (None, 0))
    for function in (per_example, replayed(per_example)):
        assert_allclose(function(fs.asarray(W), fs.asarray(X)), expected)


def test_gradient_penalty():
    def penalty(w):
        slopes = ((1 - layer(np, w, X) ** 2) * V) @ w.T
        return np.mean((np.linalg.norm(slopes, axis=1) - 1) ** 2)

    w = fs.asarray(W, requires_grad=True)
    slopes = fs.grad(lambda x: fs.sum(layer(fs, w, x) @ V))(fs.asarray(X))
    fs.mean((fs.sqrt(fs.sum(slopes**2, axis=1)) - 1) ** 2).backward()
    assert_allclose(w.grad, differences(penalty, W), atol=1e-8)


def test_marginal_likelihood_of_a_gaussian_process():
    y = np.sin(X[:, 0])

    def covariance(xp, logs):
        d2 = xp.sum((xp.asarray(X)[:, None] - X) ** 2, axis=2)
        return xp.exp(logs[0] - d2 / (2 * xp.exp(logs[1]))) + xp.exp(logs[2]) * np.eye(6)

    def likelihood(logs):
        root = fs.linalg.cholesky(covariance(fs, logs))
        white = fs.linalg.solve_triangular(root, y[:, None], upper=False)
        return -fs.sum(white**2) / 2 - fs.sum(fs.log(root.diagonal())) - 3 * np.log(2 * np.pi)

    def expected(logs):
        return multivariate_normal(cov=covariance(np, logs)).logpdf(y)

    value, slope = fs.value_and_grad(likelihood)(fs.asarray(V))
    assert_allclose(value, expected(V))
    assert_allclose(slope, approx_fprime(V, expected), atol=1e-5)


def recurrence(xp, scan, w, start, xs, reverse=False):
    def step(carry, x):
        h, count = carry["h"], carry["count"]
        h = xp.tanh(h @ w[:3] + x[1:] * 0.5)
        return {"count": count + 1, "h": h}, (h * count, None)

    last, (ys, _) = scan(step, {"h": start, "count": 0}, xs, reverse=reverse)
    return last["h"], ys


def python_scan(step, carry, xs, reverse):
    ys = [None] * len(xs)
    for t in range(len(xs))[:: -1 if reverse else 1]:
        carry, (ys[t], _) = step(carry, xs[t])
    return carry, (np.stack(ys), None)


@pytest.mark.parametrize("reverse", [False, True])
def test_scan_is_a_loop_with_gradients_of_second_order(reverse):
    def function(w, start, xs):
        return recurrence(fs, fs.scan, w, start, xs, reverse)

    expected = recurrence(np, python_scan, W, V, X, reverse)
    for wrap in (replayed, lambda f: f):
        for got, want in zip(wrap(function)(*map(fs.asarray, (W, V, X))), expected):
            assert_allclose(got, want)
    assert fs.gradcheck(function, W, V, X, order=2)


@pytest.mark.parametrize("in_axes", [(0, None, None), (None, 0, None), (None, None, 0)])
def test_scan_under_vmap(in_axes):
    args = [x if axis is None else np.stack([x, -x / 2]) for x, axis in zip((W, V, X), in_axes)]
    mapped = fs.vmap(lambda *args: recurrence(fs, fs.scan, *args)[1], in_axes)
    second = [x if axis is None else x[1] for x, axis in zip(args, in_axes)]
    assert_allclose(mapped(*map(fs.asarray, args))[1], recurrence(np, python_scan, *second)[1])
    assert fs.gradcheck(mapped, *args)


def test_scan_nests_and_reaches_captured_parameters():
    w = fs.asarray(0.5, fs.float64, requires_grad=True)

    def row(total, xs):
        return fs.scan(lambda total, x: (total * w + x, None), total, xs)[0], total

    total, _ = fs.scan(row, np.zeros(()), fs.asarray(X))
    total.backward()
    assert_allclose(total.item(), np.polyval(X.ravel(), 0.5))
    assert_allclose(w.grad, np.polyval(np.polyder(X.ravel()), 0.5))


@pytest.mark.parametrize("squash", [fs.exp, fs.sigmoid, lambda x: fs.softmax(x, axis=0)])
def test_scan_stacks_exponentials_and_keeps_them_stable(squash):
    def function(xs):
        return fs.scan(lambda c, x: (c + x, squash(c + x)), xs[0], xs)[1]

    def unrolled(xs):
        return fs.stack([squash(row) for row in xs[0] + fs.cumsum(xs, axis=0)])

    x = fs.asarray(X)
    assert_allclose(function(x), unrolled(x), strict=True)
    assert_allclose(fs.log(function(1000 * x)), fs.log(unrolled(1000 * x)), atol=1e-9)
    assert fs.gradcheck(function, X)


def test_scan_without_inputs_or_steps():
    last, draws = fs.scan(lambda c, _: (c * 2, fs.random.rand()), 1, length=5)
    assert (int(last), len(set(draws.tolist()))) == (32, 5)
    last, ys = fs.scan(lambda c, x: (c + x, c), fs.ones(2), fs.ones((0, 2)))
    assert (last.tolist(), np.asarray(ys).shape) == ([1, 1], (0, 2))


def test_scan_compiles_nothing_for_another_length():
    slope = fs.grad(lambda w, xs: fs.sum(recurrence(fs, fs.scan, w, fs.asarray(V), xs)[0]))
    fs.eval(slope(fs.asarray(W), fs.asarray(np.ones((40, 4)))))
    before = code.compiled
    fs.eval(slope(fs.asarray(W), fs.asarray(np.ones((700, 4)))))
    assert code.compiled == before


def make_cube(factor):
    """With a rule that is right if `factor` is 3, and that calls the function itself."""
    cube = fs.custom_vjp(lambda x, scale: scale * x**3)
    cube.defvjp(
        lambda x, scale: (y := cube(x, scale), (x, y)),
        lambda saved, g: (factor * g * saved[1] / saved[0], fs.sum(g * saved[0] ** 3)),
    )
    return cube


def test_a_custom_rule_is_used_under_every_transform():
    cube, x, scale = make_cube(30), fs.asarray(V), fs.asarray(2.0, fs.float64)
    expected = 60 * V**2

    def total(x):
        return fs.sum(cube(x, scale))

    assert_allclose(cube(x, scale=scale), 2 * V**3)
    assert_allclose(replayed(fs.grad(total))(x), expected)
    assert_allclose(fs.vmap(fs.grad(total))(x), expected)
    assert_allclose(fs.jvp(lambda x: cube(x, scale), (x,), (np.ones(3),))[1], expected)
    slopes = fs.grad(lambda x, s: fs.sum(fs.vmap(cube, (0, None))(x, s)), (0, 1))(x, scale)
    assert_allclose(slopes[0], expected)
    assert_allclose(slopes[1], np.sum(V**3))
    assert_allclose(
        fs.grad(lambda x: fs.scan(lambda c, x: (c + total(x), x), 0.0, x)[0])(x), expected
    )
    fs.jit(total)(x.requires_grad_()).backward()
    assert_allclose(x.grad, expected)


def test_a_custom_rule_may_take_options_but_not_capture_parameters():
    clipped = fs.custom_vjp(lambda limit, x: x, nondiff_argnums=[0])
    clipped.defvjp(lambda limit, x: (x, None), lambda limit, _, g: (fs.clip(g, -limit, limit),))
    assert float(fs.grad(lambda x: 5 * clipped(2.0, x))(1.0)) == 2
    w = fs.ones((), requires_grad=True)
    scaled = fs.custom_vjp(lambda x: x * w)
    scaled.defvjp(lambda x: (x * w, None), lambda _, g: (g * w,))
    with pytest.raises(TypeError, match="pass it as an argument"):
        fs.grad(scaled)(1.0)


def test_gradcheck_finds_a_wrong_rule_of_either_order():
    assert fs.gradcheck(make_cube(3), (V, np.array(2.0)), order=2)
    with pytest.raises(AssertionError, match="order 1 for input 0"):
        fs.gradcheck(make_cube(3.001), V, np.array(2.0))
    square = fs.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x, x.detach()), lambda x, g: (2 * g * x,))
    assert fs.gradcheck(square, V)
    with pytest.raises(AssertionError, match="order 2"):
        fs.gradcheck(square, V, order=2)
