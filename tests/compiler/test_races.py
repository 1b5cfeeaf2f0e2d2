"""No two tasks of a kernel touch one element, if either writes it."""

import numpy as np
import pytest
from support.races import forbidding_races

import fusile as fs
import fusile.nn.functional as F
from fusile._base import settings

# With one image of one channel, only the places are left to share among the threads.
OVERLAPPING = {
    "conv2d": lambda x: F.conv2d(x, fs.ones((1, 1, 3, 3)), padding=1),
    "conv2d, strided": lambda x: F.conv2d(x, fs.ones((6, 1, 3, 3)), stride=2),
    "conv2d, dilated": lambda x: F.conv2d(x, fs.ones((1, 1, 2, 2)), stride=2, dilation=2),
    "conv1d": lambda x: F.conv1d(x.reshape(1, 1, -1), fs.ones((1, 1, 7))),
    "conv_transpose2d": lambda x: F.conv_transpose2d(x, fs.ones((1, 1, 3, 3)), stride=2),
    "avg_pool2d": lambda x: F.avg_pool2d(x, 3, 1),
    "max_pool2d": lambda x: F.max_pool2d(x, 3, 2),
    "unfold": lambda x: F.unfold(x, 3),
}


@pytest.mark.parametrize("name", OVERLAPPING)
def test_overlapping_windows_are_not_added_by_two_threads(name, monkeypatch):
    slope = fs.grad(lambda x: fs.sum(OVERLAPPING[name](fs.sin(x)) ** 2))
    image = np.random.default_rng(0).standard_normal((1, 1, 330, 331), "float32")
    with forbidding_races() as shared:
        found = np.asarray(slope(fs.asarray(image)))
    assert shared
    monkeypatch.setattr(settings, "backend", "reference")
    wanted = np.asarray(slope(fs.asarray(image)))
    np.testing.assert_allclose(found, wanted, atol=1e-5 * np.abs(wanted).max())
