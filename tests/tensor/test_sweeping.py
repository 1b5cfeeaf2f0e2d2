"""Results that nobody reads do not hold what they were made from."""

import weakref

import numpy as np
import pytest

import fusile as fs
from fusile import nn

LOGGED = {
    "a prediction": lambda layer, x: layer(x).argmax(1),
    "a detached result": lambda layer, x: layer(x).detach(),
    "a mapped result": lambda layer, x: fs.vmap(fs.sum)(x),
    "a gradient's norm": lambda layer, x: fs.grad(lambda x: fs.sum(x * x))(x).norm(),
}


@pytest.mark.parametrize("name", LOGGED)
def test_a_log_of_small_results_lets_go_of_the_batches(name):
    layer, log, batches = nn.Linear(4096, 2), [], []
    for k in range(60):
        x = fs.asarray(np.full((256, 4096), k, np.float32))
        batches.append(weakref.ref(x._node))
        log.append(LOGGED[name](layer, x))
    assert sum(batch() is not None for batch in batches) <= 25
    assert fs.allclose(log[3], LOGGED[name](layer, fs.full((256, 4096), 3.0)), rtol=1e-4)


def test_what_has_a_name_keeps_its_history_and_what_is_large_stays_pending():
    w = nn.Parameter(np.ones(1 << 16, np.float32))
    loss = (w * 3).sum()
    seen, pairs = loss.detach(), w.detach()[:, None] * w.detach()
    for _ in range(30):
        fs.asarray(np.zeros(1 << 20, np.float32)) + 1
    loss.backward()
    assert (seen.item(), w.grad[0].item(), pairs._node.buffer) == (3 << 16, 3, None)
