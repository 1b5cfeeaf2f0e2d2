"""Two libraries' tensors in one op give an error that names the bridges. Conversions work."""

import operator
import sys

import numpy as np
import pytest

import fusile as fs
from fusile import compat, nn
from fusile._base import settings
from fusile._base.hosts import require_host

torch = pytest.importorskip("torch")
OPERATORS = [operator.add, operator.imul, operator.matmul, operator.pow, operator.eq, operator.lt]


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")


@pytest.fixture(params=["torch", "jax"])
def theirs(request):
    name = "jax.numpy" if request.param == "jax" else "torch"
    return pytest.importorskip(name).asarray(np.eye(2, dtype=np.float32))


def refused():
    bridges = r'(?=.*torch\.compile\(f, backend="fusile"\))(?=.*fs\.to_torch)(?=.*fs\.to_jax)'
    return pytest.raises(TypeError, match=bridges + r".*(fs\.asarray|load_state_dict)")


@pytest.mark.parametrize("wrap", [lambda f: f, fs.jit], ids=["plain", "jit"])
def test_operators_in_either_order(theirs, wrap):
    for op in OPERATORS:
        for pair in [(fs.eye(2), theirs), (theirs, fs.eye(2))]:
            with refused():
                wrap(lambda a, b, op=op: op(a, b))(*pair)


@pytest.mark.parametrize(
    "use",
    [
        fs.exp,
        fs.jit(lambda x: fs.exp(x)),
        fs.vmap(fs.exp),
        fs.grad(fs.sum),
        lambda x: fs.sum([[x]]),
        lambda x: fs.softmax(x, dim=0),
        lambda x: fs.concat([fs.eye(2), x]),
        lambda x: fs.eye(2).copy_(x),
        lambda x: fs.eye(2)[x > 0],
        lambda x: nn.Softmax(0)(x),
        lambda x: nn.functional.gaussian_nll_loss(fs.eye(2), fs.eye(2), x),
        lambda x: nn.Module().register_buffer("x", x),
        lambda x: fs.optim.SGD([x], lr=1),
    ],
)
def test_our_functions_refuse_their_tensors(theirs, use):
    with refused():
        use(theirs)


@pytest.mark.parametrize(
    "use",
    [
        lambda x: torch.add(torch.eye(2), x),
        lambda x: torch.cat([torch.eye(2), x]),
        lambda x: torch.nn.functional.linear(x, torch.eye(2)),
        lambda x: torch.nn.LayerNorm(2)(x),
        fs.jit(lambda x: torch.exp(x)),
    ],
)
def test_pytorchs_functions_refuse_our_tensors(use):
    with refused():
        use(fs.eye(2))


@pytest.mark.parametrize("wrap", [lambda f: f, fs.jit], ids=["plain", "jit"])
def test_a_layer_takes_a_batch_that_needs_no_gradient(wrap):
    layer, x, labels = nn.Linear(2, 2), torch.randn(3, 2), torch.tensor([0, 1, 1])
    loss = wrap(lambda x, labels: nn.functional.cross_entropy(layer(x), labels))
    assert loss(x, labels) == loss(fs.asarray(x), fs.asarray(labels))
    with refused():
        loss(x.requires_grad_(), labels)


def test_jaxs_tracers_are_refused():
    jax = pytest.importorskip("jax")
    with refused():
        jax.jit(lambda x: fs.exp(x))(1.0)


@pytest.mark.parametrize(
    "use",
    [
        lambda layer: setattr(nn.Module(), "child", layer),
        lambda layer: setattr(nn.Module(), "weight", layer.weight),
        lambda layer: setattr(nn.Linear(2, 2), "weight", layer.weight.data),
        lambda layer: nn.Module().add_module("child", layer),
        lambda layer: nn.Sequential(nn.ReLU(), layer),
        lambda layer: nn.ModuleDict({"child": layer}),
        lambda layer: nn.ParameterList(layer.parameters()),
        lambda layer: fs.optim.Adam(layer.parameters()),
        lambda layer: fs.optim.Adam([{"params": layer.weight}]),
        lambda layer: nn.utils.clip_grad_norm_(layer.parameters(), 1.0),
    ],
)
def test_their_layers_and_parameters_are_refused(use):
    with refused():
        use(torch.nn.Linear(2, 2))


def test_conversions_work(theirs):
    conversions = [fs.asarray, fs.array, fs.tensor, fs.Tensor, fs.from_dlpack, nn.Parameter]
    conversions += [fs.jit(lambda x: fs.asarray(x) * 1), lambda x: fs.asarray([x])[0]]
    for convert in conversions:
        assert (convert(theirs) + fs.eye(2)).tolist() == [[2, 0], [0, 2]]
    for convert in (torch.from_dlpack, torch.asarray, torch.tensor):
        assert convert(fs.eye(2)).equal(torch.eye(2))


def test_states_and_datasets_are_converted():
    source, layer = torch.nn.Linear(2, 2), nn.Linear(2, 2)
    layer.load_state_dict(source.state_dict())
    samples = torch.utils.data.TensorDataset(torch.eye(2))
    wanted = source(torch.eye(2)).detach()
    for size in (2, None):
        found = [layer(x).detach() for (x,) in fs.data.DataLoader(samples, batch_size=size)]
        np.testing.assert_allclose(fs.stack(found).reshape(2, 2), wanted, atol=1e-6)


def test_the_dialect_cannot_follow_pytorch():
    assert require_host("to_torch", "torch") is torch
    with pytest.raises(ImportError, match=r"already imported.*to_torch"):
        compat.install("torch")


def test_the_bridges_cannot_follow_the_dialect(monkeypatch):
    from fusile.compat import torch as dialect

    monkeypatch.setitem(sys.modules, "torch", dialect)
    with pytest.raises(ImportError, match=r"\[to_torch\] .*real PyTorch.*dialect"):
        require_host("to_torch", "torch")
    with pytest.raises(AttributeError, match=r"torch\.compile .*dialect.*real PyTorch"):
        dialect.compile(abs, backend="fusile")


def test_a_missing_host_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    with pytest.raises(ImportError, match=r"fusile\[jax\]"):
        require_host("to_jax", "jax")


def test_looking_for_their_layers_does_not_stop_a_trace():
    @fs.jit
    def step(module, x):
        module.last = module.marker
        return x * 2

    module = nn.Module()
    module.marker = object()
    step(module, fs.ones(2))
    assert step.replay_info().why_plain is None
