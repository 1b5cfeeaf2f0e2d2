"""Loops that never go back to Python, for the loops, indices and matrices inside them."""

import signal
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fusile as fs
from fusile import linalg
from fusile._backends.cpu.plan import CpuPlan
from fusile._base import settings


@pytest.fixture
def host_steps(monkeypatch):
    """The names of the steps for which compiled plans go back to Python."""
    names, call = [], CpuPlan._call_library
    monkeypatch.setattr(settings, "backend", "cpu")
    monkeypatch.setattr(
        CpuPlan, "_call_library", lambda *x: names.append(x[1].node.op.name) or call(*x)
    )
    return names


def agrees_with_the_reference(function, *arrays):
    found = [np.asarray(x) for x in function(*map(fs.asarray, arrays))]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings, "backend", "reference")
        for x, wanted in zip(found, function(*map(fs.asarray, arrays)), strict=True):
            assert_allclose(x, wanted, rtol=1e-9, atol=1e-12)


def nested(start, xs):
    """Inner loops that walk and stack, a gradient, and indices that the data decide."""
    table = fs.arange(6.0, dtype=fs.float64).reshape(3, 2)

    def inner(q, x):
        at = fs.astype(fs.abs(q[:3]) * 7, fs.int64) % 3 - 1
        slope = fs.grad(lambda q: fs.sum(fs.sin(q[at] * table[at, 1]) * q[4]))(q)
        return 0.5 * q + 0.1 * slope + x, fs.cumulative_sum(q)[1::2]

    def outer(q, x):
        q, seen = fs.scan(inner, q, x, reverse=True)
        return q, fs.scan(lambda total, y: (0.5 * total + y, None), q[:2], seen)[0]

    return fs.scan(outer, start, xs)


def branching(start, xs):
    """Each example takes its own number of turns, and its own branches."""

    def outer(q, x):
        q, n = fs.while_loop(lambda s: s[0] @ s[0] > 0.1, lambda s: (s[0] / 2, s[1] + 1), (q, 0))
        return q + fs.cond(n < 3, lambda: x[n % 3], lambda: x[0]), n

    return fs.scan(outer, start, xs)


@pytest.mark.parametrize(("examples", "axes"), [(1, None), (3, 0), (19, (0, None))])
def test_loops_inside_a_loop_stay_in_its_kernel(examples, axes, host_steps):
    rng = np.random.default_rng(0)
    starts, xs = rng.normal(size=(examples, 5)), rng.normal(size=(examples, 6, 3, 5))
    starts, xs = starts[0] if axes is None else starts, xs if axes == 0 else xs[0]
    agrees_with_the_reference(nested if axes is None else fs.vmap(nested, axes), starts, xs)
    assert host_steps == ["scan"]


def test_each_example_takes_its_own_turns(host_steps):
    rng = np.random.default_rng(0)
    starts, xs = rng.normal(size=(5, 2)), rng.normal(size=(5, 20, 3, 2))
    agrees_with_the_reference(fs.vmap(branching), starts, xs)
    assert host_steps == ["scan"]


def test_a_batch_of_long_while_loops_and_its_gradient(host_steps):
    def decayed(x, turns):
        return fs.while_loop(lambda s: s[1] < turns, lambda s: (s[0] * 0.999, s[1] + 1), (x, 0))[0]

    turns, x = np.array([[0, 3], [1500, 1024]]), fs.ones((2, 2), fs.float64, requires_grad=True)
    (y := fs.vmap(fs.vmap(decayed))(x, fs.asarray(turns))).sum().backward()
    assert_allclose(y.detach(), 0.999**turns, rtol=1e-12)
    assert_allclose(x.grad, 0.999**turns, rtol=1e-12)


def filtered(noise, ys):
    def step(state, y):
        mean, spread = state
        total = spread + noise @ noise.T
        gain, lower = spread @ linalg.inv(total), linalg.cholesky(total)
        error = linalg.solve_triangular(lower, y - mean, upper=False)
        state = mean + spread @ linalg.solve(total, y - mean), spread - gain @ spread
        return state, error @ error + linalg.det(total) + linalg.slogdet(spread).logabsdet

    return fs.scan(step, (0 * ys[0], fs.eye(2, dtype=ys.dtype)), ys)[1].sum()


def test_factorisations_and_their_gradients_stay_in_the_kernel(host_steps):
    rng = np.random.default_rng(0)
    noises, ys = rng.normal(size=(3, 2, 2)), rng.normal(size=(10, 2))
    agrees_with_the_reference(fs.vmap(fs.value_and_grad(filtered), (0, None)), noises, ys)
    assert set(host_steps) == {"scan"}


def test_a_large_body_factorises_without_python(host_steps):
    def step(a, _):
        return linalg.inv(a) + fs.eye(3), None

    a = np.tile(np.eye(3), (2000, 1, 1))
    golden = (1 + 5**0.5) / 2
    assert_allclose(fs.scan(step, a, length=50)[0], golden * a, atol=1e-14)
    assert host_steps == ["scan"]


@pytest.mark.parametrize("examples", [0, 3])
def test_a_failure_deep_in_a_kernel_names_its_op_and_line(examples, host_steps):
    def inner(a, _):
        return a - fs.eye(2), linalg.inv(a)

    def outer(a):
        return fs.scan(lambda a, _: fs.scan(inner, a, length=2), a, length=3)

    a = fs.eye(2) * (fs.asarray([9.0, 4, 9])[:, None, None] if examples else 4)
    with pytest.raises(linalg.LinAlgError) as caught:
        (fs.vmap(outer) if examples else outer)(a)
    which = "matrix [1] in the stack" if examples else "the matrix"
    assert f"[inv] {which} of shape {a.shape} is singular" in str(caught.value)
    assert f"test_native_loops.py:{inner.__code__.co_firstlineno + 1}" in str(caught.value)


def large_nest(q, xs):
    """Too large for one kernel, with inner loops of each kind and size, and a large branch."""

    def outer(q, x):
        q, sums = fs.scan(lambda q, x: (fs.sin(q) + x, q.sum()), q, x, reverse=True)
        total, _ = fs.scan(lambda total, y: (total / 2 + y, None), sums[0], sums)
        q, n = fs.while_loop(lambda s: s[0].max() > 0.2, lambda s: (s[0] / 2, s[1] + 1), (q, 0))
        return fs.cond(total > 0, fs.cos, fs.negative, q), n + total

    return fs.scan(outer, q, xs)


@pytest.mark.parametrize("threads", [1, 2])
def test_the_plans_of_large_loops_are_linked(threads, host_steps, monkeypatch):
    monkeypatch.setattr(settings, "threads", threads)
    rng = np.random.default_rng(0)
    q, xs = rng.normal(size=40_000 + threads), rng.normal(size=(9, 2 + threads, 1))
    agrees_with_the_reference(large_nest, q, xs)
    assert host_steps == ["scan"]


def test_a_failure_in_a_linked_loop_ends_those_around_it(host_steps):
    table = fs.arange(5.0)

    def inner(state, _):
        return (state[0] + table[state[1]], state[1] + 1), None

    def forever(state):
        return fs.scan(inner, state, length=2)[0]

    with pytest.raises(IndexError, match="index 5 is out of range for an axis of length 5"):
        fs.while_loop(lambda state: state[1] >= 0, forever, (fs.zeros(10_000), 0))


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
@pytest.mark.parametrize("size", [1, 10_000])
def test_ctrl_c_ends_an_endless_inner_loop(size, host_steps, request):
    def run(x):
        def outer(x, _):
            return fs.while_loop(lambda x: x[0] > 0, lambda x: x * 1.0, x), None

        return fs.scan(outer, x, length=3)[0].sum().item()

    assert run(fs.zeros(size)) == 0
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job may ignore it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    threading.Timer(0.3, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        run(fs.ones(size))
