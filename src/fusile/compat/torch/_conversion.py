"""`fusile convert` for checkpoints. A whole model or optimizer gives its `state_dict`."""

import argparse
from typing import Any

import numpy as np

from fusile.compat._common import files
from fusile.compat.torch import nn, optim
from fusile.compat.torch._files import reading, vocabulary
from fusile.compat.torch._values import Value


def recognises(path: Any) -> bool:
    start = files.start(path)
    is_later = start.startswith(b"PK") and b"data.pkl" in start  # `read` says so
    is_archive = reading.is_tar(start) and b"sys_info" in start
    return reading.has_magic_number(start) or is_archive or is_later


def read(path: Any) -> Any:
    try:
        return _plain(reading.Checkpoint(path, "cpu", _find).read())
    except (RecursionError, AttributeError):
        raise ValueError(f"cannot read {str(path)!r}: its contents loop, or are damaged") from None


def _find(module: str, name: str) -> Any:
    """The program's classes are not here, and a bare Module holds as much."""
    if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
        return vocabulary.tensor_of_any_rank
    try:
        return vocabulary.find(module, name)
    except vocabulary.Refused:
        return nn.Module


def _plain(x: Any) -> Any:
    match x:
        case Value():
            return x._t.detach()
        case nn.Module() | optim.Optimizer():
            return _plain(x.state_dict())
        case argparse.Namespace():
            return _plain(vars(x))
        case dict():
            return {key: _plain(value) for key, value in x.items()}
        case list() | tuple():
            return (list if isinstance(x, list) else tuple)(map(_plain, x))
        case np.generic():
            return x.item()
    return x
