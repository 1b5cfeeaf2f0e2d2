"""Gives blocks and their parameters their prefixes."""

import collections
import contextlib
import contextvars
from collections.abc import Iterator
from typing import Any

from fusile.compat.mxnet import name
from fusile.compat.mxnet.gluon.parameter import ParameterDict

_open: contextvars.ContextVar["Names | None"] = contextvars.ContextVar("names", default=None)


class Names:
    """A new block's place among names. Blocks made while it is open are numbered within it."""

    def __init__(self, kind: str, prefix: str | None, shared: ParameterDict | None) -> None:
        outer = _open.get()
        if prefix is None:
            prefix = (
                outer._next(kind) if outer else name.NameManager.current.get(None, kind)
            ) + "_"
        self._is_transparent = not prefix
        self._counts: collections.Counter[str] = collections.Counter()
        self.prefix: str = (outer.prefix if outer else "") + prefix
        self.params: Any
        if shared is not None:
            self.params = ParameterDict(shared.prefix, shared)
        elif outer:
            self.params = ParameterDict(outer.params.prefix + prefix, outer.params._shared)
        else:
            self.params = ParameterDict(prefix)

    def _next(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}{self._counts[kind] - 1}"

    @contextlib.contextmanager
    def opened(self) -> Iterator["Names"]:
        if self._is_transparent:
            yield self
            return
        token = _open.set(self)
        try:
            with name.Prefix(self.prefix):
                yield self
        finally:
            _open.reset(token)
