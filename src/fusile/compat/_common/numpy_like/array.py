"""The base of an array library's own class: a tensor that behaves as NumPy's arrays do."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common import devices
from fusile.compat._common.numpy_like import creation, picking, products, reductions, shapes, ufuncs
from fusile.compat._common.numpy_like.operands import Function

FUNCTIONS = {
    name: function
    for module in (ufuncs, reductions, creation, shapes, picking, products)
    for name, function in module.FUNCTIONS.items()
}
_METHODS = """
    all any argmax argmin argpartition argsort conj copy cumprod cumsum diagonal dot max mean min
    nonzero prod ptp put ravel repeat round squeeze std sum swapaxes take trace var
"""
ARITHMETIC = {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "div": "divide",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "power",
    "matmul": "matmul",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
    "lshift": "left_shift",
    "rshift": "right_shift",
}
COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
UNARY = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"}
_OF_SHAPES = np.shape, np.ndim, np.size
_OPERANDS = (Tensor, float, int, complex, np.ndarray, np.generic, list, tuple)

device_of: Function = Tensor.device.fget  # for libraries whose `device` is another thing


class Array(Tensor):
    __slots__ = ()

    def __init__(self, shape: Any, dtype: Any = float, order: Any = "C") -> None:
        super().__init__(self.placed(self.adopt(fs.empty(shape, dtype=np.dtype(dtype)))))

    @classmethod
    def adopt(cls, result: Tensor) -> Any:
        """Make an array of a plain tensor that nobody else holds."""
        result.__class__ = cls
        return result

    @classmethod
    def gpu(cls) -> int:
        """The number of the GPU that new arrays are for."""
        return 0

    @classmethod
    def placed(cls, x: Tensor) -> Tensor:
        device = devices.for_gpu(cls.gpu())
        return x if device_of(x) == device else x.to_device(device)

    @classmethod
    def offering(cls, function: Function, name: str, creates: bool = False) -> Function:
        """`function`, giving arrays of this class."""

        def offered(*args: Any, **options: Any) -> Any:
            result = function(*args, **options)
            if creates and isinstance(result, Tensor):
                result = cls.placed(result)
            return cls._adopted(result, (*args, *options.values()))

        offered.__name__ = offered.__qualname__ = name
        return offered

    @classmethod
    def _adopted(cls, result: Any, arguments: tuple[Any, ...]) -> Any:
        if type(result) is Tensor:
            for argument in arguments:
                if argument is result:
                    return cls.adopt(result[...])
            return cls.adopt(result)
        if isinstance(result, tuple | list):
            items = [cls._adopted(x, arguments) for x in result]
            return items if isinstance(result, list) else tuple(items)
        return result

    def __getitem__(self, key: Any) -> Any:
        return self.adopt(Tensor.__getitem__(self, key))

    def __iter__(self) -> Iterator[Any]:
        return map(self.adopt, Tensor.__iter__(self))

    def __copy__(self) -> Any:
        return self.copy()

    def __divmod__(self, other: Any) -> Any:
        return self // other, self % other

    def __repr__(self) -> str:
        return self._shown(repr)

    def __str__(self) -> str:
        return self._shown(str)

    def _shown(self, show: Function) -> str:
        try:
            return show(np.asarray(self))
        except fs.TraceError:
            return Tensor.__repr__(self)

    @property
    def T(self) -> Any:
        return self.adopt(fs.transpose(self))

    def astype(self, dtype: Any, order: Any = "K", copy: bool = True, **options: Any) -> Any:
        result = fs.astype(self, np.dtype(dtype), copy=copy, device=options.get("device"))
        return self if result is self else self.adopt(result)

    def reshape(self, *shape: Any, order: str = "C") -> Any:  # type: ignore[override]
        return self.adopt(shapes.reshape(self, shape[0] if len(shape) == 1 else shape, order))

    def transpose(self, *axes: Any) -> Any:
        return self.adopt(fs.transpose(self, axes[0] if len(axes) == 1 else axes or None))

    def flatten(self, order: str = "C") -> Any:
        return self.adopt(fs.array(shapes.ravel(self, order)))

    def clip(self, a_min: Any = None, a_max: Any = None, out: Any = None, **bounds: Any) -> Any:  # type: ignore[override]
        result = ufuncs.clip(
            self, bounds.pop("min", a_min), bounds.pop("max", a_max), out, **bounds
        )
        return self._adopted(result, (out,))

    def fill(self, value: Any) -> None:  # type: ignore[override]
        self.fill_(value)

    def tobytes(self, order: Any = "C") -> bytes:
        return np.asarray(self).tobytes(order)


def _operators(function: Function) -> tuple[Function, Function, Function]:
    def forward(self: Array, other: Any) -> Any:
        return self.adopt(function(self, other)) if isinstance(other, _OPERANDS) else NotImplemented

    def reflected(self: Array, other: Any) -> Any:
        return self.adopt(function(other, self)) if isinstance(other, _OPERANDS) else NotImplemented

    def in_place(self: Array, other: Any) -> Any:
        return function(self, other, out=self) if isinstance(other, _OPERANDS) else NotImplemented

    return forward, reflected, in_place


def _method(function: Function) -> Function:
    def method(self: Array, *args: Any, **options: Any) -> Any:
        return self._adopted(function(self, *args, **options), (*args, *options.values()))

    return method


def _complete_class() -> None:
    for short, name in ARITHMETIC.items():
        for prefix, form in zip(("", "r", "i"), _operators(FUNCTIONS[name])):
            setattr(Array, f"__{prefix}{short}__", form)
    for short, name in COMPARISONS.items():
        setattr(Array, f"__{short}__", _operators(FUNCTIONS[name])[0])
    for short, name in UNARY.items():
        setattr(Array, f"__{short}__", _method(FUNCTIONS[name]))
    for name in _METHODS.split():
        setattr(Array, name, _method(FUNCTIONS[name]))


_complete_class()


def namespace(kind: type[Array]) -> dict[str, Function]:
    """All the functions by name, giving arrays of this class."""
    return {k: kind.offering(f, k, k in creation.FUNCTIONS) for k, f in FUNCTIONS.items()}


def on_host(function: Function, *args: Any, **options: Any) -> Any:
    """Call a function of NumPy's with the values of any tensors, which it cannot write to."""

    def values(x: Any) -> Any:
        if type(x) in (list, tuple):
            return type(x)(map(values, x))
        if not isinstance(x, Tensor):
            return x
        return np.broadcast_to(0 if function in _OF_SHAPES else np.asarray(x), x.shape)

    return function(*values(args), **{name: values(x) for name, x in options.items()})
