"""The seed, and the samplers of `nd.random`."""

from typing import Any

import fusile as fs
from fusile.compat.mxnet import ndarray
from fusile.compat.mxnet.base import integer_types


def seed(seed_state: int, ctx: Any = "all") -> None:
    """All contexts draw from one stream."""
    if not isinstance(seed_state, integer_types):
        raise ValueError(f"seed_state must be an integer, got {seed_state!r}")
    fs.random.seed(int(seed_state) % 2**32)


_samplers = vars(ndarray)["random"]
globals().update({name: getattr(_samplers, name) for name in _samplers.__all__})
