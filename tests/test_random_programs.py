"""Seeded random programs of ops, views, writes, reads and `jit` calls, beside NumPy.

FUSILE_TEST_SEEDS=1000:3000 tries other seeds.
"""

import os

import numpy as np
import pytest
import random_programs as programs
from numpy.testing import assert_allclose, assert_array_equal

import fusile as fs

SEEDS = range(*map(int, os.environ.get("FUSILE_TEST_SEEDS", "0:24").split(":")))


@pytest.fixture(autouse=True)
def streaming(seed, monkeypatch):
    """Some seeds stream even small values, which takes the compiler down its rarer paths."""
    if seed % 4 == 3:
        monkeypatch.setattr("fusile._graph.growth.STREAMED_IF", ((256, 10_000),))
        monkeypatch.setattr("fusile._graph.growth.GROWTH", 2)


def shapes(rng, seed):
    """The last broadcasts with the first."""
    first, other = (
        programs.random_shape(rng, programs.LARGE if seed % 2 else programs.SMALL) for _ in "ab"
    )
    return [other, tuple(n if rng.random() < 0.6 else 1 for n in first), first]


def run_all(xp, steps, values):
    values = list(values)
    for step in steps:
        programs.run(xp, step, values)
    return values


@pytest.mark.parametrize("seed", SEEDS)
def test_values_are_those_of_numpy(seed):
    rng = np.random.default_rng(seed)
    dtype = programs.choose(rng, ["float32", "float32", "float64", "int32", "int64"])
    arrays = [np.array(rng.integers(-3, 4, shape), dtype) for shape in shapes(rng, seed)]
    tensors = [fs.asarray(x) for x in arrays]

    def shrink(largest):
        return largest > 12 and (lambda x: x % 7 - 3)

    for _ in range(6):
        steps = []
        for _ in range(rng.integers(1, 6)):
            steps += programs.grow(rng, programs.EXACT, arrays, shrink)
        count, way = len(tensors), rng.integers(4)
        if way == 0:
            tensors += fs.jit(lambda v, s=steps, n=count: run_all(fs, s, v)[n:])(tensors)
        elif way == 1:
            tensors += fs.jit(lambda v=tensors, s=steps, n=count: run_all(fs, s, v)[n:])()
        else:
            tensors = run_all(fs, steps, tensors)
        if rng.random() < 0.5:
            k = rng.integers(len(arrays))
            assert_array_equal(np.asarray(tensors[k]), arrays[k], strict=True)
        # What is dropped can be fused away, or overwritten.
        kept = [k for k in range(len(arrays)) if rng.random() < 0.5 or k == len(arrays) - 1]
        arrays, tensors = [arrays[k] for k in kept], [tensors[k] for k in kept]
    for tensor, array in zip(tensors, arrays):
        assert_array_equal(np.asarray(tensor), array, strict=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_gradients_are_those_of_differences(seed):
    rng = np.random.default_rng(seed)
    start = [np.array(rng.standard_normal(shape)) for shape in shapes(rng, seed)]
    arrays, steps = [x.copy() for x in start], []

    def shrink(largest):
        return largest > 6 and (lambda x: x / float(largest))

    for _ in range(rng.integers(3, 14)):
        steps += programs.grow(rng, programs.SMOOTH, arrays, shrink)
    weights = [rng.standard_normal(x.shape) for x in arrays[-2:]]

    def loss(xp, inputs):
        values = run_all(xp, steps, [x.copy() for x in inputs])
        return sum(xp.sum(x * xp.asarray(w)) for x, w in zip(values[-2:], weights))

    if seed % 3:
        function = fs.value_and_grad(lambda inputs: loss(fs, inputs))
        value, grads = (fs.jit(function) if seed % 3 == 1 else function)([*map(fs.asarray, start)])
        fs.eval(value, grads)
    else:
        inputs = [fs.asarray(x, requires_grad=True) for x in start]
        value = loss(fs, inputs) + 0 * fs.sum(inputs[0])
        value.item()
        value.backward()
        grads = [fs.zeros_like(x) if x.grad is None else x.grad for x in inputs]
    assert_allclose(value.item(), loss(np, start), rtol=1e-9, atol=1e-9)
    directions = [rng.standard_normal(x.shape) for x in start]
    high, low = (
        loss(np, [np.array(x + step * d) for x, d in zip(start, directions)])
        for step in (1e-6, -1e-6)
    )
    terms = np.concatenate([(np.asarray(g) * d).ravel() for g, d in zip(grads, directions)])
    assert_allclose(terms.sum(), (high - low) / 2e-6, atol=1e-5 * (1 + np.linalg.norm(terms)))
