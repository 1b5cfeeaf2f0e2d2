"""Modules, their state and the basic layers."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusile as fs
from fusile import nn
from fusile.nn import functional as F

pytestmark = pytest.mark.usefixtures("backend")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", fs.zeros((), dtype=fs.int64))
        self.body = nn.Sequential(nn.Linear(3, 4), nn.ReLU(), nn.Linear(4, 2, bias=False))
        self.scale = nn.Parameter(fs.ones(2))
        self.register_buffer("shift", fs.zeros(2), persistent=False)
        self.plain = fs.ones(1)

    def forward(self, x):
        self.calls += 1
        return self.body(x) * self.scale + self.shift


PARAMETERS = ["scale", "body.0.weight", "body.0.bias", "body.2.weight"]
SAVED = ["scale", "calls", "body.0.weight", "body.0.bias", "body.2.weight"]
X = np.linspace(-1, 1, 15, dtype="float32").reshape(5, 3)


def names(pairs):
    return [name for name, _ in pairs]


def values(module):
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}


def test_members_come_in_pytorchs_order():
    net = Net()
    assert names(net.named_parameters()) == PARAMETERS
    assert names(net.named_parameters("net", recurse=False)) == ["net.scale"]
    assert names(net.named_buffers()) == ["calls", "shift"]
    assert names(net.named_children()) == ["body"]
    assert names(net.named_modules()) == ["", "body", "body.0", "body.1", "body.2"]
    assert list(net.state_dict()) == SAVED
    assert next(net.parameters()) is net.scale
    assert next(net.buffers()) is net.calls


def test_apply_visits_children_first():
    net, visited = Net(), []
    assert net.apply(visited.append) is net
    assert visited == [*net.body, net.body, net]


def test_members_can_be_replaced_and_removed():
    net = Net()
    net.scale = nn.Parameter(fs.zeros(2))
    net.calls = fs.tensor(7)
    assert list(net.state_dict()) == SAVED
    assert values(net)["calls"] == 7
    net.body[0].bias = None
    del net.scale
    net.plain = nn.Parameter(fs.ones(1))
    assert names(net.named_parameters()) == ["plain", "body.0.weight", "body.2.weight"]
    assert not hasattr(net, "scale")


def test_a_parameter_can_be_updated_in_place_as_an_attribute():
    net = Net()
    with fs.no_grad():
        net.scale -= 3
    assert values(net)["scale"] == [-2, -2]
    assert net.scale.requires_grad


def test_properties_keep_their_setters():
    class Positive(nn.Module):
        @property
        def scale(self):
            return fs.exp(self.log_scale)

        @scale.setter
        def scale(self, value):
            self.log_scale = nn.Parameter(fs.log(value))

    module = Positive()
    module.scale = fs.ones(1)
    assert values(module) == {"log_scale": [0]}


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda net: setattr(net, "scale", net.scale * 2), TypeError, "nn.Parameter or None"),
        (lambda net: setattr(net, "body", abs), TypeError, "nn.Module or None"),
        (lambda net: setattr(net, "calls", 3), TypeError, "tensor or None, got int"),
        (lambda net: net.register_buffer("a.b", fs.ones(1)), KeyError, "dot"),
        (lambda net: net.register_buffer("scale", fs.ones(1)), KeyError, "already exists"),
        (lambda net: net.register_parameter("p", fs.ones(1)), TypeError, "got Tensor"),
        (lambda net: net.add_module("forward", nn.ReLU()), KeyError, "already exists"),
        (lambda net: net.train("yes"), ValueError, "'yes'"),
        (lambda net: net.to(fs.int32), TypeError, "int32"),
        (lambda net: net.to("tpu"), ValueError, "'tpu'"),
        (lambda net: net.body[3], IndexError, "3 modules"),
        (lambda net: net.body(fs.ones((5, 4))), ValueError, r"\[linear\].*\(5, 4\).*\(4, 3\)"),
        (lambda net: nn.Module()(1), NotImplementedError, "forward"),
        (lambda net: nn.Sequential(nn.ReLU), TypeError, "expected an nn.Module"),
        (lambda net: nn.Linear(2.5, 3), TypeError, r"\[Linear\].*2.5"),
        (lambda net: nn.Parameter(fs.arange(3)), TypeError, "int64"),
    ],
)
def test_mistakes_are_explained_and_change_nothing(mistake, kind, words):
    net = Net()
    before = values(net)
    with pytest.raises(kind, match=rf"{words}.*test_nn\.py"):
        mistake(net)
    assert values(net) == before


def test_forgetting_to_initialise_the_base_class():
    class Forgetful(nn.Module):
        def __init__(self):
            self.size = 3
            self.layer = nn.Linear(3, 3)

    with pytest.raises(AttributeError, match=r"Forgetful.*super\(\).__init__\(\)"):
        Forgetful()


def test_train_and_eval_reach_every_descendant():
    net = Net()
    assert [module.training for module in net.eval().modules()] == [False] * 5
    assert [module.training for module in net.train().modules()] == [True] * 5


def test_zero_grad_and_freezing():
    net = Net()
    net.body.requires_grad_(False)
    net(X).sum().backward()
    assert [p.grad is not None for p in net.parameters()] == [True, False, False, False]
    net.zero_grad(set_to_none=False)
    assert net.scale.grad.tolist() == [0, 0]
    (net.scale**2).sum().backward(create_graph=True)
    net.zero_grad(set_to_none=False)
    assert not net.scale.grad.requires_grad
    net.zero_grad()
    assert net.scale.grad is None


def test_to_converts_floats_in_place():
    net = Net()
    scale, output = net.scale, net(X)
    output.sum().backward()
    assert net.to("cpu", fs.float64) is net
    assert net.scale is scale
    assert scale.requires_grad
    assert {x.dtype for x in [*net.parameters(), scale.grad, net.shift]} == {fs.float64}
    assert net.calls.dtype == fs.int64
    assert_allclose(net(X), output, atol=1e-6)


def test_complex_members_are_kept_and_loaded():
    module = nn.ParameterList([fs.tensor([1j]), fs.ones(1)]).double()
    module.load_state_dict({"0": fs.tensor([2j]), "1": fs.zeros(1)})
    assert [(x.dtype, x.item()) for x in module] == [(fs.complex64, 2j), (fs.float64, 0)]


def test_state_dict_gives_detached_views():
    net = Net()
    state = net.state_dict()
    state["scale"] += 1
    assert not state["scale"].requires_grad
    assert net.scale.tolist() == [2, 2]
    assert net.scale.requires_grad


@pytest.mark.parametrize("convert", [lambda x: x, np.asarray, lambda x: np.asarray(x, "float64")])
def test_load_state_dict_copies_into_the_same_tensors(convert):
    source, net = Net(), Net()
    source(X)
    weight, expected = net.body[0].weight, values(source)
    assert net.load_state_dict({k: convert(v) for k, v in source.state_dict().items()}) == ([], [])
    source(X)
    assert values(net) == expected
    assert net.body[0].weight is weight
    assert weight.dtype == fs.float32
    assert weight.requires_grad


def test_assign_takes_the_saved_tensors_as_they_are():
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.BatchNorm1d(2))
    model[1].weight = model[0].weight
    model[0].bias.requires_grad_(False)
    saved = {name: x.double() + 1 for name, x in model.state_dict().items()}
    saved["1.bias"] = nn.Parameter(saved["1.bias"])
    with pytest.raises(RuntimeError, match=r"unchanged: '2\.bias' holds int64"):
        model.load_state_dict(saved | {"2.bias": np.ones(2, "int64")}, assign=True)
    assert model[0].weight.dtype == fs.float32
    model.load_state_dict(saved, assign=True)
    for name, x in model.state_dict().items():
        assert x.dtype == fs.float64 and fs.array_equal(x, saved[name])
    assert model[1].bias is saved["1.bias"] and model[2].running_var is saved["2.running_var"]
    assert model[0].weight is model[1].weight and type(model[0].weight) is nn.Parameter
    assert [x.requires_grad for x in model.parameters()] == [True, False, True, True, True]


def test_loading_a_modules_own_tensors_in_another_order():
    pair = nn.Sequential(nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False))
    first, second = values(pair).values()
    pair.load_state_dict({"0.weight": pair[1].weight, "1.weight": pair[0].weight})
    assert values(pair) == {"0.weight": second, "1.weight": first}


def test_load_state_dict_lists_every_problem_and_changes_nothing():
    net = Net()
    before = values(net)
    state = Net().state_dict() | {"extra": 1, "body.2.weight": np.ones(4), "calls": "many"}
    del state["scale"]
    words = r"missing keys: 'scale'; unexpected keys: 'extra'; 'calls' is a str.*\(4,\).*\(2, 4\)"
    with pytest.raises(RuntimeError, match=words):
        net.load_state_dict(state)
    with pytest.raises(RuntimeError, match="shape"):
        net.load_state_dict(state, strict=False)
    assert values(net) == before


def test_load_state_dict_without_strict_returns_the_keys():
    net = Net()
    keys = net.load_state_dict({"scale": [5.0, 6.0], "extra": 1}, strict=False)
    assert (keys.missing_keys, keys.unexpected_keys) == (SAVED[1:], ["extra"])
    assert net.scale.tolist() == [5, 6]


def tied():
    pair = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    pair[1].weight = pair[0].weight
    return pair


def test_a_tied_parameter_is_listed_once_and_saved_twice():
    pair = tied()
    assert names(pair.named_parameters()) == ["0.weight"]
    assert names(pair.named_parameters(remove_duplicate=False)) == list(pair.state_dict())
    pair.load_state_dict({"0.weight": [[3.0]], "1.weight": [[3.0]]})
    pair(fs.ones(1)).backward()
    assert pair[0].weight.grad.item() == 6


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_are_independent_and_keep_their_ties(duplicate):
    net = Net().eval()
    net.pair = tied()
    before, twin = values(net), duplicate(net)
    assert values(twin) == before
    assert not twin.training
    assert twin.pair[0].weight is twin.pair[1].weight
    assert all(type(p) is nn.Parameter and p.requires_grad for p in twin.parameters())
    twin(X).sum().backward()
    twin.scale.data += 1
    assert values(net) == before
    assert net.scale.grad is None


def test_repr():
    assert repr(Net()).splitlines() == [
        "Net(",
        "  (body): Sequential(",
        "    (0): Linear(in_features=3, out_features=4, bias=True)",
        "    (1): ReLU()",
        "    (2): Linear(in_features=4, out_features=2, bias=False)",
        "  )",
        ")",
    ]


def test_sequential_is_a_sequence():
    layer, relu = nn.Linear(2, 2), nn.ReLU()
    chain = nn.Sequential(layer, relu).extend([layer, relu])
    assert list(chain) == [layer, relu, layer, relu]
    assert (len(chain), chain[-2], list(chain.children())) == (4, layer, [layer, relu])
    tail = chain[2:].append(layer)
    assert list(tail) == [layer, relu, layer]
    assert names(tail.named_children()) == ["2", "3"]
    chain[0] = relu
    assert list(chain) == [relu, relu, layer, relu]
    assert list(nn.Sequential({"head": layer}).state_dict()) == ["head.weight", "head.bias"]
    assert nn.Sequential()(X) is X


@pytest.mark.parametrize("batch", [(), (5,), (2, 5), (0,)])
def test_linear_and_its_gradients(batch):
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=(*batch, 3)), rng.normal(size=(*batch, 4))
    layer, input = nn.Linear(3, 4, dtype=fs.float64), fs.tensor(x, requires_grad=True)
    weight, bias = np.asarray(layer.weight), np.asarray(layer.bias)
    output = layer(input)
    output.backward(g)
    assert_allclose(output, np.einsum("...i,oi->...o", x, weight) + bias, atol=1e-14)
    assert_allclose(input.grad, g @ weight, atol=1e-14)
    assert_allclose(layer.weight.grad, g.reshape(-1, 4).T @ x.reshape(-1, 3), atol=1e-14)
    assert_allclose(layer.bias.grad, g.reshape(-1, 4).sum(0), atol=1e-14)


def test_linear_starts_uniform_within_the_root_of_its_fan_in():
    fs.manual_seed(0)
    layer = nn.Linear(100, 2000)
    for parameter in layer.parameters():
        quartiles = np.quantile(np.asarray(parameter), [0, 0.25, 0.5, 0.75, 1])
        assert_allclose(quartiles, np.linspace(-0.1, 0.1, 5), atol=0.01)
    fs.manual_seed(0)
    assert_array_equal(nn.Linear(100, 2000).weight, layer.weight)


def test_activations():
    x = fs.tensor(X)
    chances = np.exp(X.astype(float)) / np.exp(X.astype(float)).sum(0)
    assert_allclose(F.softmax(x, dim=0), chances, rtol=1e-6)
    assert_allclose(F.log_softmax(x, 0, dtype=fs.float64), np.log(chances), rtol=1e-14)
    assert_array_equal(F.relu(x), np.maximum(X, 0))
    assert_array_equal(x, X)
    assert nn.ReLU(inplace=True)(x) is x
    assert_array_equal(x, np.maximum(X, 0))
