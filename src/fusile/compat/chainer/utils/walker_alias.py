"""Draws from a fixed distribution over integers."""

from typing import Any

import numpy as np

from fusile.compat.chainer._placement import DeviceResident, device_of


class WalkerAlias(DeviceResident):
    def __init__(self, probs: Any) -> None:
        bounds = np.cumsum(np.asarray(probs), dtype=np.float64)
        self._bounds, self.device = bounds / bounds[-1], device_of(False)

    def _place(self, device: Any) -> None:
        self.device = device

    def sample(self, shape: Any) -> Any:
        drawn = np.searchsorted(self._bounds, np.random.random_sample(shape), side="right")
        return self.device.send(drawn.astype(np.int32))
