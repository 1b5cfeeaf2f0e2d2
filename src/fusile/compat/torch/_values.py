"""Tensors and Variables. Each holds one of the engine's tensors, as `_t`.

A Variable and its `data` hold views of the same elements. `resize_` gives a Tensor other elements,
so it knows its Variables, weakly, and has them follow.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeAlias

import numpy as np

import fusile as fs
from fusile.compat._common import devices, missing, versions

Write: TypeAlias = Callable[[fs.Tensor], Any]

DTYPES = {
    "Float": fs.float32,
    "Double": fs.float64,
    "Half": fs.float16,
    "Long": fs.int64,
    "Int": fs.int32,
    "Short": fs.int16,
    "Char": fs.int8,
    "Byte": fs.uint8,
}
current_gpus = [0]  # a stack, for `with torch.cuda.device(...)`


def gpu(number: int | None = None) -> str:
    return devices.for_gpu(current_gpus[-1] if number is None or number < 0 else number)


def is_first_era() -> bool:
    """In 0.1 reductions kept their axis, and nothing broadcast."""
    return versions.chosen["torch"] == "0.1"


class Size(tuple):
    __module__ = "torch"

    def __getitem__(self, key: Any) -> Any:
        found = tuple.__getitem__(self, key)
        return Size(found) if type(key) is slice else found

    def __add__(self, other: Any) -> Size:
        return Size(tuple.__add__(self, other))

    def __mul__(self, count: Any) -> Size:
        return Size(tuple.__mul__(self, count))

    def __repr__(self) -> str:
        return f"torch.Size({list(self)})"


class Value:
    """What the two have in common. `_methods` adds the operations."""

    _t: fs.Tensor
    _is_variable: ClassVar[bool] = False
    _volatile = False
    __array_priority__ = 1000

    def __getattr__(self, name: str) -> Any:
        if name == "_t" and "_make" in vars(self):  # a result that is seldom wanted
            self._t = vars(self).pop("_make")()
            return self._t
        kind = "autograd.Variable" if self._is_variable else type(self).__name__
        return missing.names_of(f"torch.{kind}")(name)

    def _change(self, write: Write, sources: Sequence[Value] = ()) -> None:
        """Write into the elements, with a value that was made from `sources`."""
        with fs.no_grad():
            write(self._t)


class Tensor(Value):
    """The base of `FloatTensor` and the others."""

    _dtype: ClassVar[Any]
    is_cuda: ClassVar[bool]
    _followers: Sequence[weakref.ref[Variable]] = ()
    _on_rebind: Write | None = None  # tells whatever else holds the elements

    def __new__(cls, *args: Any, device: int | None = None) -> Any:
        place = gpu(device) if cls.is_cuda else "cpu"
        return tensor_of(_constructed(args, cls._dtype).to(place))

    def _variables(self) -> list[Variable]:
        return [x for ref in self._followers if (x := ref()) is not None and x._data is self]

    def _rebind(self, elements: fs.Tensor) -> None:
        followers = [(x, x._t.requires_grad) for x in self._variables()]
        self._t = elements = elements.detach() if elements.requires_grad else elements
        if self._on_rebind is not None:
            self._on_rebind(elements)
        for variable, _ in followers:
            variable._t = elements
        for variable, had_gradient in followers:
            if had_gradient:
                variable.requires_grad = True


def _constructed(args: tuple[Any, ...], dtype: Any) -> fs.Tensor:
    if all(isinstance(n, int | np.integer) for n in args):
        return fs.zeros(args or 0, dtype=dtype)
    if len(args) > 1 or isinstance(args[0], Variable | float):
        got = ", ".join(type(x).__name__ for x in args)
        raise TypeError(f"a tensor is made from sizes, a sequence or a tensor, got ({got})")
    (source,) = args
    if isinstance(source, Size):
        return fs.zeros(tuple(source) or 0, dtype=dtype)
    if not isinstance(source, Value) and hasattr(source, "_array"):  # a storage
        source = tensor_of(fs.asarray(source._array, copy=False))
    if isinstance(source, Tensor):
        if source._t.dtype != dtype:
            raise TypeError(f"cannot make a {CLASSES[dtype, False].__name__} of {name_of(source)}")
        return source._t[...]
    if (
        type(source) is np.ndarray
        and source.dtype == dtype
        and source.ndim
        and source.flags.behaved
    ):
        return tied_to(source)
    return fs.asarray(np.array(source, dtype, ndmin=1))


def _tensor_class(name: str, is_cuda: bool) -> type[Tensor]:
    members = {"_dtype": DTYPES[name], "is_cuda": is_cuda, "is_sparse": False}
    return type(f"{name}Tensor", (Tensor,), members | {"__module__": "torch" + ".cuda" * is_cuda})


CLASSES = {(DTYPES[x], cuda): _tensor_class(x, cuda) for x in DTYPES for cuda in (False, True)}
BY_NAME = {f"{kind.__module__}.{kind.__name__}": kind for kind in CLASSES.values()}


def class_of(t: fs.Tensor) -> type[Tensor]:
    return CLASSES[t.dtype, t.device != "cpu"]


def name_of(x: Value | fs.Tensor) -> str:
    kind = class_of(x._t if isinstance(x, Value) else x)
    return f"{kind.__module__}.{kind.__name__}"


def tensor_of(t: fs.Tensor) -> Any:
    tensor = object.__new__(class_of(t))
    tensor._t = t
    return tensor


def tied_to(array: Any) -> fs.Tensor:
    """It shares the array's elements, and is transposed as the array is."""
    if array.flags.c_contiguous:
        return fs.asarray(array, copy=False)
    order = np.argsort([-abs(step) for step in array.strides], kind="stable")
    return fs.asarray(array.transpose(order), copy=False).permute(np.argsort(order).tolist())


def variable_of(t: fs.Tensor, volatile: bool = False) -> Any:
    variable = object.__new__(Variable)
    variable._t = t
    if volatile:
        variable._volatile = True
    return variable


class Variable(Value):
    """A tensor whose operations are recorded, so that they can be differentiated."""

    _is_variable = True
    _data: Tensor | None = None
    _gradient_of: fs.Tensor | None = None

    def __init__(
        self, data: Any = None, requires_grad: bool = False, volatile: bool = False
    ) -> None:
        data = tensor_of(fs.zeros(0)) if data is None else _checked_data(data)
        if requires_grad and volatile:
            raise ValueError("a Variable cannot both be volatile and require a gradient")
        self._volatile = bool(volatile)
        self._t = data._t.detach() if data._t.requires_grad else data._t
        self._follow(data)
        if requires_grad:
            self.requires_grad = True

    def _follow(self, data: Tensor) -> None:
        data._followers = [*map(weakref.ref, data._variables()), weakref.ref(self)]
        self._data = data

    def _lend(self, data: Tensor) -> None:
        """Have `data` show these elements. Only one Variable can collect their gradient."""
        shown = self._t.detach()
        for other in data._variables():
            if other is not self:
                if other._t is not self._t and other._t.requires_grad:
                    other._data = None
                else:
                    other._t = shown
        data._t = shown

    @property
    def data(self) -> Any:
        if self._data is None:
            self._follow(tensor_of(self._t.detach()))
        return self._data

    @data.setter
    def data(self, data: Any) -> None:
        if _checked_data(data) is self._data:  # as after `x.data -= step`
            return
        old, new = self._t, data._t.detach()
        if old.shape == new.shape and (old.requires_grad or isinstance(self, Parameter)):
            is_rebound = old.is_leaf or old.dtype != new.dtype
            if self._data is not None:  # which keeps the old elements
                self._data._t = old.detach() if is_rebound else old.detach().copy()
            if is_rebound:
                old.data = new  # optimizers and recorded graphs know it by identity
            else:
                old.detach().copy_(new)
            self._lend(data)
            self._follow(data)
        else:
            Variable.__init__(self, data, self.requires_grad, self._volatile)
        if self._gradient_of is not None:
            self._gradient_of.grad = self._t

    @property
    def requires_grad(self) -> bool:
        return not self._volatile and self._t.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if self._t.dtype.kind == "f" and bool(wanted) != self._t.requires_grad:
            elements = self._t.detach()
            self._t.requires_grad = bool(wanted)
            self._t.data = elements  # since a view has just been given elements of its own
            if wanted and self._data is not None:
                self._lend(self._data)

    @property
    def volatile(self) -> bool:
        return self._volatile

    @volatile.setter
    def volatile(self, wanted: bool) -> None:
        self._volatile = bool(wanted)

    @property
    def grad(self) -> Any:
        if (found := self._t.grad) is None:
            return None
        gradient = variable_of(found)
        gradient._gradient_of = self._t
        return gradient

    @grad.setter
    def grad(self, gradient: Value | None) -> None:
        self._t.grad = None if gradient is None else gradient._t

    _grad = grad

    def _change(self, write: Write, sources: Sequence[Value] = ()) -> None:
        if self._volatile or any(x._volatile for x in sources):
            self._volatile = True
            return super()._change(write)
        gains_history = not self._t.requires_grad and any(x._t.requires_grad for x in sources)
        write(self._t)
        if gains_history:
            if not self._t.requires_grad:  # the elements were borrowed through `data`
                self._t = self._t.copy()
                write(self._t)
            if self._data is not None:
                self._lend(self._data)


def _checked_data(data: Any) -> Tensor:
    if not isinstance(data, Tensor):
        raise RuntimeError(f"a Variable's data must be a tensor, got {type(data).__name__}")
    return data


class Parameter(Variable):
    """A Variable that a module lists among its parameters once it is an attribute."""

    def __new__(cls, data: Any = None, requires_grad: bool = True) -> Any:
        parameter = object.__new__(cls)
        Variable.__init__(parameter, data, requires_grad)
        return parameter

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """Subclasses expect `__new__` to do the work."""


for _kind in CLASSES.values():
    fs.register_pytree_node(_kind, lambda x: ([x._t], None), lambda _, ts: tensor_of(ts[0]))
for _holder in (Variable, Parameter):
    fs.register_pytree_node(
        _holder, lambda x: ([x._t], x._volatile), lambda volatile, ts: variable_of(ts[0], volatile)
    )
