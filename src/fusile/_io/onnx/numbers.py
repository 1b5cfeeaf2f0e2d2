"""What Python and NumPy compute from free sizes, such as `1 / math.sqrt(n)`, as part of the graph.

`jit` would have its script do that work at each call. A model has no Python, so the script's calls
are made again here with fusile's functions, on tensors.
"""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from fusile._base.dtypes import canonical, float64, int64
from fusile._base.errors import user_site
from fusile._graph.elementwise import cast
from fusile._graph.node import Node, changed_mode, topological
from fusile._io.onnx.axes import OP
from fusile._tensor.functions import creation, elementwise, manipulation
from fusile._tensor.live import LiveSize
from fusile._tensor.operands import as_input, as_node, number_kind
from fusile._tensor.storage import hold, read
from fusile._tensor.tensor import Tensor
from fusile._transforms.jit.python.state import with_keywords
from fusile._transforms.jit.script import PACKERS, Origin
from fusile._transforms.jit.sizes import Sizes

_OPERATORS = "add sub mul truediv floordiv mod pow neg pos lt le eq ne gt ge".split()
_FUNCTIONS = "sqrt exp log log2 log10 sin cos tanh floor ceil trunc".split()
# Each of these is given tensors, of float64 if there is any float, and otherwise of int64.
_ELEMENTWISE: dict[Any, Any] = {
    **{f: f for f in (getattr(operator, name) for name in _OPERATORS)},
    **{getattr(x, name): getattr(elementwise, name) for x in (math, np) for name in _FUNCTIONS},
    **dict.fromkeys([int, float, operator.index], lambda x: x),
    **dict.fromkeys([np.int32, np.int64, np.float32, np.float64], lambda x: x),
    **dict.fromkeys([pow, math.pow, np.power], elementwise.pow),
    abs: abs,
    round: lambda x: elementwise.round(x),
    min: lambda *x: functools.reduce(elementwise.minimum, x if x[1:] else x[0]),
    max: lambda *x: functools.reduce(elementwise.maximum, x if x[1:] else x[0]),
    np.prod: math.prod,
}


def _arange(start: Any, stop: Any = None, step: Any = 1) -> Tensor:
    return creation.arange(start, stop, step, float64)


# These are given sizes. Their results are cast, so the dtype that they were asked for is ignored.
_ARRAYS: dict[Any, Any] = {
    np.arange: lambda *ends, dtype=None: _arange(*ends[:3]),
    np.zeros: lambda shape, dtype=None: creation.zeros(shape),
    np.ones: lambda shape, dtype=None: creation.ones(shape),
    np.full: lambda shape, value, dtype=None: creation.full(shape, value, float64),
    np.eye: lambda n, dtype=None: creation.eye(n),
    np.ndarray.astype: lambda x, dtype: x,
    np.ndarray.reshape: lambda x, *shape: manipulation.reshape(x, shape if shape[1:] else shape[0]),
    np.ndarray.__getitem__: operator.getitem,
}
_KEEPING_SIGN: set[Any] = {operator.add, operator.mul, operator.truediv, operator.floordiv}
_KEEPING_SIGN |= {operator.pow, math.sqrt}
_KEEPING_SIGN |= {int, float, round, min, max, math.floor, math.ceil, PACKERS[list]}


class SizeDependence(BaseException):  # so that no `except Exception` lets the trace go on
    """No one graph serves all the free sizes. The arguments say why, and give the user's line."""


class Numbers:
    """Use it while the trace is open."""

    def __init__(self, sizes: Sizes) -> None:
        self._sizes, self._script = sizes, sizes.trace.script
        self._found: dict[str, Any] = {}

    def node_for(self, name: str, site: Any = None) -> Node:
        """The node that computes one of the script's variables. `site` is where it is used."""

        def operands(x: str) -> tuple[str, ...]:
            is_known = x in self._found or (x != name and self._known(x))
            return () if is_known else self._script.calls[x][1]

        with changed_mode(trace=self._sizes.trace):
            for x in topological([name], operands):
                if x not in self._found and (x == name or not self._known(x)):
                    self._found[x] = self._value(x, site or user_site())
            return as_node(OP, self._found[name])

    def is_not_negative(self, name: str) -> bool:
        """True only if that holds at all sizes."""
        if (known := self._known(name)) is None:
            function, operands = self._script.calls[name]
            return function in _KEEPING_SIGN and all(map(self.is_not_negative, operands))
        if type(known[0]) is LiveSize:
            return self._sizes.proves(known[0])
        return number_kind(known[0]) in (int, float) and known[0] >= 0

    def _known(self, name: str) -> tuple[Any] | None:
        """Its value, if that is a constant or a size."""
        value = self._script.values[name]
        if Origin.SIZES not in self._script.origin(name):
            return (value,)
        size = self._sizes.named(name) if type(value) is int else None
        return None if size is None else (size,)

    def _value(self, name: str, site: Any) -> Any:
        function, names = self._script.calls[name]
        operands, keywords = [(self._known(x) or (self._found[x],))[0] for x in names], {}
        if type(function) is functools.partial and function.func is with_keywords:
            function, keys = function.args
            keywords = dict(zip(keys, operands[-len(keys) :]))
            del operands[-len(keys) :]
        if function in PACKERS.values() or function is operator.getitem:
            return function(*operands)
        if function is as_input:
            dtype = self._script.values[name].dtype
            return hold(as_node(operands[0], _as_tensors(operands[1], dtype), dtype))
        try:
            real = np.asarray(self._script.values[name])
            if function in _ARRAYS:
                result = _ARRAYS[function](*operands, **keywords)
            else:
                arrays = [real, *[np.asarray(self._script.values[x]) for x in names]]
                wide = float64 if any(x.dtype.kind == "f" for x in arrays) else int64
                result = _ELEMENTWISE[function](*_as_tensors(operands, wide), **keywords)
        except (KeyError, TypeError):
            title = getattr(function, "__name__", "a function")
            reason = f"Python calls {title} on what comes from a size; use fs functions"
            raise SizeDependence(reason, site) from None
        return hold(cast(read(result), canonical(real.dtype)))


def _as_tensors(x: Any, dtype: Any) -> Any:
    if type(x) in (tuple, list):
        return [_as_tensors(item, dtype) for item in x]
    return hold(as_node(OP, x, dtype))
