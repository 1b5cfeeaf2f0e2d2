"""`jit` gives what the plain function gives, and traces only when it has to."""

import copy
import gc
import math
import sys
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support.replays import traces

import fusile as fs
from fusile import nn
from fusile._base import settings

pytestmark = pytest.mark.usefixtures("backend")


def test_numbers_are_live_and_shapes_are_not():
    function = fs.jit(lambda x, k, by: {"y": x * (k + 1) / by**2, "k": 2 * k})
    for n, k, by in [(2, 1, 2.0), (2, 5, 0.5), (3, 5, 0.5), (2, -1, 4.0)]:
        result = function(fs.ones(n), k, by=by)
        assert (result["y"].tolist(), result["k"]) == ([(k + 1) / by**2] * n, 2 * k)
    assert traces(function) == 2


def test_a_number_that_python_uses_is_guarded():
    function = fs.jit(lambda x, k, n: x[:n] * (math.log(k) if k > 1 else k))
    for k, n in [(0.5, 1), (0.25, 1), (2.0, 1), (3.0, 1), (0.125, 2), (2.0, 1)]:
        assert_allclose(function(fs.ones(2), k, n), [math.log(k) if k > 1 else k] * n, 1e-6)
    assert traces(function) == 3


def test_positions_are_live_and_lengths_are_not():
    def function(x, k, start):
        x[k, start : start + 2] += x[-1 - k, start - 3]
        return x[k : k + 1, start:][0, :1], x[:, None, start - 1] * k, x[k][[1]]

    jitted, array = fs.jit(function), np.arange(60.0).reshape(6, 10)
    x = fs.asarray(array)
    for k, start in [(0, 3), (2, 3), (3, 3), (5, 3)]:
        found, expected = jitted(x, k, start), function(array, k, start)
        found[0].add_(1), expected[0].__iadd__(1)
        for a, b in zip([x, *found], [array, *expected]):
            assert_array_equal(a, b)
    assert traces(jitted) == 1
    window = fs.jit(lambda start, stop: x[0, start:stop])
    for start in range(-12, 13):
        for stop in start + 2, -1, 20:
            assert_array_equal(window(start, stop), array[0, start:stop])
    with pytest.raises(IndexError):
        jitted(x, 6, 3)


def test_a_branch_on_data_runs_as_plain_code_and_says_why():
    total = fs.zeros(())

    @fs.jit
    def function(x):
        total.add_(1)
        return x if x > 0 else -x

    assert [float(function(fs.asarray(x))) for x in (1.0, -2.0, 3.0)] == [1, 2, 3]
    info = function.replay_info()
    assert (float(total), info.replays, info.plain_runs, info.traces) == (3, 0, 3, 1)
    assert "a tensor's value" in info.why_plain and "test_jit.py" in info.why_plain


def test_a_branch_that_is_seldom_taken_leaves_the_other_calls_replayed(capsys):
    @fs.jit
    def function(x, k):
        if k % 5 == 0:
            print(x.item())
        return x * k

    assert [float(function(fs.ones(()), k)) for k in range(12)] == list(range(12))
    assert function.replay_info()[:3] == (9, 3, 2)
    assert capsys.readouterr().out == "1.0\n" * 3


def test_traces_that_keep_going_out_of_date_become_rare():
    function, x = fs.jit(lambda n: x * len(range(n))), fs.ones(())
    assert [float(function(n)) for n in range(200)] == list(range(200))
    assert function.replay_info().traces <= 12 and "out of date" in function.replay_info().why_plain


def test_results_alias_what_they_would_without_jit():
    captured = fs.zeros(2)
    function = fs.jit(lambda x: (x, x[1:], captured, (y := x + 1), y[:1], x + 1))
    for _ in range(2):
        x = fs.zeros(2)
        same, view, outer, y, part, twin = function(x)
        view += 5
        part += 2
        assert same is x and outer is captured
        assert (x.tolist(), y.tolist(), twin.tolist()) == ([0, 5], [3, 1], [1, 1])


def test_arguments_that_share_memory_with_each_other_or_a_capture():
    captured = fs.zeros(2)

    def function(a, b):
        a += 1
        return b + captured

    jitted, x = fs.jit(function), fs.zeros(2)
    assert jitted(x, fs.zeros(2)).tolist() == [0, 0]
    assert jitted(x, x).tolist() == [2, 2]
    assert jitted(x[::-1], x).tolist() == [3, 3]
    assert jitted(captured, x).tolist() == [4, 4]
    assert fs.jit(function)(captured, x).tolist() == [5, 5]


def test_a_write_leaves_earlier_readers_alone():
    x = fs.asarray(np.zeros((4, 50), "float32"))
    function = fs.jit(lambda row: x[1].add_(row) is None)
    function(fs.ones(50))
    array, pending = np.asarray(x), x * 1
    for _ in range(3):
        function(fs.ones(50))
    assert (array.sum(), float(pending.sum()), float(x.sum())) == (50, 50, 200)


def test_random_numbers_go_on_from_call_to_call():
    def draws(function):
        fs.manual_seed(3)
        return [function().tolist() for _ in range(3)] + [fs.random.rand(2).tolist()]

    assert draws(fs.jit(lambda: fs.random.rand(2))) == draws(lambda: fs.random.rand(2))


def test_a_result_can_be_differentiated():
    layer = nn.Linear(2, 1)
    function = fs.jit(layer)
    for k in range(3):
        function(fs.full((1, 2), float(k))).sum().backward()
    assert (layer.weight.grad.tolist(), traces(function)) == ([[3, 3]], 1)
    with fs.no_grad():
        assert not function(fs.ones((1, 2))).requires_grad
    x = fs.ones((1, 2), requires_grad=True)
    function(2 * x).sum().backward()
    assert_allclose(x.grad, 2 * layer.weight.detach())


def test_threads_never_draw_the_same_numbers():
    draw = fs.jit(lambda: fs.random.rand(dtype=fs.float64))
    ways = [draw, draw, draw, lambda: fs.random.rand(dtype=fs.float64)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            found = list(pool.map(lambda way: [way().item() for _ in range(300)], ways))
    finally:
        sys.setswitchinterval(interval)
    assert len({x for part in found for x in part}) == 1200


def test_gradients_collect_on_arguments():
    function, x = fs.jit(lambda x: fs.sum(x * x).backward()), fs.ones(2, requires_grad=True)
    for _ in range(3):
        function(x)
    assert x.grad.tolist() == [6, 6]


def test_state_in_plain_python_objects():
    state, log = types.SimpleNamespace(total=None, last=fs.zeros(())), []

    def function(x):
        if state.total is None:
            state.total = fs.zeros(())
        state.total += x
        state.last = state.last + x
        log.append(x * 2)

    jitted = fs.jit(function)
    for k in range(1, 5):
        jitted(fs.asarray(float(k)))
    assert (float(state.total), float(state.last), float(log[0])) == (10, 10, 2)
    assert (len(log), traces(jitted)) == (4, 2)


def test_arguments_that_change_and_results_in_objects():
    def rebind(nest):
        nest["x"] = nest["x"] + 1

    nest, array = {"x": fs.zeros(())}, np.zeros(2)
    boxed, rebind = fs.jit(lambda x: types.SimpleNamespace(y=x * 2)), fs.jit(rebind)
    for k in range(4):
        assert float(boxed(fs.asarray(float(k))).y) == 2 * k
        rebind(nest)
        fs.jit(lambda x: x.__iadd__(1))(array)
    assert (float(nest["x"]), array.tolist()) == (4, [4, 4])


def test_methods_and_modules_made_inside():
    class Scaled(nn.Module):
        runs = 0

        def __init__(self, scale):
            super().__init__()
            self.scale = scale

        @fs.jit
        def forward(self, x):
            Scaled.runs += 1
            return nn.Sequential(nn.ReLU())(x) * self.scale

    first = Scaled(2.0)
    second = copy.deepcopy(first)
    for scale in (3.0, 4.0, 5.0):
        second.scale = scale
        assert [float(module(fs.ones(()))) for module in (first, second)] == [2, scale]
    assert (Scaled.runs, traces(Scaled.forward)) == (6, 1)


def test_a_recording_keeps_no_argument_alive():
    function, x = fs.jit(lambda x, k: x * k), fs.asarray(np.ones(3))
    assert_array_equal(function(x, 2.0), [2, 2, 2])
    node = weakref.ref(x._node)
    del x
    gc.collect()
    assert node() is None


def test_debug_says_why_a_function_is_traced_again(monkeypatch, capsys):
    monkeypatch.setattr(settings, "debug", True)
    layer = nn.Linear(2, 2)
    function = fs.jit(lambda x: layer(x) * (2 if layer.training else 1))
    function(fs.ones(2))
    layer.eval()
    function(fs.ones(2))
    function(fs.ones((3, 2)))
    said = capsys.readouterr().err
    assert "again: layer.training changed" in said
    assert "again: the arguments' shapes" in said
