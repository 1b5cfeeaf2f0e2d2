"""`torch.compile(backend="fusile")` keeps PyTorch's semantics. The oracle is eager PyTorch."""

import copy
import gc
import subprocess
import sys
import weakref
from functools import partial

import pytest

torch = pytest.importorskip("torch")

from support.pytorch import assert_like_eager, compiled, leaf  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.testing import assert_close  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

import fusile as fs  # noqa: E402
from fusile._backends.cpu.plan import CpuPlan  # noqa: E402
from fusile._runtime import plans  # noqa: E402


@pytest.fixture(autouse=True)
def afresh():
    torch._dynamo.reset()
    torch.manual_seed(0)
    fs.torch_fallbacks(clear=True)


@pytest.fixture
def runs(monkeypatch):
    """The addresses of the inputs of each plan that runs."""
    found, run = [], CpuPlan.run

    def noted(plan, inputs, *rest):
        found.append([x.address for x in inputs])
        run(plan, inputs, *rest)

    monkeypatch.setattr(CpuPlan, "run", noted)
    return found


def pairs_loss(x, y):
    return -(-((x[:, None] - y[None]) ** 2).sum(2)).exp().sum(1).log().mean()


def test_it_is_found_with_no_import_and_fusile_imports_no_host():
    source = """
import sys, torch
f = torch.compile(lambda x: x.exp().sum().log(), backend="fusile")
assert f(torch.tensor([1000.0])) == 1000 and "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", source], check=True)
    source = "import sys, fusile; fusile.to_torch; assert not {'torch', 'jax'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", source], check=True)


def test_a_loss_is_stabilised_and_has_its_gradient_in_one_pass_on_the_same_memory(runs):
    x, y = leaf(40, 3), torch.randn(50, 3) + 30
    assert pairs_loss(x, y).isinf()
    (loss := compiled(pairs_loss)(x, y)).backward()
    assert len(runs) == 1 and {x.data_ptr(), y.data_ptr()} <= set(runs[0])
    exact = x.detach().double().requires_grad_()
    expected = -(-((exact[:, None] - y[None]) ** 2).sum(2)).logsumexp(1).mean()
    expected.backward()
    assert_close((loss, x.grad), (expected.float(), exact.grad.float()), rtol=1e-3, atol=1e-5)
    with fs.strict():
        assert compiled(pairs_loss)(x, y).isinf()


def test_a_streamed_value_is_not_saved():
    x, y, sizes = leaf(1500, 3), leaf(1500, 3), []

    def kernel_sums(x, y):
        return (-((x[:, None] - y[None]) ** 2).sum(2)).exp().sum(1)

    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        compiled(kernel_sums)(x, y)
    assert sizes and sum(sizes) < 20 * 1500
    assert_like_eager(kernel_sums, x, y, rtol=1e-4, atol=1e-3)


def written_through_views(x):
    y = x * 2
    y[1:, 0] = 5
    y.t()[2].mul_(3)
    return y, y.view(-1)[::2], y.sum(0)


def written_without_history(x):
    y = x * 2
    with torch.no_grad():
        y.mul_(3)
        top = x.amax(0)
    y.data.add_(1)
    return y * top, top, y.detach()


def written_inputs(x, total, rows):
    total += x.detach().sum(0)
    rows[1].zero_()
    return x * total.clone(), rows.t()


def with_draws(x):
    return F.dropout(x, 0.3) + torch.randn_like(x) * torch.rand(4), torch.rand(2)


def with_autocast(x, w):
    with torch.autocast("cpu"):
        y = x @ w.t()
    return y, y.float().sum()


def channels_last(x, w):
    return F.conv2d(x, w).relu(), x * 2


PROGRAMS = [
    (written_through_views, [leaf(3, 4)]),
    (written_without_history, [leaf(3, 4)]),
    (written_inputs, [leaf(3, 4), torch.ones(4), torch.ones(4, 3).t()]),
    (with_draws, [leaf(8, 4)]),
    (with_autocast, [leaf(3, 4), leaf(5, 4)]),
    (channels_last, [leaf(2, 3, 5, 6).to(memory_format=torch.channels_last), leaf(4, 3, 2, 2)]),
    (lambda x, y, z: (x * y + z, x, x + 0, x + 0), [leaf(4, 3).t(), leaf(3, 4), torch.ones(4)]),
    (lambda x, unused, n: (x * n).sum(), [leaf(3), leaf(3), torch.arange(3)]),
    (lambda x, y: (x + y).sum(), [leaf(3), leaf(3)]),
    (lambda x: (x * torch.tensor([1.0, 2.0]), x.sum()), [leaf(0, 2)]),
    (lambda z: (z * z).abs(), [leaf(3, dtype=torch.complex64)]),
]


@pytest.mark.parametrize("function, args", PROGRAMS)
def test_programs_match_eager_with_no_fallback(function, args):
    tolerances = {"rtol": 2e-2, "atol": 2e-2} if function is with_autocast else {}
    assert_like_eager(function, *args, **tolerances)


def test_inputs_with_gaps_and_broadcasts():
    base, function = leaf(6, 8), lambda x, y: (x * y).tanh()
    for y in torch.randn(4).expand(3, 4), leaf(4).expand(3, 4), torch.randn(3, 8)[:, ::2]:
        wanted = [x for x in (base, y) if x.requires_grad]
        found, expected = (f(base[::2, 1::2], y) for f in (compiled(function), function))
        assert_close(found, expected)
        assert_close(*[torch.autograd.grad(z.sum(), wanted) for z in (found, expected)])
    assert not fs.torch_fallbacks()


def test_results_alias_what_they_would_in_eager_code():
    x = torch.zeros(2, 3)
    row, y, column, same = compiled(lambda x: (x[0], y := x + 1, y[:, 0], x + 1))(x)
    row += 5
    column += 2
    assert x[0].tolist() == [5] * 3 and y[0].tolist() == [3, 1, 1] and same[0].tolist() == [1] * 3


def test_inputs_that_share_memory_see_each_others_writes():
    def function(a, b):
        a.add_(1)
        return b * 2

    x = torch.zeros(6)
    assert compiled(function)(x[:4], x[2:]).tolist() == [2, 2, 0, 0]
    assert compiled(function)(x[:2], x[2:]).tolist() == [2, 2, 0, 0]
    assert x.tolist() == [2, 2, 1, 1, 0, 0]


def test_a_write_to_an_input_with_history_is_differentiated():
    inner = compiled(lambda y: y.mul_(y.sin().sum()).cos())
    assert_like_eager(
        lambda x: (y := x * 2, y.mul_(y.clone().sin().sum()).cos()),
        leaf(5),
        twin=lambda x: (y := x * 2, inner(y)),
    )


def test_large_state_is_updated_in_place_and_swapped_safely(runs):
    def function(a, b):
        old = a + 1
        a.copy_(b * 2)
        b.copy_(old)
        return old * 3

    a, b = torch.randn(2, 1 << 17).unbind()
    assert_like_eager(function, a, b)
    version, expected = a._version, a * 2
    compiled(lambda a: a.mul_(2))(a)
    assert torch.equal(a, expected) and a._version > version


@pytest.mark.parametrize("finish", [torch.sum, torch.sin])
def test_changing_a_saved_input_is_an_error_and_changing_another_is_not(finish):
    function = compiled(lambda x, w, b, queue: finish(x * w) + finish(x * queue.clone()) + b.sum())
    x, w, b, queue = leaf(4), torch.ones(4), torch.ones(4), torch.ones(4)
    y = function(x, w, b, queue).sum()
    b.add_(1), queue.add_(1)
    y.backward()
    assert_close(x.grad, torch.autograd.grad(2 * finish(x).sum(), x)[0])
    y = function(x, w, b, queue).sum()
    w.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.backward()


@pytest.mark.parametrize("finish", [torch.sum, torch.sin])
def test_retain_graph_and_any_cotangent(finish):
    x, function = leaf(4), lambda x: finish(x.exp() * x)
    y, expected = compiled(function)(x), function(x)
    for scale in 1.0, 1.0, 0.0, -2.5:
        seed = torch.full_like(y, scale)
        (found,) = torch.autograd.grad(y, x, seed, retain_graph=True)
        assert_close(found, torch.autograd.grad(expected, x, seed, retain_graph=True)[0])
        found.zero_()
    y.sum().backward()
    with pytest.raises(RuntimeError, match="second time"):
        y.sum().backward()


def test_an_unused_result_sends_no_gradient():
    x, w = torch.zeros(3, requires_grad=True), leaf(3)
    used, _ = compiled(lambda x, w: (x * 2, x.sqrt() * w))(x, w)
    used.sum().backward()
    assert x.grad.tolist() == [2, 2, 2] and w.grad is None


def test_gradients_of_gradients_use_the_same_draws():
    def penalty(function):
        def outer(x, w):
            (slope,) = torch.autograd.grad(function(x, w).sum(), x, create_graph=True)
            return (slope**2).sum()

        return outer

    for function in (lambda x, w: F.dropout(x @ w).tanh(), lambda x, w: (x @ w).tanh().sum()):
        assert_like_eager(
            penalty(function), leaf(3, 4), leaf(4, 4), twin=penalty(compiled(function))
        )
    x = leaf(3, dtype=torch.float64)
    assert torch.autograd.gradgradcheck(compiled(lambda x: x.exp().sum().log() * x), x)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, g):
        return -g


@torch.compiler.allow_in_graph
def hidden_reversal(x):
    return Reversed.apply(x)


def hooked(x):
    y = x.sin()
    y.register_hook(lambda g: g * 3)
    return y.exp()


def reshaped_in_place(x):
    y = x.sin()
    first = y[0]
    y.t_()
    return y * 2, first


def broken(x):
    y = x.sin()
    return y.exp() if y.sum().item() > -100 else y


@pytest.mark.parametrize(
    "function, fallbacks",
    [
        (lambda x: x.cummax(0)[0].exp(), ["aten.cummax.default"]),
        (lambda x: Reversed.apply(x.sin()).exp(), ["autograd_function_apply"]),
        (lambda x: hidden_reversal(x.sin()).exp(), ["hidden_reversal"]),
        (reshaped_in_place, ["aten.t_.default"]),
        (broken, []),
    ],
)
def test_what_runs_in_pytorch_keeps_its_gradient_and_is_listed(function, fallbacks):
    assert_like_eager(function, leaf(3, 4), fallbacks=fallbacks)
    assert all("test_compile.py:" in x.line for x in fs.torch_fallbacks())


def test_hooks_checkpoints_and_data_dependent_shapes():
    x, inner = leaf(3, 4), compiled(lambda x: (x @ x.t()).tanh())
    for function, twin in [
        (hooked, compiled(hooked)),
        (lambda x: (x @ x.t()).tanh(), lambda x: checkpoint(inner, x, use_reentrant=False)),
        (f := lambda x: checkpoint(torch.sin, x * 2, use_reentrant=False).exp(), compiled(f)),
        (f := lambda x: x.sin()[x > 0].exp().sum() * x, compiled(f, fullgraph=True)),
        (f := lambda x: torch.func.vmap(torch.func.grad(lambda r: r.sin().sum()))(x), compiled(f)),
    ]:
        found, expected = twin(x), function(x)
        assert_close(found, expected)
        assert_close(*[torch.autograd.grad(y.sum(), x) for y in (found, expected)])


def test_an_error_is_pytorchs_own_and_changes_nothing():
    def function(total, x, index):
        picked = x.gather(0, index)
        total += 1
        return picked

    total = torch.zeros(1)
    for index in 7, -1:
        with pytest.raises(RuntimeError, match="out of bounds"):
            compiled(function)(total, torch.ones(3), torch.tensor([index]))
    assert total == 0


def test_modes_of_the_caller():
    x, function = leaf(3), compiled(lambda x: x.sin() * 2)
    with torch.no_grad():
        assert not function(x).requires_grad
    with torch.inference_mode():
        assert_close(function(torch.ones(3)).add_(1), torch.ones(3).sin() * 2 + 1)
    assert function(x).mul_(2).requires_grad and not fs.torch_fallbacks()


def test_new_sizes_and_numbers_are_neither_compiled_nor_planned(monkeypatch):
    def function(x, w, scale):
        y = (x @ w).view(-1, 2)[1:].softmax(0) * scale / x.shape[0] ** 0.5
        return y, y.t().reshape(-1)[: x.shape[0]]

    twin, w = compiled(function), leaf(4, 6)
    for k, n in enumerate([50, 51, 52, 53, 45, 47, 60]):
        if k == 4:
            monkeypatch.setattr(plans, "_generic_plan", None)
            monkeypatch.setattr("fusile._transforms.jit.function.Trace", None)
        with torch._dynamo.config.patch(error_on_recompile=k >= 4):
            assert_like_eager(function, leaf(n, 4), w, 0.1 * n, twin=twin)


@pytest.mark.parametrize("optimizer_of", [partial(torch.optim.SGD, momentum=0.9), torch.optim.Adam])
def test_a_whole_training_step(optimizer_of):
    model = nn.Sequential(
        nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(), nn.Linear(8, 3)
    )
    batches, ends = [(torch.randn(16, 6), torch.randint(3, (16,))) for _ in range(3)], []
    for wrap in compiled, lambda f: f:
        own = copy.deepcopy(model)
        optimizer = optimizer_of(own.parameters(), 0.01)

        def step(x, labels, own=own, optimizer=optimizer):
            optimizer.zero_grad()
            (loss := F.cross_entropy(own(x), labels)).backward()
            optimizer.step()
            return loss.detach()

        torch.manual_seed(1)
        ends.append(([wrap(step)(*batch) for batch in batches], own.state_dict()))
    assert_close(*ends)
    assert not fs.torch_fallbacks()


def test_a_recurrent_layer_is_whole(runs):
    layer = nn.LSTM(3, 5, batch_first=True)
    twin = compiled(function := lambda x: layer(x)[0])
    for length in 12, 9, 15:
        runs.clear()
        assert_like_eager(function, leaf(2, length, 3), twin=twin)
        assert runs


def test_a_known_call_makes_no_tensor_of_ours(monkeypatch):
    def function(x, state):
        old = state.clone()
        state.mul_(0.5).add_(x.detach())
        return (x * old).sum(), old

    twin = compiled(function)
    assert_like_eager(function, leaf(5), torch.randn(5), twin=twin)
    monkeypatch.setattr("fusile._interop.pytorch.variants.borrowed", None)
    assert_like_eager(function, leaf(5), torch.randn(5), twin=twin)


def test_inference_mode_inside_a_graph():
    def function(x):
        with torch.inference_mode():
            scale = x.exp().sum()
        return x * scale.clone(), scale

    found, expected = compiled(function)(x := leaf(4)), function(x)
    assert_close(found, expected)
    assert_close(*[torch.autograd.grad(y[0].sum(), x) for y in (found, expected)])


def test_kernels_run_on_pytorchs_threads_from_any_thread():
    source = """
import threading, torch
from concurrent.futures import ThreadPoolExecutor
f, x = torch.compile(lambda x: (x @ x).tanh(), backend="fusile"), torch.randn(400, 400)
first = f(x)
torch.testing.assert_close(first, (x @ x).tanh(), atol=1e-3, rtol=0)
with ThreadPoolExecutor(3) as pool:
    assert all(torch.equal(y, first) for y in pool.map(f, [x] * 30))
for threads in 1, 3:
    torch.set_num_threads(threads)
    assert torch.equal(f(x), first)
assert not [x for x in threading.enumerate() if "fusile" in x.name]
"""
    if sys.platform != "linux":
        pytest.skip("only there has PyTorch been seen to use GNU's OpenMP")
    subprocess.run([sys.executable, "-c", source], check=True)


def test_a_finished_backward_pass_keeps_no_input():
    function, w = compiled(lambda x, b, w: (x * w).sin().sum() + b.sum()), leaf(4)
    gc.collect()
    for _ in range(2):
        x, b = torch.ones(4), torch.ones(4)
        (loss := function(x, b, w)).backward()
    references = [weakref.ref(x), weakref.ref(b)]
    del x, b
    assert loss.grad_fn and [x() for x in references] == [None, None]
