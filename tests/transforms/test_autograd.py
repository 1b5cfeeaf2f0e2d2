"""`fs.autograd`, hooks and registered trees."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.replays import replayed

import fusile as fs

pytestmark = pytest.mark.usefixtures("backend")


def leaf(*values):
    return fs.tensor(values, fs.float64, requires_grad=True)


def test_grad_of_leaves_results_and_views():
    x, unused = leaf(1, 2), leaf(0)
    y = 3 * x
    dx, dy, dview, none = fs.autograd.grad((y * y).sum(), [x, y, y[1:], unused], allow_unused=True)
    assert (dx.tolist(), dy.tolist(), dview.tolist(), none) == ([18, 36], [6, 12], [12], None)
    assert x.grad is None
    with pytest.raises(RuntimeError, match="allow_unused"):
        fs.autograd.grad((x * x).sum(), unused)


def test_grad_twice():
    x = leaf(2, 3)
    (slope,) = fs.autograd.grad(x**3, x, fs.ones(2), create_graph=True)
    slope.sum().backward()
    assert x.grad.tolist() == [12, 18]


def test_a_result_that_stabilising_led_around_has_its_gradient():
    y = fs.exp(leaf(0, 0))
    assert fs.autograd.grad(fs.log(y.sum()), y)[0].tolist() == [0.5, 0.5]
    y = fs.exp(leaf(0, 0))
    y.retain_grad()
    fs.log(y.sum()).backward()
    assert y.grad.tolist() == [0.5, 0.5]


def test_backward_from_several_tensors():
    x = leaf(1, 2)
    fs.autograd.backward([x * 2, (x * x).sum()], [fs.ones(2), None])
    assert x.grad.tolist() == [4, 6]


def test_hooks_see_every_use_and_may_replace_the_gradient():
    x, seen = leaf(1, 2), []
    y = x * 1
    early = y.sum()
    y.register_hook(lambda g: seen.append(g.tolist()))
    with x.register_hook(lambda g: g * 10):
        (early + 2 * y.sum()).backward()
    x.sum().backward()
    assert (seen, x.grad.tolist()) == ([[3, 3]], [31, 31])


def test_released_results_are_constants():
    w = leaf(2)
    state = w * w
    loss = state.sum()
    loss.backward()
    fs.autograd.release(loss)
    assert not state.requires_grad
    w.grad = None
    (state * w).sum().backward()
    assert w.grad.tolist() == [4]
    grown, w.grad = fs.exp(w), None
    product = grown * w  # which stabilising builds from the exponent
    fs.autograd.release(grown)
    product.backward()
    assert_allclose(w.grad, np.exp([2]))
    assert (w * 2).detach_().requires_grad is False


class Cube(fs.autograd.Function):
    @staticmethod
    def forward(ctx, x, scale):
        y = fs.asarray(np.asarray(x) ** 3 * scale)
        ctx.save_for_backward(x, y)
        return y, fs.argmax(x), x * 0

    @staticmethod
    def backward(ctx, g, _, unused):
        x, y = ctx.saved_tensors
        return 3 * g * y / x + unused, None


def test_a_function_has_derivatives_of_both_orders():
    x = leaf(1, 2)
    y, position, _ = Cube.apply(x, 2)
    (slope,) = fs.autograd.grad(y.sum(), x, create_graph=True)
    assert int(position) == 1
    assert_allclose(slope, [6, 24])
    assert_allclose(fs.autograd.grad(slope.sum(), x)[0], [12, 24])


def test_a_function_that_works_in_place():
    class Double(fs.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(2)

        @staticmethod
        def backward(ctx, g):
            return 5 * g

    x = leaf(1)
    y = x + 1
    assert Double.apply(y) is y
    y.backward()
    assert (y.tolist(), x.grad.tolist()) == ([4], [5])


def test_transforms_see_inside_a_registered_class():
    class Box:
        def __init__(self, tensor, label):
            self.tensor, self.label = tensor, label

    fs.register_pytree_node(Box, lambda b: ([b.tensor], b.label), lambda k, xs: Box(xs[0], k))
    doubled = replayed(lambda box: Box(2 * box.tensor, box.label + "!"))
    for k in 1, 2:
        result = doubled(Box(fs.full(1, k), "a"))
        assert (result.tensor.tolist(), result.label) == ([2 * k], "a!")


@pytest.mark.parametrize("is_result", [False, True])
@pytest.mark.parametrize("same", [fs.Tensor.clone, fs.positive, lambda x: fs.concat([x])])
def test_a_copy_has_a_gradient_of_its_own(same, is_result):
    x = fs.ones(1, requires_grad=True)
    a, b = same(source := 2 * x if is_result else x), same(source)
    a.register_hook(lambda g: 10 * g)
    slopes = fs.autograd.grad((a + 3 * b).sum(), [b, source])
    assert [g.item() for g in slopes] == [3, 13]
