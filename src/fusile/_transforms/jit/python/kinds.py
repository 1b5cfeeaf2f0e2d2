"""The kinds of Python object that `jit` treats in ways of their own."""

from __future__ import annotations

import types
from collections import OrderedDict, defaultdict, deque
from typing import Any

import numpy as np

from fusile._graph.node import mode
from fusile._tensor.tensor import Tensor
from fusile._tensor.tracing import Constant

CONTAINERS: tuple[Any, ...] = OrderedDict, defaultdict, dict, list, set, deque  # subclasses first
# Immutable, and known by their values.
VALUES = str, bytes, complex, range, np.dtype, np.bool_, np.complexfloating, np.str_
# Known by identity.
UNIQUE = (
    types.NoneType,
    bool,
    type,
    types.ModuleType,
    types.EllipsisType,
    types.NotImplementedType,
    types.BuiltinFunctionType,
    types.WrapperDescriptorType,
    types.MethodDescriptorType,
    types.ClassMethodDescriptorType,
    types.GetSetDescriptorType,
    types.MemberDescriptorType,
    types.UnionType,
    types.CodeType,
    np.ufunc,
    type(np.sum),
    type(mode),
    Constant,
)


def is_number(kind: type) -> bool:
    return kind is float or kind is int or issubclass(kind, np.floating | np.integer)


def is_array(kind: type) -> bool:
    """Whether it is the array class of NumPy or of another library."""
    return hasattr(kind, "__dlpack__") and not issubclass(kind, Tensor)


def container_type(kind: type) -> Any:
    return next((base for base in CONTAINERS if issubclass(kind, base)), None)
