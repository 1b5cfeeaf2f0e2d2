"""Conditions on a function's inputs. They are plain values, so a failure does not quote them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile.compat.chainer import _arrays


class InvalidType(Exception):
    """A function got inputs that it cannot take."""

    def __init__(self, expect: Any = None, actual: Any = None, msg: str | None = None) -> None:
        super().__init__(msg or (expect if actual is None else f"expected {expect}, got {actual}"))
        self.expect, self.actual = expect, actual


class _Evaluated:
    """Chainer 1's checks were expressions, and a program that branches on one calls `eval`."""

    def eval(self) -> Any:
        return self


class _Count(_Evaluated, int):
    pass


class _Shape(_Evaluated, tuple[int, ...]):
    pass


class TypeInfo:
    def __init__(self, shape: Sequence[int], dtype: Any) -> None:
        self.shape, self.dtype = _Shape(map(_Count, shape)), dtype
        self.ndim, self.size = _Count(len(shape)), _Count(math.prod(shape))


class TypeInfoTuple(tuple[Any, ...]):
    def size(self) -> int:
        return _Count(len(self))


def get_types(data: Sequence[Any], name: str = "", accept_none: bool = False) -> TypeInfoTuple:
    return TypeInfoTuple(
        TypeInfo((), None) if x is None else TypeInfo(x.shape, x.dtype) for x in data
    )


def expect(*conditions: Any) -> None:
    for k, holds in enumerate(conditions):
        if not holds:
            raise InvalidType(msg=f"condition {k + 1} of {len(conditions)} does not hold")


def _argname(in_types: TypeInfoTuple, names: Sequence[str]) -> None:
    if len(in_types) != len(names):
        raise InvalidType(f"{len(names)} inputs", len(in_types))


def expect_broadcast_shapes(*shapes: Sequence[int]) -> None:
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise InvalidType("shapes that broadcast", shapes) from None


def same_types(*arrays: Any) -> bool:
    return len(set(map(_arrays.is_on_gpu, arrays))) <= 1


def eval(value: Any) -> Any:
    return value


def make_variable(value: Any, name: str) -> Any:
    return value


argname = _argname
Variable = make_variable
prod = math.prod
