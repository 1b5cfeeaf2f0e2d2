"""Copies and pickles of everything that a model may hold."""

import copy
import pickle

import pytest

import fusile as fs
from fusile import nn


@fs.kernel
def doubled(x):
    return 2 * x


def same(x):
    return x


def forward(x):
    return x, None


def backward(_, g):
    return (2 * g,)


def with_rule():
    function = fs.custom_vjp(same)
    function.defvjp(forward, backward)
    return function


# Each has a slope of 2.
FUNCTIONS = {
    "elementwise": lambda: fs.elementwise("T x", "T y", "y = K * x", preamble="#define K 2"),
    "reduce": lambda: fs.reduce("T x", "T y", "x", "a + b", "y = 2 * a", 0),
    "kernel": lambda: doubled,
    "custom_vjp": with_rule,
    "jit": lambda: fs.jit(doubled),
}


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("make", FUNCTIONS.values(), ids=FUNCTIONS)
def test_a_function_that_has_run_can_be_copied(make, duplicate):
    function, x = make(), fs.asarray([1.0, 3.0])
    value, twin = function(x).tolist(), duplicate(function)
    assert twin(x).tolist() == value
    assert fs.grad(lambda x: twin(x).sum())(x).tolist() == [2, 2]


def test_pickles_name_only_public_modules():
    model = nn.Sequential(nn.TransformerEncoderLayer(4, 2, 4), nn.LSTM(4, 4), nn.LazyLinear(2))
    optimizer = fs.optim.Adam(model[0].parameters())
    data = fs.data.TensorDataset(fs.ones(4))
    held = [model, fs.optim.lr_scheduler.StepLR(optimizer, 1), data, fs.random.Generator(0)]
    held += [fs.exp, fs.linalg.norm, *[make() for make in FUNCTIONS.values()]]
    modules = [x for x in pickle.dumps(held, 0).split() if b"cfusile" in x]
    assert len(modules) > 10
    assert not [x for x in modules if b"._" in x]
