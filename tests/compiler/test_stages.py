"""The printer and the verifier of each stage of compiling, and the layout of memory."""

import itertools

import numpy as np
import pytest

import fusile as fs
from fusile._base import settings
from fusile._compiler import memory, schedule, streaming
from fusile._compiler.sizes import Estimate
from fusile._compiler.stage import LogicalBuffer
from fusile._graph.dims import Formulas, Symbols
from fusile._graph.node import Node


def formula(x, w):
    y = fs.sort(fs.tanh(x @ w)[fs.arange(30) % 7], axis=0)
    return fs.sum(fs.sort(y * 2 + fs.sort(y * y, axis=1), axis=1), axis=0)


def explained():
    return fs.explain(formula, fs.zeros((300, 40)), fs.zeros((40, 50)))


def test_each_stage_is_printed_with_symbols_for_sizes(monkeypatch, capsys):
    monkeypatch.setattr(settings, "debug", 2)
    explained()
    text = capsys.readouterr().err
    titles = [line[8:] for line in text.splitlines() if line.startswith("fusile: ")]
    assert titles[-5:] == ["the graph", "simplified", "lowered", "fused", "kernels"]
    assert "float32[s0, s2] = matmul(%0, %1)" in text
    assert "for i0 < s0, i1 < s2, i2 < s1:" in text


def _misshapen(outputs, machine):
    return [Node(x.op, x.inputs, (*x.shape, 2), x.dtype, x.attrs) for x in outputs]


def _overlapping(steps, pack=memory.pack):
    size = pack(steps)
    for buffer in itertools.chain(*steps):
        buffer.offset = 0
    return size


def _reversed(*arguments):
    groups, spilled = streaming.fuse(*arguments)
    return groups[::-1], spilled


@pytest.mark.parametrize(
    "name, fault, message",
    [
        ("simplify", _misshapen, "does not follow"),
        ("fuse", _reversed, "read too soon"),
        ("pack", _overlapping, "overlap"),
    ],
)
def test_the_verifier_finds_a_faulty_pass(name, fault, message, monkeypatch):
    monkeypatch.setattr(settings, "verifies", True)
    explained()
    monkeypatch.setattr(schedule, name, fault)
    with pytest.raises(AssertionError, match=message):
        explained()


@pytest.mark.parametrize("seed", range(10))
def test_arrays_that_live_together_lie_apart_at_any_size(seed):
    rng, symbols = np.random.default_rng(seed), Symbols(Estimate)
    lengths = [symbols.symbol(128, 33), symbols.symbol(32, 9), 50]
    shapes = [tuple(lengths[k] for k in rng.integers(0, 3, 2)) for _ in range(30)]
    buffers = [LogicalBuffer(shape, np.dtype("float32")) for shape in shapes]
    spans = [sorted(rng.integers(0, 20, 2)) for _ in buffers]
    top = memory.pack([[x for x, span in zip(buffers, spans) if k in span] for k in range(20)])
    formulas = Formulas.of(symbols, [top, *[n for x in buffers for n in (x.offset, x.nbytes)]])
    for sizes in (128, 32), (33, 32), (128, 9), (47, 13):
        end, *found = formulas(sizes)
        places = [range(at, at + size) for at, size in zip(found[::2], found[1::2])]
        for k in range(20):
            live = [x for x, (first, last) in zip(places, spans) if first <= k <= last]
            edges = [n for x in sorted(live, key=min) for n in (x.start, x.stop)]
            assert [*edges, end] == sorted([*edges, end])
