"""`x.data = y` and `nn.Parameter(y)` share elements as they do in PyTorch."""

import weakref

import numpy as np
import pytest

import fusile as fs
from fusile import nn

pytestmark = pytest.mark.usefixtures("backend")


def descend(parameter, wrap=lambda f: f):
    """A step that takes 1 from each element."""
    optimizer = fs.optim.SGD([parameter], lr=1)
    wrap(lambda: (optimizer.zero_grad(), parameter.sum().backward(), optimizer.step()))()


def test_earlier_views_keep_the_old_elements():
    p, average = nn.Parameter([1.0, 2.0]), fs.zeros(2)
    backup, first = p.data, p.data[:1]
    p.data = average
    average += 5
    first += 1
    assert (p.tolist(), backup.tolist()) == ([5, 5], [2, 2])
    p.data = backup
    descend(p)
    assert (p.tolist(), first.tolist(), average.tolist()) == ([1, 1], [1], [5, 5])


@pytest.mark.parametrize("wrap", [lambda f: f, fs.jit], ids=["plain", "jit"])
@pytest.mark.parametrize("how", ["data", "Parameter"])
def test_tied_weights_see_each_others_steps_and_keep_their_own_gradients(how, wrap):
    a = nn.Parameter([[1.0, 2.0]])
    b = nn.Parameter(a.T if how == "Parameter" else fs.zeros(5))
    if how == "data":
        b.data = a.data.T
    descend(b, wrap)
    assert (a.tolist(), a.grad) == ([[0, 1]], None)
    descend(a, wrap)
    assert b.tolist() == [[-1], [0]]
    assert wrap(lambda: a.data.add_(1).sum() + b.data.sum())().item() == 2


def test_parameters_can_be_views_of_one_flat_tensor():
    flat = fs.arange(4.0)
    fs.eval(flat)
    a, b = nn.Parameter(flat[:2]), nn.Parameter(flat[2:].reshape(2, 1))
    fs.eval(a, b)
    flat[3] = 7.0
    descend(a)
    assert (flat.tolist(), b.tolist()) == ([-1, 0, 2, 7], [[2], [7]])
    a.detach().numpy(copy=False)[0] = 4
    assert flat[0].item() == 4


def test_a_view_with_a_history_still_reaches_its_parameter():
    p = nn.Parameter([1.0, 2.0])
    head = p[:1]
    p.data = fs.zeros(2)
    (3 * head).sum().backward()
    assert (head.tolist(), p.grad.tolist()) == ([1], [3, 0])


def test_a_broadcast_or_an_array_is_copied():
    one, array = fs.ones(1), np.ones(2, "f")
    for p in nn.Parameter(one.expand(2)), nn.Parameter(array):
        descend(p)
    assert (one.item(), array.tolist()) == (1, [1, 1])


def test_swapping_again_and_again_holds_nothing_more():
    p, q = nn.Parameter([1.0]), nn.Parameter([2.0])
    p.data = old = fs.zeros(1)
    old = weakref.ref(old)
    for _ in range(2001):
        p.data, q.data = q.data, p.data
        descend(p) if _ == 2000 else None
    assert (p.item(), q.item(), old()) == (1, 0, None)
