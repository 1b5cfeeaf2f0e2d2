"""Random programs of ops, views, writes, reads, gradients, `jit` and `vmap`, beside NumPy.

    python tests/fuzz.py FIRST LAST

Each seed from FIRST up to LAST makes one program, which runs on the reference back end and then
compiled. It prints the seeds that fail, and `--verbose` their tracebacks.
"""

import argparse
import sys
import traceback
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import random_programs as programs
from numpy.testing import assert_allclose, assert_array_equal

import fusile as fs
from fusile._base import settings
from fusile._graph import growth


def shapes(rng, seed):
    """The last broadcasts with the first."""
    first, other = (
        programs.random_shape(rng, programs.LARGE if seed % 4 == 3 else programs.SMALL)
        for _ in "ab"
    )
    return [other, tuple(n if rng.random() < 0.6 else 1 for n in first), first]


def run_all(xp, steps, values):
    values = list(values)
    for step in steps:
        programs.run(xp, step, values)
    return values


def shrink_whole(largest):
    return largest > 12 and (lambda x: x % 7 - 3)


def check_values(seed):
    rng = np.random.default_rng(seed)
    dtype = programs.choose(rng, ["float32", "float32", "float64", "int32", "int64"])
    arrays = [np.array(rng.integers(-3, 4, shape), dtype) for shape in shapes(rng, seed)]
    tensors = [fs.asarray(x) for x in arrays]
    for _ in range(6):
        steps = []
        for _ in range(rng.integers(1, 6)):
            steps += programs.grow(rng, programs.EXACT, arrays, shrink_whole)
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


def check_gradients(seed):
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

    if way := rng.integers(3):
        function = fs.value_and_grad(lambda inputs: loss(fs, inputs))
        value, grads = (fs.jit(function) if way == 1 else function)([*map(fs.asarray, start)])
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


def check_batches(seed):
    rng = np.random.default_rng(seed)
    start = [np.array(rng.integers(-3, 4, shape), float) for shape in shapes(rng, seed)]
    arrays, steps = [x.copy() for x in start], []
    for _ in range(rng.integers(2, 9)):
        steps += programs.grow(rng, programs.EXACT, arrays, shrink_whole)
    axes = [int(rng.integers(x.ndim + 1)) if rng.random() < 0.7 else None for x in start[:-1]]
    axes.append(0)

    def last(xp, *inputs):
        return run_all(xp, steps, [x.copy() for x in inputs])[-2:]

    examples = [start, [x if axis is None else np.array(-x) for x, axis in zip(start, axes)]]
    stacked = [xs[0] if a is None else np.stack(xs, a) for xs, a in zip(zip(*examples), axes)]
    mapped = fs.vmap(lambda *inputs: last(fs, *inputs), tuple(axes))
    found = (fs.jit(mapped) if rng.random() < 0.5 else mapped)(*map(fs.asarray, stacked))
    fs.eval(found)
    for got, *wanted in zip(found, *[last(np, *inputs) for inputs in examples]):
        assert_array_equal(np.asarray(got), np.stack(wanted), strict=True)


def check(seed, backend):
    """Some seeds stream even small values, which takes the compiler down its rarer paths."""
    with ExitStack() as changes:
        changes.enter_context(patch.object(settings, "backend", backend))
        if seed % 5 == 4:
            changes.enter_context(patch.multiple(growth, STREAMED_IF=((256, 10_000),), GROWTH=2))
        (check_values, check_gradients, check_batches)[seed % 3](seed)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("first", type=int)
    parser.add_argument("last", type=int)
    parser.add_argument("--verbose", action="store_true")
    options, failures = parser.parse_args(), 0
    for seed in range(options.first, options.last):
        for backend in "reference", "cpu":
            try:
                check(seed, backend)
            except Exception as failure:
                failures += 1
                brief = f"{type(failure).__name__}: {' '.join(str(failure).split())[:150]}"
                print(
                    seed, backend, traceback.format_exc() if options.verbose else brief, flush=True
                )
                break
        if seed % 1000 == 999:
            print(f"up to seed {seed}: {failures} failed", flush=True)
    print(f"{options.last - options.first} programs, {failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
