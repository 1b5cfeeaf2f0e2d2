"""Containers, hooks and reparameterised weights."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fusile as fs
from fusile import nn
from fusile._base import settings
from fusile.nn import utils


@pytest.fixture(autouse=True)
def reference(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")


class Product(nn.Module):
    def forward(self, a, b=2.0):
        return a * b


def test_module_list_is_a_list():
    a, b, c = nn.Linear(1, 1, bias=False), nn.ReLU(), nn.PReLU()
    modules = nn.ModuleList([a]).append(b)
    modules += [None]
    modules.insert(0, c)
    assert list(modules) == [c, a, b, None]
    assert list(modules[1:].state_dict()) == ["0.weight"]
    assert modules.pop(0) is c
    del modules[1:]
    assert list((modules + nn.ModuleList([c])).state_dict()) == ["0.weight", "1.weight"]
    with pytest.raises(TypeError, match=r"\[ModuleList\] expected an nn.Module, got 3"):
        modules.extend([b, 3])
    assert list(modules) == [a]
    assert list(nn.Sequential(a) * 2 + nn.Sequential(b)) == [a, a, b]


def test_module_dict_is_a_dictionary():
    a, b = nn.Linear(1, 1, bias=False), nn.ReLU()
    modules = nn.ModuleDict({"z": a})
    modules.update([("y", b)])
    assert (list(modules), list(modules.values()), modules.z) == (["z", "y"], [a, b], a)
    assert "y" in modules and "training" not in modules
    assert list(nn.ModuleDict(modules).state_dict()) == ["z.weight"]
    assert modules.pop("z") is a
    assert dict(modules) == {"y": b}
    with pytest.raises(KeyError, match="'z' is not among"):
        modules["z"]
    with pytest.raises(KeyError, match="already exists"):
        modules["keys"] = a


def test_parameter_containers_make_parameters():
    given = nn.Parameter(fs.ones(1))
    listed, named = nn.ParameterList([given, fs.zeros(2)]), nn.ParameterDict({"a": fs.ones(3)})
    assert listed[0] is given is named.setdefault("b", given)
    assert named.get("c") is None
    both = nn.ModuleList([listed, named])
    assert list(both.state_dict()) == ["0.0", "0.1", "1.a", "1.b"]
    assert [x.shape for x in both.parameters() if x.requires_grad] == [(1,), (2,), (3,)]


def test_jit_sees_a_container_change():
    chain = nn.Sequential(nn.Threshold(0, 5.0))
    run = fs.jit(lambda x: chain(x))
    assert run(fs.tensor(-1.0)) == 5
    chain.append(nn.Hardtanh(0, 3))
    assert run(fs.tensor(-1.0)) == 3
    del chain[0]
    assert run(fs.tensor(-1.0)) == 0


def test_members_by_dotted_name():
    net = nn.Sequential(nn.ModuleDict({"norm": nn.BatchNorm1d(2)}))
    norm = net.get_submodule("0.norm")
    assert net.get_parameter("0.norm.bias") is norm.bias is norm._parameters["bias"]
    norm.seen, norm.cache = nn.Buffer(fs.ones(1)), nn.Buffer(fs.ones(1), persistent=False)
    assert net.get_buffer("0.norm.cache") is norm.cache
    assert list(norm.state_dict())[-1] == "seen"
    net.set_submodule("0.norm", nn.Identity())
    assert not net.state_dict()
    with pytest.raises(AttributeError, match=r"no parameter '0\.norm'"):
        net.get_parameter("0.norm")


def test_a_module_can_pass_unknown_attributes_on():
    class Proxy(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = nn.Linear(3, 1)

        def __getattr__(self, name):
            return getattr(self.inner, name)

    assert Proxy().in_features == copy.deepcopy(Proxy()).in_features == 3


def test_a_checkpoint_may_lack_the_count_of_batches():
    state = nn.Sequential(nn.BatchNorm2d(2)).state_dict()
    del state["0.num_batches_tracked"]
    assert nn.Sequential(nn.BatchNorm2d(2)).load_state_dict(state) == ([], [])


def test_settings_are_attributes_that_show_and_survive_pickling():
    net = nn.Sequential(
        nn.LeakyReLU(0.2), nn.Dropout(0.1), nn.Conv1d(2, 4, 3, padding=1, bias=False)
    )
    net[0].negative_slope = 0.5
    net = pickle.loads(pickle.dumps(net))
    assert net[0](fs.tensor(-4.0)) == -2
    assert list(map(repr, net)) == [
        "LeakyReLU(negative_slope=0.5)",
        "Dropout(p=0.1, inplace=False)",
        "Conv1d(2, 4, kernel_size=(3,), stride=(1,), padding=(1,), bias=False)",
    ]
    assert list(inspect.signature(nn.Dropout).parameters) == ["p", "inplace"]


@pytest.mark.parametrize("wrap", [lambda f: f, fs.jit])
def test_forward_hooks_change_arguments_and_results_until_removed(wrap):
    layer = Product()
    run = wrap(lambda x: layer(x))
    assert run(fs.tensor(3.0)) == 6
    before = layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_pre_hook(lambda module, args: None)
    assert run(fs.tensor(3.0)) == 8
    with layer.register_forward_hook(lambda module, args, y: y - args[0]):
        assert run(fs.tensor(3.0)) == 4
    layer.register_forward_pre_hook(
        lambda m, args, kwargs: ((args[0] * 2,), {"b": 10}), prepend=True, with_kwargs=True
    )
    assert run(fs.tensor(3.0)) == 70
    before.remove()
    before.remove()
    assert run(fs.tensor(3.0)) == 60


def test_a_hook_can_run_after_a_failure():
    layer, seen = nn.Linear(2, 2), []
    layer.register_forward_hook(lambda module, args, y: seen.append("usual"))
    layer.register_forward_hook(lambda module, args, y: seen.append(y), always_call=True)
    with pytest.raises(ValueError, match="does not fit"):
        layer(fs.ones(3))
    assert seen == [None]


def test_a_copy_has_its_own_hooks():
    layer = Product()
    layer.handle = layer.register_forward_hook(lambda module, args, y: -y)
    twin = copy.deepcopy(layer)
    twin.handle.remove()
    assert (layer(1), twin(1)) == (-2, 2)


def test_backward_hooks_see_and_change_gradients():
    layer, seen = Product(), []

    def hook(module, grad_input, grad_output):
        seen.append([None if g is None else float(g) for g in (*grad_input, *grad_output)])
        return -grad_input[0], None

    layer.register_full_backward_pre_hook(lambda module, grad_output: (10 * grad_output[0],))
    layer.register_full_backward_hook(hook)
    x = fs.tensor(3.0, requires_grad=True)
    (layer(x, fs.tensor(5.0)) * 2 + x).backward()
    assert seen == [[100, None, 20]]
    assert x.grad == -99


def test_a_backward_hook_runs_when_only_parameters_need_gradients():
    layer, seen = nn.Linear(2, 1), []
    layer.register_full_backward_hook(lambda module, *gradients: seen.append(gradients))
    (3 * layer(fs.ones(2))).backward()
    ((grad_input, (grad_output,)),) = seen
    assert (grad_input, grad_output.tolist()) == ((None,), [3])
    assert layer.weight.grad.tolist() == [[3, 3]]


def test_weight_norm_comes_and_goes_without_changing_the_layer():
    layer, x = nn.Conv1d(2, 3, 2), fs.random.randn(2, 5)
    expected = layer(x)
    assert_allclose(copy.deepcopy(utils.weight_norm(layer))(x), expected, atol=1e-6)
    with pytest.raises(RuntimeError, match="already"):
        utils.weight_norm(layer)
    layer.weight_g.data.fill_(2)
    utils.remove_weight_norm(layer)
    assert list(layer.state_dict()) == ["bias", "weight"]
    assert_allclose(fs.sum(layer.weight**2, (1, 2)), [4] * 3, rtol=1e-5)
    with pytest.raises(ValueError, match="no weight_norm"):
        utils.remove_weight_norm(layer)


def test_spectral_norm_brings_the_largest_singular_value_to_one():
    layer = utils.spectral_norm(nn.Linear(2, 2))
    layer.weight.data.copy_(fs.tensor([[0.0, 4], [1, 0]]))  # as an initialiser would
    layer = pickle.loads(pickle.dumps(layer))
    for _ in range(12):
        layer(fs.ones(2))
    assert_allclose(layer.weight, [[0, 1], [0.25, 0]], rtol=1e-5)
    utils.remove_spectral_norm(layer)(fs.ones(2))
    assert list(layer.state_dict()) == ["bias", "weight"]
    assert_allclose(np.linalg.norm(layer.weight, 2), 1, rtol=1e-5)


@pytest.mark.parametrize("base", [nn.Module, nn.Sequential])
def test_a_subclass_may_use_plain_private_names(base):
    model = base()
    for name in "hooks", "roles", "table", "set", "add", "register", "find", "tensors", "names":
        setattr(model, f"_{name}", ["the subclass's own"])
    model.add_module("layer", nn.Linear(3, 1))
    model.forward = model._modules["layer"]
    model.load_state_dict(model.state_dict(), assign=True)
    assert model(fs.ones(3)).shape == model.get_parameter("layer.bias").shape == (1,)


class Cached(nn.Module):
    def forward(self, x):
        if not hasattr(self, "table"):
            self.register_buffer("table", fs.arange(3.0))
        self.note, self.nothing = x, None
        del self.note
        return x + self.table if self.nothing is None else x


def test_a_trace_that_never_runs_leaves_no_attribute_behind():
    model = Cached()
    fs.explain(lambda x: model(x), fs.ones(3))
    assert not hasattr(model, "table") and not hasattr(model, "note")
    step = fs.jit(model)
    assert [step(fs.ones(3)).tolist() for _ in range(3)] == [[1, 2, 3]] * 3
    assert list(model.state_dict()) == ["table"]


def test_copying_a_subclass_that_extends_the_protocol():
    class Slotted(nn.Module):
        __slots__ = ("size",)

        def __setstate__(self, state):
            super().__setstate__(state)
            self.size += 1

    model = Slotted()
    model.size = 1
    assert copy.deepcopy(model).size == 2
