"""New shapes and new lengths reuse plans, and give what they would have given first."""

import marshal
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusile as fs
import fusile.nn.functional as F
from fusile._backends import disk_cache
from fusile._backends.cpu import generic
from fusile._base import settings
from fusile._lazy.evaluation import forget_plans
from fusile._runtime import plans


@contextmanager
def planning():
    """Yields the size of each graph that is compiled meanwhile."""
    sizes, compile_graph = [], plans._generic_plan

    def counted(graph, device):
        sizes.append(len(graph.entries))
        return compile_graph(graph, device)

    with patch.object(plans, "_generic_plan", counted):
        yield sizes


def normal(*shape):
    return fs.asarray(np.random.default_rng(sum(shape)).standard_normal(shape, np.float32))


def attention(n):
    def loss(x, w):
        q, k, v = (x @ w).reshape(6, n, 3, 2, 16).permute(2, 0, 3, 1, 4)
        seen = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        return fs.mean(F.layer_norm(x + seen.permute(0, 2, 1, 3).reshape(x.shape), (32,)) ** 3)

    return loss, normal(6, n, 32), normal(32, 96) / 6


def image(n):
    def loss(x, w):
        return fs.mean(F.max_pool2d(F.max_pool2d(F.conv2d(x, w, padding=1), 2), 2) ** 2)

    return loss, normal(2, 3, n, 161 - n), normal(5, 3, 3, 3)


def sorted_and_scanned(n):
    def loss(x, w):
        steps = fs.sort(x, axis=0)[:, None] * w
        return fs.sum(fs.scan(lambda h, x: (fs.tanh(h + x), h), w, steps)[1])

    return loss, normal(n, 7), normal(9, 7)


def results(case, n):
    loss, *inputs = case(n)
    value, grads = fs.value_and_grad(loss, (0, 1))(*inputs)
    fs.eval(value, grads)
    return [np.asarray(x) for x in (value, *grads)]


@pytest.mark.parametrize("case", [attention, image, sorted_and_scanned])
def test_one_plan_serves_a_class_of_sizes_with_the_same_bits_in_any_order(case, monkeypatch):
    lengths = [57, 96, 33, 128, 64]  # some are equal to other sizes, and some are odd
    found = {57: results(case, 57)}
    with planning() as planned:
        found |= {n: results(case, n) for n in lengths[1:]}
    assert not planned
    forget_plans()
    monkeypatch.setattr(disk_cache, "fetch", partial_fetch())
    for n in lengths[::-1]:
        for x, first in zip(results(case, n), found[n]):
            assert_array_equal(x, first)
    monkeypatch.setattr(settings, "backend", "reference")
    for n in lengths[:3]:
        for x, compiled in zip(results(case, n), found[n]):
            assert_allclose(compiled, x, rtol=1e-4, atol=1e-5 * abs(x).max())


def partial_fetch(fetch=disk_cache.fetch):
    """A `fetch` that finds machine code, but no plans."""
    return lambda key: None if (found := fetch(key)) and is_plan(found) else found


def is_plan(data):
    try:
        return type(marshal.loads(data)) is tuple
    except (ValueError, EOFError):
        return False


def test_a_later_process_loads_plans_without_the_compiler(monkeypatch):
    first = results(image, 40)
    forget_plans()
    monkeypatch.setattr(generic, "_compiled", None)
    for x, wanted in zip(results(image, 40), first):
        assert_array_equal(x, wanted)


def unrolled(steps, xs, w):
    h = fs.zeros((5, 6))
    for t in range(steps):
        h = fs.tanh(h @ w + xs[t]) * 0.9 + h * fs.sin(xs[t])
    return fs.sum(h * h)


def test_an_unrolled_loop_of_a_new_length_is_made_of_known_pieces():
    def gradients(steps, loop=unrolled):
        found = fs.grad(loop, (1, 2))(steps, normal(steps, 5, 6), normal(6, 6) / 3)
        fs.eval(found)
        return found

    def scanned(steps, xs, w):
        turn = lambda h, x: (fs.tanh(h @ w + x) * 0.9 + h * fs.sin(x), None)  # noqa: E731
        return fs.sum(fs.scan(turn, fs.zeros((5, 6)), xs)[0] ** 2)

    for steps in range(64, 96, 3):
        gradients(steps)
    with planning() as planned:
        found = {steps: gradients(steps) for steps in (71, 80, 101)}
    assert sum(planned) < 100
    for steps, grads in found.items():
        for x, wanted in zip(grads, gradients(steps, scanned)):
            assert_allclose(x, wanted, rtol=1e-3, atol=1e-5)


def test_a_section_does_not_write_over_a_value_that_has_another_name():
    def function(x):
        kept, changed = fs.sin(x), fs.sin(x)  # the compiler makes the first two one array
        h = kept + changed
        for _ in range(500):
            h = fs.cos(h)
        changed[0] = h[0]
        return changed + kept

    x = normal(9, 7)
    assert_allclose(np.asarray(function(x))[1:], 2 * np.sin(x.numpy()[1:]), atol=1e-6)
    assert_allclose(np.asarray(function(x))[0], np.sin(x.numpy()[0]) + 0.739085, atol=1e-5)
