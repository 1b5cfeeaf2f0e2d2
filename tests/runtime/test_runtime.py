"""Compiling once, the same bits on any number of threads, and bounded memory."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest
from support import sampled

import fusile as fs
from fusile import nn, optim
from fusile._backends.cpu import code
from fusile._base import settings
from fusile._graph.node import Node
from fusile._lazy.evaluation import forget_plans
from fusile._tensor.sweeping import sweep
from fusile.nn.functional import cross_entropy

WRAPS = [fs.jit, lambda function: function]

TRAINING = """
import hashlib, numpy as np, fusile as fs
from fusile._backends.cpu import code
fs.manual_seed(0)
x, picks = fs.random.randn(3000, 300), fs.random.randint(0, 50, (3000,))
table = fs.random.randn(50, 300).requires_grad_()
loss = fs.mean(fs.tanh((x + table[picks]).T @ x)) + fs.sum(fs.var(x * table[0], axis=0))
loss.backward()
pairs = fs.sum(fs.exp(-fs.sum((x[:, None, :3] - x[None, :, 3:6]) ** 2, axis=2)), axis=0)
results = loss.detach(), table.grad, pairs, fs.cumsum(x.reshape(-1))
print(hashlib.sha256(b"".join(np.asarray(y).tobytes() for y in results)).hexdigest(), code.compiled)
"""


def test_any_number_of_threads_gives_the_same_bits_and_later_processes_compile_nothing(tmp_path):
    runs = []
    for threads in "123":
        changes = {"FUSILE_NUM_THREADS": threads, "FUSILE_CACHE_DIR": str(tmp_path)}
        command = [sys.executable, "-c", TRAINING]
        runs.append(subprocess.check_output(command, env=os.environ | changes, text=True).split())
    assert len({digest for digest, _ in runs}) == 1
    assert [int(compiled) > 0 for _, compiled in runs] == [True, False, False]


def classifier(wrap, make_optimizer, width):
    model = nn.Sequential(nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, 10))
    optimizer = make_optimizer(model.parameters(), lr=0.01)

    def step(x, labels):
        optimizer.zero_grad()
        loss = cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return wrap(step), optimizer


@pytest.mark.parametrize("wrap", WRAPS)
@pytest.mark.parametrize(
    "make_optimizer, width, order",
    sampled(
        [(optim.SGD, 20, 1), (optim.Adam, 64, -1), (optim.Adam, 400, 1), (optim.SGD, 400, -1)], 2
    ),
)
def test_new_rates_and_batch_sizes_compile_nothing(
    wrap, make_optimizer, width, order, monkeypatch, tmp_path
):
    monkeypatch.setattr(settings, "cache_dir", tmp_path)
    for _ in range(2):  # or what other tests left pending would be computed along the way
        sweep()
    forget_plans()
    code._loaded.clear()
    (step, optimizer), counts = classifier(wrap, make_optimizer, width), []
    for k, size in enumerate([33, 37, 48, 64, 100, 128, 199, 256, 377, 500][::order]):
        optimizer.param_groups[0]["lr"] = 0.1 / (k + 1)
        step(fs.asarray(np.ones((size, width), "float32")), fs.asarray(np.arange(size) % 10)).item()
        counts.append(code.compiled)
    assert counts[2] == counts[-1]


@pytest.mark.parametrize("wrap", WRAPS)
def test_an_unread_running_total_keeps_a_bounded_graph(wrap):
    (step, _), total, counts = classifier(wrap, optim.Adam, 4), 0, []
    x, labels = fs.ones((2, 4)), fs.asarray([1, 2])
    for k in range(4400 if wrap is fs.jit else 600):
        total = total + step(x, labels)
        if k % 100 == 0:
            counts.append(sum(type(item) is Node for item in gc.get_objects()))
    half = len(counts) // 2
    assert max(counts[half:]) <= max(counts[:half]) + 100
    assert 0 < total.item() < np.inf


def test_a_row_is_written_in_place():
    x = fs.asarray(np.zeros((64, 1000), "float32"))
    jitted, address = fs.jit(lambda row: x[3].copy_(row) is None), np.asarray(x).ctypes.data
    for write in (jitted, jitted, x[5].copy_):
        write(fs.ones(1000))
        assert np.asarray(x).ctypes.data == address
    assert float(x.sum()) == 2000


@pytest.mark.parametrize("wrap", WRAPS)
def test_an_optimizer_updates_in_place_unless_the_old_values_are_wanted(wrap):
    (step, optimizer), x = classifier(wrap, optim.Adam, 400), fs.ones((4, 400))
    weight, labels = optimizer.param_groups[0]["params"][0], fs.asarray([1, 2, 3, 4])
    tensors = [weight, *[optimizer.state[weight][k] for k in ("exp_avg", "exp_avg_sq")]]

    def addresses():
        return {np.asarray(x).ctypes.data for x in tensors}

    for _ in range(2):
        step(x, labels)
    before, start = addresses(), weight.numpy()
    step(x, labels)
    assert addresses() == before
    assert not np.array_equal(weight, start)

    start = [x.numpy() for x in tensors]
    shown, pending = np.asarray(tensors[1]), weight.detach() * 1
    step(x, labels)
    assert np.array_equal(pending, start[0]) and np.array_equal(shown, start[1])

    start = [x.numpy() for x in tensors]
    with pytest.raises(IndexError):
        step(x, labels * 10)
    assert all(map(np.array_equal, tensors, start))


def test_a_write_by_checked_indices_is_in_place_and_a_bad_one_changes_nothing():
    cache = fs.asarray(np.zeros((64, 1000), "float32"))
    address = np.asarray(cache).ctypes.data

    @fs.jit
    def remember(positions, value):
        cache[positions] = value

    for k in 1, 2:
        remember(fs.asarray([k]), 1.0)
    with pytest.raises(IndexError):
        remember(fs.asarray([64]), 1.0)
    assert np.asarray(cache).ctypes.data == address
    assert np.flatnonzero(np.asarray(cache).any(1)).tolist() == [1, 2]
