"""Each layer in the table beside PyTorch, finite differences, `jit` and `vmap`."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import sampled
from support.layer_table import CASES, IMAGE, KINKS, ROW, TIES, built, label, summary
from support.replays import traces

import fusile as fs
from fusile import nn
from fusile._base import settings
from fusile.nn.utils import spectral_norm, weight_norm

LINES = (Path(__file__).parents[1] / "recordings" / "layers.jsonl").read_text().splitlines()
RECORDED = dict(map(json.loads, LINES))

COMPILED = (
    "nn.GELU()",
    "nn.Conv2d(4, 3,",
    "nn.ConvTranspose2d",
    "nn.MaxPool2d(3",
    "nn.BatchNorm2d(4)",
    "nn.LayerNorm(7)",
    "nn.Embedding(5, 3, pad",
    "nn.AdaptiveAvgPool1d",
    "nn.UpsamplingBilinear2d",
    "lambda x, grid: F.grid_sample(x, grid, 'bilinear', 'zeros'",
)
# These change their state at each call, or have a gradient that is not their derivative.
STATEFUL = ("max_norm", "nn.Embedding(5, 3, pad", "n_power_iterations")
SMOOTH = [
    case
    for case in CASES
    if case[1] is not KINKS and case[1] is not TIES and not any(x in case[0] for x in STATEFUL)
]


@pytest.fixture(autouse=True)
def reference(monkeypatch):
    monkeypatch.setattr(settings, "backend", "reference")


def build(case):
    return built(case, fs, spectral_norm=spectral_norm, weight_norm=weight_norm)


def check(case):
    found, expected = summary(*build(case), fs), RECORDED[label(case)]
    assert list(found) == list(expected)
    for name, (shape, *projections) in found.items():
        assert shape in (None, expected[name][0]), name
        # PyTorch takes the slope of `hardsigmoid` from a float32 constant.
        rtol = 1e-7 if "Hardsigmoid" in case[0] else 1e-10
        assert_allclose(projections, expected[name][1:], rtol=rtol, atol=1e-11, err_msg=name)


@pytest.mark.parametrize("case", CASES, ids=label)
def test_matches_pytorch(case):
    check(case)


@pytest.mark.parametrize("case", [x for x in CASES if x[0].startswith(COMPILED)], ids=label)
def test_matches_pytorch_when_compiled(case, monkeypatch):
    monkeypatch.setattr(settings, "backend", "cpu")
    check(case)


def first(outputs):
    return outputs[0] if isinstance(outputs, tuple) else outputs


@pytest.mark.parametrize("case", sampled(SMOOTH, 2), ids=label)
def test_differentiates_twice(case):
    layer, inputs = build(case)
    parameters = dict(layer.named_parameters()) if isinstance(layer, nn.Module) else {}

    def function(inputs, parameters):
        vars(layer).update(parameters)
        return fs.sin(first(layer(*inputs)))  # so that a linear layer has a second derivative

    assert fs.gradcheck(function, inputs, parameters, order=2)


@pytest.mark.parametrize("case", [x for x in CASES if x[1] is not KINKS], ids=label)
def test_jit_traces_once_and_changes_nothing(case):
    (layer, inputs), (twin, _) = build(case), build(case)

    def step(layer, *inputs):
        output = first(layer(*inputs))
        if isinstance(layer, nn.Module) and output.requires_grad:
            layer.zero_grad()
            fs.sum(output**2).backward()
            return output.detach(), *layer.buffers(), *[x.grad for x in layer.parameters()]
        return (output,)

    fast, inputs = fs.jit(lambda *inputs: step(twin, *inputs)), [x.detach() for x in inputs]
    for _ in range(3):
        for found, expected in zip(fast(*inputs), step(layer, *inputs), strict=True):
            assert_allclose(found, expected, rtol=1e-12, atol=1e-12)
    assert traces(fast) == 1 + ("spectral_norm" in label(case))  # its first call drops a view


@pytest.mark.parametrize("case", [x for x in SMOOTH if x[1] is ROW or x[1] is IMAGE], ids=label)
def test_vmap_is_a_loop(case):
    layer, (input, *others) = build(case)
    if isinstance(layer, nn.Module):
        layer.eval()
    slope = fs.grad(lambda x: fs.sum(fs.sin(first(layer(x, *others)))))
    batch = fs.stack([input, input**2]).detach()
    assert_allclose(fs.vmap(slope)(batch), np.stack([slope(x) for x in batch]), atol=1e-12)


@pytest.mark.parametrize("case", [x for x in CASES if x[1] is ROW or x[1] is IMAGE], ids=label)
def test_half_floats_stay_half(case):
    layer, inputs = build(case)
    is_module = isinstance(layer, nn.Module)
    found = first((layer.half() if is_module else layer)(*[x.half() for x in inputs]))
    assert found.dtype == fs.float16
