"""The tensors that a module owns."""

from __future__ import annotations

from typing import Any, ClassVar

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.rebinding import share


class Parameter(Tensor):
    """A tensor that a module lists among its parameters once it is an attribute.

    It shares the elements of a tensor that it is made from, and copies any other data.
    """

    def __init__(self, data: Any = (), requires_grad: bool = True) -> None:
        Tensor.__init__(self, data, requires_grad=requires_grad)
        if isinstance(data, Tensor):
            share(self, data)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{Tensor.__repr__(self)}"


class Partial(Parameter):
    """Some rows of a parameter, whose other rows are in other processes. They all call together."""

    def combined(self, value: Tensor, op: str) -> Tensor:
        """The "sum" or the "max" of the `value` that each process found from its rows."""
        raise NotImplementedError

    def whole(self) -> Tensor:
        """All the rows."""
        raise NotImplementedError

    def own_rows(self, whole: Tensor) -> Tensor:
        """The rows of `whole` that stand for this part."""
        raise NotImplementedError


class Buffer(Tensor):
    """As `Parameter`, for a tensor that a module lists among its buffers."""

    def __init__(self, data: Any = (), *, persistent: bool = True) -> None:
        Tensor.__init__(self, data)
        self.persistent = persistent
        if isinstance(data, Tensor):
            share(self, data)


class Uninitialized(Tensor):
    """Has a dtype and a device, but no shape. It changes in place, since others may hold it."""

    _becomes: ClassVar[type[Tensor]]

    @property
    def shape(self) -> tuple[int, ...]:
        """It has none yet, so asking is an error."""
        message = "it has no shape until its layer is called or loaded; call the model once first"
        raise error(RuntimeError, type(self).__name__, message)

    def _hold(self, value: Tensor) -> None:
        Tensor.__init__(self, value, requires_grad=self.requires_grad)

    data = property(Tensor.detach, _hold)  # `Module.to` sets it

    def materialize(self, shape: Any, device: Any = None, dtype: Any = None) -> None:
        """Give it a shape, and elements that are yet to be initialised."""
        self._become(fs.empty(shape, dtype=dtype or self.dtype, device=device or self.device))

    def _become(self, value: Tensor) -> None:
        self._hold(value)
        self.__class__ = self._becomes  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(Uninitialized, Parameter):
    """A parameter whose shape is not known yet."""

    _becomes = Parameter

    def __init__(self, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> None:
        Parameter.__init__(self, fs.empty(0, dtype=dtype, device=device), requires_grad)


class UninitializedBuffer(Uninitialized, Buffer):
    """A buffer whose shape is not known yet."""

    _becomes = Buffer

    def __init__(self, *, device: Any = None, dtype: Any = None, persistent: bool = True) -> None:
        Buffer.__init__(self, fs.empty(0, dtype=dtype, device=device), persistent=persistent)


def blank(shape: Any, device: Any, dtype: Any, wanted: bool = True) -> Any:
    """A parameter that a layer will initialise, or None if it is not wanted."""
    return Parameter(fs.empty(shape, dtype=dtype, device=device)) if wanted else None
