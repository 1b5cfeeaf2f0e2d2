"""An error names the op and the user's line, and leaves other tensors usable."""

import re

import numpy as np
import pytest

import fusile as fs

pytestmark = pytest.mark.usefixtures("backend")


def naming(op, action):
    """`action` is a lambda on one line."""
    return rf"^\[{op}\] .* \(at {re.escape(__file__)}:{action.__code__.co_firstlineno}\)$"


@pytest.mark.parametrize(
    ("action", "kind", "op"),
    [
        (lambda x: x + x.T, ValueError, "add"),
        (lambda x: x @ x, ValueError, "matmul"),
        (lambda x: x.sum(2), fs.AxisError, "sum"),
        (lambda x: x.sum(0, dim=1), TypeError, "sum"),
        (lambda x: x.sum(axes=1), TypeError, "sum"),
        (lambda x: x[2], IndexError, "index"),
        (lambda x: x[0, 0, 0], IndexError, "index"),
        (lambda x: x[0.5], IndexError, "index"),
        (lambda x: x[x], IndexError, "index"),
        (lambda x: x[::0], ValueError, "index"),
        (lambda x: x[[0, -3]], IndexError, "index"),
        (lambda x: x[np.ones(3, bool)], IndexError, "index"),
        (lambda x: x[[0, 1], [0, 1, 2]], IndexError, "index"),
        (lambda x: x.__setitem__(0, [1, 2]), ValueError, "setitem"),
        (lambda x: x.__setitem__(fs.asarray([0, 2]), 5), IndexError, "index"),
        (lambda x: fs.exp(x, out=x[0]), ValueError, "exp"),
        (lambda x: fs.exp(x, out=np.ones((2, 3))), TypeError, "exp"),
        (lambda x: x.astype(fs.int8) + 200, OverflowError, "add"),
        (lambda x: x.long() ** -1, ValueError, "pow"),
        (lambda x: x.to("tpu"), ValueError, "to"),
    ],
)
def test_at_the_call(action, kind, op):
    x = fs.ones((2, 3))
    with pytest.raises(kind, match=naming(op, action)):
        action(x)
    assert x.tolist() == [[1, 1, 1]] * 2


@pytest.mark.parametrize("bad", [7, -8, 2**62, -(2**63)])
@pytest.mark.parametrize(
    "action",
    [
        lambda x, picks: x[picks],
        lambda x, picks: fs.take(x, picks + 0, axis=0),
        lambda x, picks: fs.take_along_axis(x, picks[:, None], axis=0),
    ],
)
@pytest.mark.parametrize("wrap", [lambda f: f, fs.jit], ids=["plain", "jit"])
def test_an_index_tensor_is_checked_at_the_call(action, bad, wrap):
    x, unused = fs.ones((7, 2)) * 2, wrap(lambda x, picks: action(x, picks) is None)
    unused(x, fs.asarray([0, 2, 1]))
    with pytest.raises(IndexError, match=naming("index", action)) as caught:
        unused(x, fs.asarray([0, bad, 1]))
    assert f"index {bad} is out of range for an axis of length 7" in str(caught.value)
    assert action(x, fs.asarray([0, -7, 1])).sum().item() == 12


SINGULAR = [[1.0, 2.0], [2.0, 4.0]]


@pytest.mark.parametrize(
    ("action", "op", "problem"),
    [
        (lambda a: fs.linalg.inv(a), "inv", "is singular"),
        (lambda a: fs.linalg.solve(a, a[0]), "solve", "is singular"),
        (lambda a: fs.linalg.matrix_power(a, -3), "matrix_power", "is singular"),
        (lambda a: fs.linalg.cholesky(a, upper=True), "cholesky", "not positive definite"),
        (lambda a: fs.linalg.solve_triangular(a - 1, a, upper=True), "solve_triangular", "zero"),
        (lambda a: fs.linalg.cholesky_solve(a, a - 4), "cholesky_solve", "zero on the diagonal"),
        (lambda a: fs.linalg.svd(a * fs.inf).S, "svd", "NaN or inf"),
        (lambda a: fs.linalg.eigh(a * fs.nan).eigenvectors, "eigh", "NaN or inf"),
        (lambda a: fs.linalg.pinv(a * fs.inf), "pinv", "NaN or inf"),
        (lambda a: fs.linalg.norm(a * fs.nan, 2), "norm", "NaN or inf"),
    ],
)
def test_a_bad_matrix_is_found_at_the_call(action, op, problem):
    a = fs.asarray(SINGULAR, requires_grad=True)
    for call in (action, fs.jit(action), lambda a: fs.vmap(action)(a[None])):
        with pytest.raises(fs.linalg.LinAlgError, match=naming(op, action)) as caught:
            call(a)
        assert problem in str(caught.value)
    assert (a + 0).tolist() == SINGULAR


@pytest.mark.parametrize(
    ("action", "op"),
    [
        (lambda a: fs.linalg.slogdet(a).logabsdet, "gradient of slogdet"),
        (lambda a: fs.linalg.qr(a * 0).Q, "gradient of qr"),
    ],
)
def test_a_gradient_that_needs_an_inverse_names_the_forward_line(action, op):
    a = fs.asarray(SINGULAR, requires_grad=True)
    for call in (action(a).sum().backward, lambda: fs.grad(lambda x: action(x).sum())(a)):
        with pytest.raises(fs.linalg.LinAlgError, match=naming(op, action)):
            call()
    assert a.grad is None


def test_a_bad_index_is_found_at_the_call_of_a_transform_or_a_kernel():
    table, picks = fs.arange(3.0), fs.asarray([0, 5])

    @fs.kernel
    def look_up(table, k):
        return table[k]

    for call in (
        lambda: fs.vmap(lambda k: table[k])(picks),
        lambda: fs.vmap(fs.vmap(lambda k: table[k]))(picks[None]),
        lambda: fs.scan(lambda total, k: (total + table[k], None), 0.0, picks),
        lambda: look_up(table, picks),
        lambda: table[fs.arange(2000)[:, None] - fs.arange(2000)],
    ):
        with pytest.raises(IndexError):
            call()


def test_a_caught_error_leaves_the_buffers_usable():
    norm, table = fs.nn.BatchNorm1d(1), fs.arange(4.0)[:, None]
    with pytest.raises(IndexError):
        norm(table[fs.asarray([0, 9])])
    norm(table[fs.asarray([1, 3])])
    assert norm.running_mean.tolist() == pytest.approx([0.2])


def test_the_bad_matrix_of_a_stack_is_named():
    stack = fs.tile(fs.eye(2), (2, 3, 1, 1))
    stack[1, 2] = SINGULAR
    with pytest.raises(np.linalg.LinAlgError, match=r"matrix \[1, 2\] in the stack of shape"):
        fs.eval(fs.linalg.solve(stack, fs.ones(2)))


def test_integer_division_by_zero_gives_zero():
    x, zero = fs.asarray([-(2**63), 5]), fs.zeros(2, dtype=fs.int64)
    assert (x // zero).tolist() == (x % zero).tolist() == [0, 0]
    assert (x // (zero - 1)).tolist() == [-(2**63), -5]
