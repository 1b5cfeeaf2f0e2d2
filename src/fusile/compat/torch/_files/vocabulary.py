"""The names that a checkpoint may use, and what each builds. None of them runs the file's code.

A model's class must be imported already. Its instance gets its attributes, with no method called.
"""

import argparse
import inspect
import math
import re
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from fusile.compat.torch import _storage, nn, optim
from fusile.compat.torch._values import BY_NAME, Parameter, Size, Tensor, Variable, tensor_of

_LARGEST_KEY = 256  # items, since hashing a nest of tuples has no limit of its own


class Refused(Exception):
    """Why a file cannot be read, as the end of a sentence."""


def checked_key(key: Any) -> Any:
    items = [key]
    for item in items:
        if isinstance(item, tuple | frozenset):
            items += item
        if len(items) > _LARGEST_KEY:
            raise Refused("a key in it is too large")
    return key


def _pairs(items: Any = ()) -> list[tuple[Any, Any]]:
    return [(checked_key(key), value) for key, value in _exactly(items, list, tuple)]


def _exactly(value: Any, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise Refused(f"it is damaged: a {type(value).__name__} stands for a {kinds[0].__name__}")
    return value


def _bytes(data: Any = b"", encoding: str = "latin1") -> bytes:
    """Python 2's strings are read as Latin-1, and protocol 2 writes bytes in that way."""
    return data.encode("latin1") if isinstance(data, str) else _exactly(data, bytes)


def _tensor(storage: Any, offset: int, size: Any, stride: Any, *later_flags: Any) -> Tensor:
    _exactly(storage, *_storage.CLASSES.values())
    if later_flags and size == ():  # a later release's tensor with no dimensions
        size = stride = (1,)
    return _storage.tensor_on(storage, offset, _exactly(size, tuple, Size), _exactly(stride, tuple))


def tensor_of_any_rank(storage: Any, offset: int, size: Any, stride: Any, *flags: Any) -> Tensor:
    """For conversion, which keeps a tensor with no dimensions as it is."""
    x = _tensor(storage, offset, size, stride, *flags)
    return tensor_of(x._t.reshape(())) if flags and size == () else x


def _listed_tensor(kind: Any) -> Callable[..., Tensor]:
    def make(values: Any = ()) -> Tensor:
        level, seen = [values], set()
        while level and all(type(x) in (list, tuple) for x in level):
            if any(id(x) in seen or seen.add(id(x)) for x in level):  # type: ignore[func-returns-value]
                raise Refused("a tensor in it repeats a list")
            level = [item for x in level for item in x]
        for x in level:
            _exactly(x, float, int)
        return kind(_exactly(values, list, tuple))

    return make


class _Dtype:
    """NumPy's own would take any state."""

    def __init__(self, code: str, *flags: Any) -> None:
        if not re.fullmatch(r"[biufSU]\d{1,4}", _exactly(code, str)):
            raise Refused(f"it holds an array of {code[:20]!r}, which is neither numbers nor text")
        self.dtype = np.dtype(code)


def _scalar(dtype: _Dtype, data: Any) -> Any:
    return np.frombuffer(_bytes(data), _exactly(dtype, _Dtype).dtype)[0]


def _defaultdict(factory: Any = None) -> Any:
    if not any(factory is x for x in (None, dict, list, int, float, set)):
        raise Refused("it holds a defaultdict whose factory is not allowed")
    return defaultdict(factory)


def _rebuild_parameter(data: Tensor, requires_grad: bool = True, hooks: Any = None) -> Parameter:
    return Parameter(data, _exactly(requires_grad, bool))


def _empty_array(*_: Any) -> Any:
    return np.zeros(0)


def _no_backend() -> None:
    """Old modules name the library that ran them."""


_TENSORS = {name: BY_NAME[name.replace(".cuda", "")] for name in BY_NAME}
_STORAGES = {x.__name__: x for x in _storage.CLASSES.values()}
OPTIMIZERS = {
    kind: f"torch.optim.{name.lower()}"
    for name in optim.__all__
    if isinstance(kind := getattr(optim, name), type) and kind is not optim.Optimizer
}
_NAMES: dict[str, Any] = {
    **{f"{module}.{kind.__name__}": kind for kind, module in OPTIMIZERS.items()},
    **{f"builtins.{x.__name__}": x for x in (dict, list, int, float, set, frozenset)},
    **{f"torch{place}.{name}": x for name, x in _STORAGES.items() for place in ("", ".cuda")},
    **_TENSORS,
    "builtins.bytes": _bytes,
    "_codecs.encode": _bytes,
    "argparse.Namespace": argparse.Namespace,
    "collections.OrderedDict": OrderedDict,
    "collections.defaultdict": defaultdict,
    "numpy.dtype": _Dtype,
    "numpy.ndarray": np.ndarray,
    "numpy.core.multiarray._reconstruct": _empty_array,
    "numpy.core.multiarray.scalar": _scalar,
    "torch.Size": Size,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch.autograd.variable.Variable": Variable,
    "torch.nn.parameter.Parameter": Parameter,
    "torch.nn.backends.thnn._get_thnn_function_backend": _no_backend,
    "torch.nn.utils.weight_norm.WeightNorm": nn.utils.WeightNorm,
}
_OWN = (_bytes, _Dtype, _scalar, _tensor, _rebuild_parameter, _empty_array, _no_backend)
_CALLS: dict[Any, Callable[..., Any]] = {
    **{x: x for x in (*_OWN, tensor_of_any_rank, Variable, Parameter)},
    **{kind: _listed_tensor(kind) for kind in _TENSORS.values()},
    OrderedDict: lambda *items: OrderedDict(_pairs(*items)),
    defaultdict: _defaultdict,
    set: lambda items=(): set(map(checked_key, _exactly(items, list, tuple))),
    frozenset: lambda items=(): frozenset(map(checked_key, _exactly(items, list, tuple))),
    Size: lambda sizes=(): Size(_exactly(n, int) for n in _exactly(sizes, tuple, list)),
}
_RECORDS = (argparse.Namespace, nn.utils.WeightNorm)
_OBJECTS = (*_RECORDS, *OPTIMIZERS)


def find(module: str, name: str) -> Any:
    module, name = _exactly(module, str), _exactly(name, str)
    spelling = module.replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
    if f"{spelling}.{name}" in _NAMES:
        return _NAMES[f"{spelling}.{name}"]
    owner = nn if f"{module}.".startswith("torch.nn.") else sys.modules.get(module)
    if _is_module_class(found := getattr(owner, "__dict__", {}).get(name)):
        return found
    raise Refused(
        f"it names {module[:100]}.{name[:100]}, and loading runs no code. A checkpoint may hold "
        "tensors, arrays, plain data, optimizers, and modules whose classes have been imported"
    )


def _is_module_class(x: Any) -> bool:
    return isinstance(x, type) and issubclass(x, nn.Module)


def make(maker: Any, arguments: Any, is_new_object: bool) -> Any:
    _exactly(arguments, tuple)
    if callable(maker):
        if is_new_object and not arguments and (_is_module_class(maker) or maker in _OBJECTS):
            return object.__new__(maker)
        if not isinstance(maker, nn.Module) and maker in _CALLS:
            return _CALLS[maker](*arguments)
    raise Refused("it calls something that a checkpoint may not, and loading runs no code")


def restore(target: Any, state: Any) -> None:
    """Give an object that `make` returned its state."""
    if isinstance(target, nn.Module):
        nn.Module.__setstate__(target, _attributes(target, state))
    elif type(target) in _RECORDS:
        vars(target).update(_attributes(target, state))
    elif type(target) in OPTIMIZERS:
        target.__setstate__(_of_an_optimizer(_attributes(target, state)))
    elif isinstance(target, Variable):
        data, gradient, _, requires_grad, volatile = _exactly(state, tuple)
        Variable.__init__(target, data, _exactly(requires_grad, bool), _exactly(volatile, bool))
        if gradient is not None:
            target.grad = _exactly(gradient, Variable, *_TENSORS.values())
    elif isinstance(target, Tensor):
        target.set_(_tensor(*_exactly(state, tuple)))
    elif type(target) is _Dtype:
        target.dtype = target.dtype.newbyteorder(_exactly(_exactly(state, tuple)[1], str))
    elif type(target) is np.ndarray:
        _, shape, dtype, is_fortran, data = _exactly(state, tuple)
        shape = tuple(_exactly(n, int) for n in _exactly(shape, tuple)[:64])
        dtype, data = _exactly(dtype, _Dtype).dtype, _bytes(data)
        if math.prod(shape) * dtype.itemsize != len(data):
            raise Refused("an array in it does not have the size that it claims")
        target.__setstate__((1, shape, dtype, _exactly(is_fortran, bool, int), data))
    elif type(target) is not OrderedDict:  # whose attributes are a later release's notes
        raise Refused(f"it sets the state of a {type(target).__name__}")


def _attributes(target: Any, state: Any) -> dict[str, Any]:
    for name in _exactly(state, dict):
        if inspect.isfunction(getattr(type(target), _exactly(name, str), None)):
            raise Refused(f"it replaces the method {name} of a {type(target).__name__}")
    return state


def _of_an_optimizer(state: dict[str, Any]) -> dict[str, Any]:
    """It is rebuilt from these, so they must be plain containers."""
    if private := [name for name in state if name.startswith("_")]:
        raise Refused(f"it replaces {private[0][:100]} of an optimizer")
    for value in _exactly(state.get("defaults", {}), dict).values():
        _exactly(value, float, int, bool, tuple, list, type(None), np.float64, np.float32)
    for group in _exactly(state["param_groups"], list):
        _exactly(_exactly(group, dict)["params"], list)
    for moments in _exactly(state["state"], dict, defaultdict).values():
        _exactly(moments, dict)
    return state
