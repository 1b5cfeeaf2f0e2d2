"""Lazy layers, beside the ordinary ones that they become."""

import copy
import pickle

import pytest

import fusile as fs
from fusile import nn
from fusile._base import settings


@pytest.fixture(autouse=True)
def interpreted(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")


def contents(module):
    return {name: (x.dtype, x.tolist()) for name, x in module.state_dict().items()}


@pytest.mark.parametrize(
    ("name", "args", "options", "shape"),
    [
        ("Linear", [3], {}, (2, 5, 4)),
        ("Linear", [3, False], {"dtype": fs.float64}, (4,)),
        ("Conv1d", [6, 3], {"groups": 2, "padding": "same"}, (4, 5)),
        ("Conv2d", [3, 2, 2], {}, (1, 4, 5, 5)),
        ("Conv3d", [3, 1], {"bias": False}, (4, 2, 2, 2)),
        ("ConvTranspose1d", [6, 3, 2, 1, 1, 2], {}, (2, 4, 5)),
        ("ConvTranspose2d", [3, 2], {}, (4, 2, 2)),
        ("ConvTranspose3d", [3, 1], {}, (1, 4, 2, 2, 2)),
        ("BatchNorm1d", [], {}, (3, 4)),
        ("BatchNorm2d", [0.1, None], {"affine": False}, (2, 4, 3, 3)),
        ("BatchNorm3d", [], {"affine": False, "track_running_stats": False}, (2, 4, 1, 1, 2)),
    ],
)
def test_it_becomes_the_layer_that_was_given_its_size(name, args, options, shape):
    x, lazy = fs.random.randn(shape), getattr(nn, f"Lazy{name}")(*args, **options)
    held = list(lazy.parameters())
    fs.manual_seed(1)
    got = lazy(x.requires_grad_())
    fs.manual_seed(1)
    ordinary = getattr(nn, name)(4, *args, **options)
    assert fs.array_equal(got, ordinary(x))
    assert (repr(lazy), contents(lazy)) == (repr(ordinary), contents(ordinary))
    assert vars(lazy).keys() == vars(ordinary).keys()
    got.sum().backward()
    assert all(type(x) is nn.Parameter and x.grad.shape == x.shape for x in held)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_what_was_done_before_the_first_call_stays(duplicate):
    first = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()).double()
    first[0].bias.requires_grad_(False)
    model = duplicate(first)
    model(fs.ones((2, 3)))
    assert [x.dtype for x in (*model.parameters(), model[1].running_var)] == [fs.float64] * 5
    assert [x.requires_grad for x in model[0].parameters()] == [True, False]
    assert type(first[0].weight) is nn.UninitializedParameter


@pytest.mark.parametrize("assign", [False, True])
def test_loading_gives_it_its_shapes(assign):
    x, source = fs.random.randn(4, 3), nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2))
    source(x)
    model = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d())
    model.load_state_dict(copy.deepcopy(source.state_dict()), assign=assign)
    assert fs.array_equal(fs.jit(model.eval())(x), source.eval()(x))
    assert repr(model) == repr(source)

    partial = nn.LazyLinear(2)
    partial.load_state_dict({"bias": fs.ones(2)}, strict=False, assign=assign)
    assert partial(fs.zeros(5)).tolist() == [1, 1] and partial.weight.shape == (2, 5)


def test_an_optimizer_can_be_made_before_the_first_call():
    layer = nn.LazyLinear(1)
    optimizer = fs.optim.Adam(layer.parameters(), lr=0.5)
    (before := layer(fs.ones(3))).backward()
    optimizer.step()  # Adam's first step moves each of the four numbers by the rate
    assert fs.allclose(layer(fs.ones(3)), before - 2)


def test_a_subclass_keeps_its_methods():
    class Doubled(nn.LazyLinear):
        def reset_parameters(self):
            nn.init.ones_(self.weight)

        def forward(self, x):
            return 2 * super().forward(x)

    layer = Doubled(1, bias=False)
    assert [layer(fs.ones(3)).item() for _ in range(2)] == [6, 6] and layer.in_features == 3


@pytest.mark.parametrize(
    ("mistake", "kind", "words"),
    [
        (lambda layer: layer.state_dict(), RuntimeError, "call the model once"),
        (lambda layer: nn.init.zeros_(layer.weight), RuntimeError, "call the model once"),
        (lambda layer: layer.weight.numel(), RuntimeError, "call the model once"),
        (lambda layer: fs.vmap(layer)(fs.ones((1, 2, 3))), fs.TraceError, "call the model once"),
        (lambda layer: layer(fs.ones((3, 3))), ValueError, "into 2 groups"),
        (lambda layer: layer(fs.ones(2)), ValueError, "dimensions"),
    ],
)
def test_mistakes_are_explained_and_leave_it_lazy(mistake, kind, words):
    layer = nn.LazyConv1d(2, 1, groups=2)
    with pytest.raises(kind, match=rf"{words}.*test_lazy_layers\.py"):
        mistake(layer)
    assert layer(fs.ones((6, 3))).shape == (2, 3) and layer.in_channels == 6
