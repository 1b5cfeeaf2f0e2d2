"""`to_torch`, beside the same formulas in PyTorch and finite differences."""

import dataclasses
import math

import pytest

torch = pytest.importorskip("torch")

from support.pytorch import assert_like_eager, leaf  # noqa: E402
from torch.autograd import forward_ad, gradcheck, gradgradcheck  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import fusile as fs  # noqa: E402


def ours(x, w):
    return fs.log(fs.sum(fs.exp(x * w), axis=-1))


def theirs(x, w):
    return (x * w).logsumexp(-1)


@fs.kernel
def gate(x, w):
    if x < 0:
        return math.exp(x) * w
    return x * x * w


@fs.custom_vjp
def cube(x):
    return x * x * x


cube.defvjp(lambda x: (cube(x), x), lambda x, g: (3 * x * x * g,))


def recurrence(x, w):
    return fs.scan(lambda h, row: (fs.tanh(h * w + row),) * 2, w, x)[1]


@pytest.mark.parametrize(
    "function",
    [ours, gate, lambda x, w: cube(x * w).sum(), recurrence, lambda x, w: fs.sort(x * w)],
)
def test_two_orders_of_derivatives(function):
    args = leaf(2, 3, dtype=torch.float64), leaf(3, dtype=torch.float64)
    assert gradcheck(fs.to_torch(function), args, fast_mode=True)
    assert gradgradcheck(fs.to_torch(function), args, fast_mode=True)


def test_it_is_stabilised_at_any_size():
    function = fs.to_torch(ours)
    for n in 9, 10, 11, 30:
        assert_like_eager(
            theirs,
            (leaf(n, 4) * 300).detach().requires_grad_(),
            leaf(4),
            twin=function,
            rtol=1e-4,
            atol=1e-3,
        )


@dataclasses.dataclass
class Options:
    scale: float
    name: str


def test_nests_and_other_arguments_pass_through():
    @fs.to_torch
    def function(pair, options, *, power, activation):
        y = activation(pair["a"] * pair["b"][0]) ** power * options.scale
        return {"y": y, "rest": (options.name, y.shape[0], None, y > 0)}

    a, b = leaf(3), leaf(3)
    for scale, power, name in (2.0, 2, "tanh"), (3.0, 2, "tanh"), (3.0, 3, "sin"):
        found = function(
            {"a": a, "b": [b]}, Options(scale, name), power=power, activation=getattr(fs, name)
        )
        assert_close(found["y"], expected := getattr(torch, name)(a * b) ** power * scale)
        assert found["rest"][:3] == (name, 3, None) and torch.equal(found["rest"][3], expected > 0)


def test_each_call_keeps_the_state_and_the_draws_that_it_saw():
    state, x = {"scale": 1.0, "table": fs.ones(50)}, leaf(50)
    function = fs.to_torch(lambda x: x * x * fs.random.rand(50) * state["scale"] * state["table"])
    results = []
    for _ in range(3):
        results.append(function(x))
        state["scale"] += 1
        state["table"] *= 10
    assert results[2].mean() > 30 * results[0].mean()
    for y in results:
        for create_graph in False, True:
            (slope,) = torch.autograd.grad(y.sum(), x, retain_graph=True, create_graph=create_graph)
            assert_close(slope, 2 * y / x)


def test_a_function_may_read_values_and_keep_its_arguments():
    kept = []

    @fs.to_torch
    def function(x):
        kept.append(x)
        return fs.exp(x[x > 0]) if x.sum().item() > 0 else x

    x = torch.tensor([-1.0, 2, 3], requires_grad=True)
    function(x).sum().backward()
    assert_close(x.grad, x.exp() * (x > 0))
    same = function(y := -torch.ones(3))
    y += 5
    x.data.zero_()
    assert [x.tolist() for x in kept] == [[-1, 2, 3], [-1] * 3] and same.tolist() == [-1] * 3


def test_a_result_does_not_share_a_captured_tensors_memory():
    table = fs.asarray([1.0, 2])
    fs.to_torch(lambda: table)().zero_()
    assert table.tolist() == [1, 2]


def test_a_rule_may_read_its_cotangent():
    @fs.custom_vjp
    def doubled(x):
        return x * 2

    doubled.defvjp(lambda x: (x * 2, None), lambda _, g: (fs.asarray(g.numpy() * 2),))
    assert_like_eager(lambda x: x * 2, leaf(3), twin=fs.to_torch(doubled))


def test_torch_func():
    x, w, func = torch.randn(5, 3), torch.randn(3), torch.func
    for transform in [
        lambda f: func.vmap(f, (1, None))(x.t(), w),
        lambda f: func.vmap(func.grad(f, 1), (0, None))(x, w),
        lambda f: func.hessian(f)(x[0], w),
        lambda f: torch.autograd.grad(
            func.vmap(f, (0, None))(x, v := w.clone().requires_grad_()).sum(), v
        ),
    ]:
        assert_close(transform(fs.to_torch(ours)), transform(theirs))
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, x.sin())
        assert_close(*[forward_ad.unpack_dual(f(dual, w)) for f in (fs.to_torch(ours), theirs)])


@pytest.mark.parametrize(
    "backend, fullgraph", [("fusile", False), ("fusile", True), ("aot_eager", True)]
)
def test_inside_torch_compile(backend, fullgraph):
    torch._dynamo.reset()
    state = {"scale": 1.0}
    function = fs.to_torch(lambda x, w, shift: {"y": ours(x, w) * state["scale"] + shift})
    twin = torch.compile(
        lambda x, w: function(x.sin(), w, 2)["y"].cos(), backend=backend, fullgraph=fullgraph
    )
    for n, state["scale"] in (4, 1.0), (4, 2.0), (6, 3.0):
        assert_like_eager(
            lambda x, w: (theirs(x.sin(), w) * state["scale"] + 2).cos(),
            leaf(n, 3),
            leaf(3),
            twin=twin,
        )


def test_one_graph_cannot_follow_a_change_of_state():
    state = {"scale": 1.0}
    function = fs.to_torch(lambda x: x * state["scale"])

    def outer(x):
        state["scale"] += 1
        return function(x)

    with pytest.raises(Exception, match="leave out fullgraph"):
        torch.compile(outer, backend="eager", fullgraph=True)(torch.ones(1))
    torch._dynamo.reset()
    assert torch.compile(outer, backend="eager")(torch.ones(1)) == 2


@pytest.mark.parametrize(
    "call, kind, words",
    [
        (lambda: fs.to_torch(3), TypeError, "expected a function"),
        (
            lambda: fs.to_torch(lambda x: x.add_(1))(torch.ones(2)),
            TypeError,
            "writes to an argument",
        ),
        (lambda: fs.to_torch(fs.exp)(torch.ones(2).to_sparse()), TypeError, "sparse"),
        (lambda: fs.to_torch(fs.exp)(torch.ones(2, device="meta")), TypeError, "on meta"),
        (lambda: fs.to_torch(fs.take)(torch.ones(2), torch.tensor([5])), IndexError, "5"),
        (
            lambda: torch.func.vmap(fs.to_torch(fs.nn.functional.dropout))(torch.ones(2, 2)),
            RuntimeError,
            "noise",
        ),
    ],
)
def test_bad_calls(call, kind, words):
    with pytest.raises(kind, match=words):
        call()
