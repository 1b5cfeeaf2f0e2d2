"""What the dialect builds from a checkpoint: its own tensors, modules and optimizers.

A model's class must be imported already. Its instance gets its attributes, with no method called.
"""

import sys
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fusile._io.pytorch.vocabulary import Storage, Vocabulary, attributes, exactly
from fusile._io.refusals import Unreadable
from fusile.compat.torch import _storage, nn, optim
from fusile.compat.torch._values import BY_NAME, Parameter, Size, Tensor, Variable, tensor_of


def _tensor(storage: Any, offset: int, size: Any, stride: Any, *later_flags: Any) -> Tensor:
    exactly(storage, *_storage.CLASSES.values())
    if any(type(x) is dict and x.get("neg") for x in later_flags):
        raise Unreadable("it holds a negated view, which only fs.load reads")
    if later_flags and size == ():  # a later release's tensor with no dimensions
        size = stride = (1,)
    return _storage.tensor_on(storage, offset, exactly(size, tuple, Size), exactly(stride, tuple))


def tensor_of_any_rank(storage: Any, offset: int, size: Any, stride: Any, *flags: Any) -> Tensor:
    """For conversion, which keeps a tensor with no dimensions as it is."""
    x = _tensor(storage, offset, size, stride, *flags)
    return tensor_of(x._t.reshape(())) if flags and size == () else x


def _listed_tensor(kind: Any) -> Callable[..., Tensor]:
    def make(values: Any = ()) -> Tensor:
        level, seen = [values], set()
        while level and all(type(x) in (list, tuple) for x in level):
            if any(id(x) in seen or seen.add(id(x)) for x in level):  # type: ignore[func-returns-value]
                raise Unreadable("a tensor in it repeats a list")
            level = [item for x in level for item in x]
        for x in level:
            exactly(x, float, int)
        return kind(exactly(values, list, tuple))

    return make


def _rebuild_parameter(data: Tensor, requires_grad: bool = True, hooks: Any = None) -> Parameter:
    return Parameter(data, exactly(requires_grad, bool))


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
    **{f"torch{place}.{name}": x for name, x in _STORAGES.items() for place in ("", ".cuda")},
    **_TENSORS,
    "torch.Size": Size,
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _rebuild_parameter,
    "torch.autograd.variable.Variable": Variable,
    "torch.nn.parameter.Parameter": Parameter,
    "torch.nn.backends.thnn._get_thnn_function_backend": _no_backend,
    "torch.nn.utils.weight_norm.WeightNorm": nn.utils.WeightNorm,
}
_CALLS: dict[Any, Callable[..., Any]] = {
    **{x: x for x in (_tensor, _rebuild_parameter, _no_backend, Variable, Parameter)},
    **{kind: _listed_tensor(kind) for kind in _TENSORS.values()},
    Size: lambda sizes=(): Size(exactly(n, int) for n in exactly(sizes, tuple, list)),
}


class Objects(Vocabulary):
    """`map_location` is that of `torch.load`."""

    def __init__(self, size: int, map_location: Any = None) -> None:
        super().__init__(size)
        self.names |= _NAMES
        self.calls |= _CALLS
        self.records |= {nn.utils.WeightNorm, *OPTIMIZERS}
        self._map_location = map_location

    def find_other(self, module: str, name: str) -> Any:
        owner = nn if f"{module}.".startswith("torch.nn.") else sys.modules.get(module)
        if _is_module_class(found := getattr(owner, "__dict__", {}).get(name)):
            return found
        raise Unreadable(
            f"it names {module[:100]}.{name[:100]}, and loading runs no code. A checkpoint may "
            "hold tensors, arrays, plain data, optimizers, and modules whose classes have been "
            "imported"
        )

    def make(self, maker: Any, arguments: Any, is_new_object: bool) -> Any:
        if is_new_object and not exactly(arguments, tuple) and _is_module_class(maker):
            return object.__new__(maker)
        return super().make(maker, arguments, is_new_object)

    def restore(self, target: Any, state: Any) -> None:
        if isinstance(target, nn.Module):
            nn.Module.__setstate__(target, attributes(target, state))
        elif type(target) in OPTIMIZERS:
            target.__setstate__(_of_an_optimizer(attributes(target, state)))
        elif isinstance(target, Variable):
            data, gradient, _, requires_grad, volatile = exactly(state, tuple)
            Variable.__init__(target, data, exactly(requires_grad, bool), exactly(volatile, bool))
            if gradient is not None:
                target.grad = exactly(gradient, Variable, *_TENSORS.values())
        elif isinstance(target, Tensor):
            target.set_(_tensor(*exactly(state, tuple)))
        else:
            super().restore(target, state)

    def dtype_of(self, kind: Any) -> Any:
        is_storage = isinstance(kind, type) and issubclass(kind, _storage.Storage)
        return kind._dtype if is_storage else None

    def placed(self, storage: Storage, location: str) -> _storage.Storage:
        own = _storage.CLASSES[storage.dtype](storage.elements())
        if callable(self._map_location):
            if (moved := self._map_location(own, location)) is not None:
                return moved
        elif isinstance(self._map_location, Mapping):
            location = self._map_location.get(location, location)
        elif self._map_location is not None:
            location = self._map_location
        place, _, number = location.partition(":")
        if place not in ("cpu", "cuda"):
            raise Unreadable(f"the place {location[:40]!r} is unknown")
        return own if place == "cpu" else own.cuda(int(number or 0))

    def tensor(self, storage: Any, offset: int, size: Any, stride: Any) -> Tensor:
        return _tensor(storage, offset, size, stride)


def _is_module_class(x: Any) -> bool:
    return isinstance(x, type) and issubclass(x, nn.Module)


def _of_an_optimizer(state: dict[str, Any]) -> dict[str, Any]:
    """It is rebuilt from these, so they must be plain containers."""
    if private := [name for name in state if name.startswith("_")]:
        raise Unreadable(f"it replaces {private[0][:100]} of an optimizer")
    for value in exactly(state.get("defaults", {}), dict).values():
        exactly(value, float, int, bool, tuple, list, type(None), np.float64, np.float32)
    for group in exactly(state["param_groups"], list):
        exactly(exactly(group, dict)["params"], list)
    for moments in exactly(state["state"], dict, defaultdict).values():
        exactly(moments, dict)
    return state
