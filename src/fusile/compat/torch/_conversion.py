"""`fusile convert` for the old formats. A whole model or optimizer gives its `state_dict`."""

import argparse
from pathlib import Path
from typing import Any

import fusile as fs
from fusile._io.pytorch import reading
from fusile._io.refusals import Unreadable
from fusile.compat._common import files
from fusile.compat.torch import nn, optim
from fusile.compat.torch._files import vocabulary
from fusile.compat.torch._values import Value


def recognises(path: Path) -> bool:
    return reading.is_legacy(files.start(path))


def read(path: Path) -> Any:
    try:
        return fs.load(path)
    except ValueError as refusal:
        if not recognises(path):
            raise
        try:
            with path.open("rb") as file:
                return _plain(reading.read(file, _AnyModel(path.stat().st_size)), {})
        except (Unreadable, RecursionError, AttributeError):
            raise refusal from None


class _AnyModel(vocabulary.Objects):
    def __init__(self, size: int) -> None:
        super().__init__(size, "cpu")
        self.define("torch._utils._rebuild_tensor_v2", vocabulary.tensor_of_any_rank)

    def find_other(self, module: str, name: str) -> Any:
        """The program's classes are not here, and a bare Module holds as much."""
        try:
            return super().find_other(module, name)
        except Unreadable:
            return nn.Module


def _plain(x: Any, done: dict[int, tuple[Any, Any]]) -> Any:
    """`done` has each object that was met, with its result, so that what is shared stays so."""
    if id(x) not in done:
        match x:
            case Value():
                result: Any = x._t.detach()
            case nn.Module() | optim.Optimizer():
                result = _plain(x.state_dict(), done)
            case argparse.Namespace():
                result = _plain(vars(x), done)
            case dict():
                result = {key: _plain(value, done) for key, value in x.items()}
            case list() | tuple():
                result = (list if isinstance(x, list) else tuple)(_plain(y, done) for y in x)
            case _:
                return x
        done[id(x)] = x, result
    return done[id(x)][1]
