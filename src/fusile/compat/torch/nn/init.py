"""Initialisers. They fill a Tensor or a Variable in place, with no underscore in their names."""

from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile.compat.torch._values import Value

calculate_gain = fs.nn.init.calculate_gain


def _filling(function: Callable[..., Any]) -> Callable[..., Any]:
    def fill(tensor: Value, *args: Any, **kwargs: Any) -> Value:
        function(tensor._t.detach(), *args, **kwargs)
        return tensor

    return fill


_NAMES = (
    "constant uniform normal eye dirac orthogonal sparse "
    "xavier_uniform xavier_normal kaiming_uniform kaiming_normal"
)
globals().update({name: _filling(getattr(fs.nn.init, f"{name}_")) for name in _NAMES.split()})
__all__ = ["calculate_gain", *_NAMES.split()]


def _calculate_fan_in_and_fan_out(tensor: Value) -> tuple[int, int]:
    outputs, inputs = tensor._t.shape[:2]
    return tensor._t.size // outputs, tensor._t.size // inputs
