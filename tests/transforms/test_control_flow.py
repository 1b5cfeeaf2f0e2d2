"""`cond`, `while_loop`, `fori_loop` and `associative_scan` beside Python's own `if` and loops."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.replays import replayed, traces

import fusile as fs
from fusile._runtime import plans

pytestmark = pytest.mark.usefixtures("backend")


class Python:
    """What each is short for."""

    def cond(pred, yes, no, *operands):
        return yes(*operands) if pred else no(*operands)

    def while_loop(goes_on, body, value):
        while goes_on(value):
            value = body(value)
        return value

    def fori_loop(lower, upper, body, value):
        for i in range(int(lower), int(upper)):
            value = body(i, value)
        return value


WIDE = np.random.default_rng(0).standard_normal((3, 6000)) / 60


def small_branches(flow, x):
    return flow.cond(x[0] > 0, lambda y: fs.sqrt(y[0]) * y, lambda y: fs.log(-y[0]) + y**2, x)


def large_branches(flow, x):
    def costly():
        return {"y": fs.tanh(fs.sqrt(x[0]) * x @ WIDE) @ WIDE.T, "z": 1}

    found = flow.cond(x[0] > 0, costly, lambda: {"z": x[1], "y": x})
    return found["y"] * found["z"]


def newton(flow, x):
    target = 1 + x * x
    return flow.while_loop(
        lambda y: abs(y * y - target).max() > 1e-3, lambda y: (y + target / y) / 2, target
    )


def counted(flow, x):
    turns = (abs(x[1]) * 3).long()
    return flow.fori_loop(1, turns, lambda i, y: fs.sin(y) * i + x, x)


def fixed(flow, x):
    return flow.fori_loop(0, 3, lambda i, y: y * x[i] + 1, 1.0)


def nested(flow, x):
    def body(state):
        n, y = state
        y = flow.cond(n % 2 == 0, lambda: fs.cos(y), lambda: flow.fori_loop(0, 2, step, y))
        return n + 1, y

    def step(i, y):
        return y * 0.5 + x

    return flow.while_loop(lambda state: state[0] < abs(x[2]) * 4, body, (0, x))[1]


PROGRAMS = [small_branches, large_branches, newton, counted, fixed, nested]
POINTS = np.array([[0.7, -1.2, 0.6], [-0.4, 0.1, 1.1], [1.5, 2.1, 0.0]])


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_plain_under_jit_and_under_vmap(program):
    expected = [program(Python, x) for x in fs.asarray(POINTS)]
    fast = fs.jit(lambda x: program(fs, x))
    for x, wanted in zip(fs.asarray(POINTS), expected):
        assert_allclose(program(fs, x), wanted, rtol=1e-12)
        assert_allclose(fast(x), wanted, rtol=1e-12)
    assert traces(fast) == 1
    mapped = fs.vmap(fs.vmap(lambda x: program(fs, x)))
    assert_allclose(replayed(mapped)(POINTS[None])[0], expected, rtol=1e-12)


@pytest.mark.parametrize("program", PROGRAMS)
def test_derivatives(program):
    def slope(flow):
        return fs.grad(lambda x: fs.sum(program(flow, x) ** 2))

    points = fs.asarray(POINTS[:2])
    expected = [slope(Python)(x) for x in points]
    assert_allclose([slope(fs)(x) for x in points], expected, rtol=1e-10)
    assert_allclose(fs.jit(slope(fs))(points[0]), expected[0], rtol=1e-10)
    assert fs.gradcheck(lambda x: program(fs, x), points[0], order=2)
    if program is not large_branches:  # both of whose branches run for a mixed batch
        whole = fs.grad(lambda xs: fs.sum(fs.vmap(lambda x: program(fs, x))(xs) ** 2))
        assert_allclose(whole(points), expected, rtol=1e-10)


def test_a_loop_of_many_turns_stops_at_the_right_one():
    for turns in 0, 1, 2, 15, 16, 17, 1024, 1025, 2049:
        n, x = fs.while_loop(
            lambda s, turns=turns: s[0] < turns, lambda s: (s[0] + 1, s[1] + s[0]), (0, 0)
        )
        assert (n.item(), x.item()) == (turns, turns * (turns - 1) // 2)


@pytest.mark.parametrize("reverse", [False, True])
def test_a_loop_over_a_few_numbers_is_one_kernel(reverse, backend, monkeypatch):
    """A Kalman filter's step, with a product, reductions, slices, joins and integers."""
    moves, rng = np.array([[1, 0.1], [0, 0.9]]), np.random.default_rng(0)
    xs, kernels = rng.standard_normal((50, 2)), []

    def step(xp, state, x):
        mean, spread, count = state
        mean, spread = moves @ mean, moves @ spread @ moves.T + 0.1 * xp.eye(2, dtype=x.dtype)
        gain = spread[:, 0] / (spread[0, 0] + 1)
        mean = mean + gain * xp.tanh(x[1] - mean[0])
        spread = spread - gain[:, None] * spread[:1]
        seen = xp.concat([mean[::-1], xp.stack([spread.max(), xp.prod(mean), spread.sum()])])
        return (mean, spread, count + (x[0] > 0)), seen

    def filtered(xs):
        return fs.scan(partial(step, fs), (np.zeros(2), np.eye(2), 0), xs, reverse=reverse)

    state, seen = (np.zeros(2), np.eye(2), 0), np.zeros((50, 5))
    for t in range(50)[:: -1 if reverse else 1]:
        state, seen[t] = step(np, state, xs[t])
    repeat = plans.repeat
    monkeypatch.setattr(plans, "repeat", lambda *x: kernels.append(len(x[3])) or repeat(*x))
    last, found = filtered(xs)
    for a, b in zip([*last, found], [*state, seen]):
        assert_allclose(a, b, rtol=1e-12)
    assert kernels == [1 if backend == "cpu" else 50]
    assert fs.gradcheck(lambda xs: filtered(xs)[1], xs[:4])


def test_a_branch_or_a_turn_that_is_not_taken_cannot_fail():
    table = fs.arange(3.0)

    def look_up(k):
        return fs.cond(k < 3, lambda: table[k], lambda: -1)

    def total(start):
        return fs.fori_loop(start, 3, lambda i, y: y + table[i], 0.0)

    for wrap in replayed, lambda f: f:
        assert [wrap(look_up)(fs.tensor(k)).item() for k in (2, 5)] == [2, -1]
        assert wrap(fs.vmap(total))(fs.arange(3)).tolist() == [3, 3, 2]
    for failing in look_up, total:
        with pytest.raises(IndexError, match=r"test_control_flow\.py"):
            failing(fs.tensor(-9))
    singular = fs.zeros((2, 2))
    assert not fs.cond(singular.any(), fs.linalg.inv, lambda a: a, singular).any()


def test_each_turn_and_example_draws_its_own_numbers():
    def first_above(limit):
        def body(state):
            return state[0] + 1, fs.random.rand()

        return fs.while_loop(lambda state: state[1] <= limit, body, (0, 0.0))

    fs.manual_seed(0)
    turns, last = fs.vmap(first_above)(fs.full(2000, 0.75))
    assert last.min() > 0.75 and len(set(last.tolist())) > 1990
    assert float(turns.mean()) == pytest.approx(4, abs=0.25)
    fs.manual_seed(1)
    plain = [first_above(0.9)[1].item() for _ in range(2)]
    fs.manual_seed(1)
    assert [replayed(first_above)(0.9)[1].item() for _ in range(2)] == plain != plain[::-1]


def test_a_carried_exponential_stays_in_range():
    _, x = fs.while_loop(
        lambda s: s[0] < 50, lambda s: (s[0] + 1, s[1] * fs.exp(fs.tensor(-9.0))), (0, 1.0)
    )
    assert fs.log(x).item() == pytest.approx(-450)


@pytest.mark.parametrize("length", [0, 1, 2, 7, 12])
@pytest.mark.parametrize("reverse", [False, True])
def test_associative_scan_is_a_recurrence(length, reverse):
    decays, inputs = np.random.default_rng(0).standard_normal((2, 2, length))

    def states(decays, inputs):
        def compose(a, b):
            return a[0] * b[0], b[0] * a[1] + b[1]

        return fs.associative_scan(compose, (decays, inputs), reverse, axis=-1)[1]

    expected, state = np.zeros((2, length)), 0
    for t in range(length)[:: -1 if reverse else 1]:
        state = expected[:, t] = decays[:, t] * state + inputs[:, t]
    assert_allclose(replayed(states)(decays, inputs), expected, rtol=1e-12)
    assert_allclose(fs.vmap(states)(decays, inputs), expected, rtol=1e-12)
    assert length != 7 or fs.gradcheck(states, decays, inputs)


def test_eval_shape_computes_nothing():
    found = fs.eval_shape(lambda x, k: {"y": fs.linalg.inv(x)[k] > 0}, fs.zeros((9, 9)), [3, 4])
    assert (found["y"].shape, found["y"].dtype) == ((2, 9), fs.bool)
    assert_array_equal(fs.eval_shape(fs.outer, *[fs.zeros(10**8)] * 2).shape, [10**8] * 2)


X = fs.ones(2)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: fs.cond(X > 0, lambda: X, lambda: X), "one element"),
        (lambda: fs.cond(True, lambda: X, lambda: X[:1]), r"give float32\[2\] and float32\[1\]"),
        (lambda: fs.cond(True, lambda: (X, X), lambda: X), "should look like"),
        (lambda: fs.cond(True, lambda: X.add_(1), lambda: X), "cannot change a tensor"),
        (lambda: fs.while_loop(fs.any, lambda x: x[:1], X), r"\[2\] became"),
        (lambda: fs.fori_loop(0, X[0], lambda i, x: x, X), "single integers"),
        (lambda: fs.fori_loop(0, 2, lambda i, x: x + np.random.rand(), X), "every example"),
        (lambda: fs.vmap(fs.grad(lambda x: newton(fs, x).sum()))(POINTS), "number of turns"),
        (lambda: fs.associative_scan(fs.add, (X, X[:1])), "one length"),
        (lambda: fs.associative_scan(fs.less, X), "became bool"),
    ],
)
def test_misuse_is_explained(call, words):
    with pytest.raises((TypeError, ValueError, fs.TraceError), match=words):
        call()
