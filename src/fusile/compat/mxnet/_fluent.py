"""What NDArray and Symbol have in common: Python's operators, and operators as methods."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

METHODS = """abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort
broadcast_axes broadcast_like broadcast_to cbrt ceil clip cos cosh degrees depth_to_space diag exp
expand_dims expm1 fix flatten flip floor log log10 log1p log2 log_softmax max mean min nanprod
nansum norm one_hot ones_like pad pick prod radians rcbrt reciprocal relu repeat reshape
reshape_like rint round rsqrt shape_array sigmoid sign sin sinh size_array slice slice_axis
slice_like softmax softmin sort space_to_depth split split_v2 sqrt square squeeze sum swapaxes take
tan tanh tile topk transpose trunc zeros_like"""


def _forward(name: str) -> Any:
    return lambda self, other: self._combine(name, self, other)


def _both_ways(name: str) -> tuple[Any, Any]:
    return _forward(name), lambda self, other: self._combine(name, other, self)


class Fluent:
    __slots__ = ()
    __array_priority__ = 1000.0  # so that a NumPy number on the left gives way

    @staticmethod
    def _combine(name: str, lhs: Any, rhs: Any) -> Any:
        """`name` is one of `elementwise.BINARY`. One operand may be a number."""
        raise NotImplementedError

    __add__, __radd__ = _both_ways("plus")
    __sub__, __rsub__ = _both_ways("minus")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = __div__, __rdiv__ = _both_ways("div")
    __mod__, __rmod__ = _both_ways("mod")
    __pow__, __rpow__ = _both_ways("power")
    __eq__, __ne__ = _forward("equal"), _forward("not_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")
    __lt__, __le__ = _forward("lesser"), _forward("lesser_equal")
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return self * -1.0

    def __abs__(self) -> Any:
        return self.abs()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def add_methods(kind: type, functions: dict[str, Callable[..., Any]]) -> None:
    for name in METHODS.split():
        if name not in vars(kind):
            setattr(kind, name, functions[name])
