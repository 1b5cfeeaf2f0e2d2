"""One parameter, with a copy on each of its contexts."""

import warnings
from typing import Any

import numpy as np

from fusile.compat._common import missing, updates
from fusile.compat.mxnet import _interfaces, autograd, initializer, symbol
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet._operators.options import is_known
from fusile.compat.mxnet.base import MXNetError
from fusile.compat.mxnet.context import Context, cpu, current_context
from fusile.compat.mxnet.optimizer._updater import averaged


class DeferredInitializationError(MXNetError):
    """A parameter gets its value once its shape is known."""


def fits(shape: Any, known: Any) -> bool:
    """Whether a shape keeps what is known, where 0 stands for any size."""
    return not known or (
        len(shape) == len(known) and all(k in (0, n) for n, k in zip(shape, known))
    )


def contexts(ctx: Any) -> list[Context]:
    return [current_context()] if ctx is None else [ctx] if isinstance(ctx, Context) else list(ctx)


class Parameter:
    """It is declared, then has contexts (`initialize`), and then has a value on each of them."""

    def __init__(
        self,
        name: str,
        grad_req: str = "write",
        shape: Any = None,
        dtype: Any = np.float32,
        lr_mult: float = 1.0,
        wd_mult: float = 1.0,
        init: Any = None,
        allow_deferred_init: bool = False,
        differentiable: bool = True,
        stype: str = "default",
        grad_stype: str = "default",
    ) -> None:
        missing.options(
            "mxnet.gluon.Parameter", stype=(stype, "default"), grad_stype=(grad_stype, "default")
        )
        self.name, self.lr_mult, self.wd_mult, self.init = name, lr_mult, wd_mult, init
        self._allow_deferred_init, self._differentiable = allow_deferred_init, differentiable
        self._stype, self._grad_stype, self._dtype = stype, grad_stype, dtype
        self._ctx_list: list[Context] = []
        self._data: Any = None
        self._deferred_init: tuple[Any, ...] = ()  # its own initializer and the general one
        self._var: Any = None
        self._multiplies: Any = None  # a symbol whose last axis sizes it, where no operator does
        self._shape: Any = None
        self._grad_req = "null"
        self.shape, self.grad_req = shape, grad_req

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Arrays are copied and pickled without their gradients."""
        vars(self).update(state)
        if self._data and self._data[0].grad is None:
            self._hold(self._data)

    def __repr__(self) -> str:
        return f"{type(self).__name__} {self.name} (shape={self.shape}, dtype={self.dtype})"

    @property
    def shape(self) -> Any:
        return self._shape

    @shape.setter
    def shape(self, shape: Any) -> None:
        if shape is not None:
            shape = tuple(max(int(n), 0) for n in np.atleast_1d(shape))  # `mx.np` writes -1
            if not fits(shape, self._shape):
                raise AssertionError(
                    f"{self.name} has shape {self._shape}, and cannot take {shape}"
                )
            self._shape = shape

    @property
    def dtype(self) -> Any:
        return self._dtype

    @dtype.setter
    def dtype(self, dtype: Any) -> None:
        self.cast(dtype)

    @property
    def grad_req(self) -> str:
        return self._grad_req

    @grad_req.setter
    def grad_req(self, request: str) -> None:
        if request not in ("write", "add", "null"):
            raise AssertionError(f"grad_req must be 'write', 'add' or 'null', got {request!r}")
        before, self._grad_req = self._grad_req, request if self._differentiable else "null"
        if self._data and self._grad_req != before:
            self._hold([x.detach() for x in self._data])

    @property
    def _grad(self) -> Any:
        return [x.grad for x in self._data] if self._data and self._grad_req != "null" else None

    def _hold(self, arrays: list[Any]) -> None:
        self._data, self._deferred_init = arrays, ()
        if self._grad_req != "null":
            for array in arrays:
                array._collect(nd.zeros_like(array.detach()), self._grad_req)

    def _place(self, value: Any) -> None:
        self.shape = value.shape
        with autograd.pause():
            self._hold([value.as_nd_ndarray().copyto(ctx) for ctx in self._ctx_list])

    def initialize(
        self,
        init: Any = None,
        ctx: Any = None,
        default_init: Any = None,
        force_reinit: bool = False,
    ) -> None:
        if self._data and not force_reinit:
            warnings.warn(f"{self.name} keeps its value; pass force_reinit=True", stacklevel=2)
            return
        if not (is_known(self._shape) or self._allow_deferred_init):
            raise ValueError(f"{self.name} cannot be initialized with the shape {self._shape}")
        self._ctx_list, self._data = contexts(ctx), None
        self._deferred_init = init or self.init, default_init or initializer.Uniform()
        if is_known(self._shape):
            self._finish_deferred_init()

    def _finish_deferred_init(self) -> None:
        if not self._deferred_init:
            return
        if not is_known(self._shape):
            raise ValueError(
                f"the shape of {self.name} is {self._shape}, and the rest cannot be inferred; "
                "give its layer in_units, in_channels or input_size"
            )
        own, general = (
            x if x is None or callable(x) else initializer.create(x) for x in self._deferred_init
        )
        value = nd.zeros(self._shape, ctx=cpu(), dtype=self._dtype)
        value = _interfaces.converted(value, _interfaces.is_involved(()))
        chosen = own or general
        with autograd.pause():
            if isinstance(chosen, initializer.Initializer):
                caller = general if isinstance(general, initializer.Initializer) else chosen
                caller(initializer.InitDesc(self.name, {"__init__": chosen}), value)
            else:
                chosen(initializer.InitDesc(self.name), value)
        self._place(value)
        # Or the first training step would be a graph of its own, with the random draws in it.
        updates.finish(*(x._tensor for x in self._data))

    def _check_loadable(self, value: Any, cast_dtype: bool) -> None:
        if not fits(value.shape, self._shape):
            raise AssertionError(
                f"{self.name} has shape {self._shape}, and is stored as {value.shape}"
            )
        if not cast_dtype and np.dtype(self._dtype) != value.dtype:
            raise AssertionError(
                f"{self.name} is {np.dtype(self._dtype)}, and is stored as "
                f"{np.dtype(value.dtype)}; pass cast_dtype=True to convert it"
            )

    def _load_init(
        self, data: Any, ctx: Any, cast_dtype: bool = False, dtype_source: str = "current"
    ) -> None:
        self._check_loadable(data, cast_dtype)
        if dtype_source == "saved" and np.dtype(self._dtype) != data.dtype:
            self.cast(data.dtype)
        if not self._ctx_list or (ctx is not None and contexts(ctx) != self._ctx_list):
            self._ctx_list, self._data = contexts(cpu() if ctx is None else ctx), None
        self.set_data(data)

    def set_data(self, data: Any) -> None:
        self.list_ctx()
        self.shape = data.shape
        with autograd.pause():
            value = nd.array(data, dtype=self._dtype)
            if self._data is None:
                return self._place(value)
            for array in self._data:
                array[:] = value

    def list_ctx(self) -> list[Context]:
        if not self._ctx_list:
            raise RuntimeError(
                f"{self.name} has not been initialized; call initialize() on a block that has it, "
                "as an attribute or through register_child"
            )
        return self._ctx_list

    def list_data(self) -> list[Any]:
        if self._data is None:
            self.list_ctx()
            raise DeferredInitializationError(
                f"{self.name} has no value yet, as its shape is {self._shape}; run a batch through "
                "the network first, or give the layer in_units, in_channels or input_size"
            )
        return _interfaces.shown(self._data)

    def data(self, ctx: Context | None = None) -> Any:
        arrays = self.list_data()
        if ctx is arrays[0]._ctx or (ctx is None and len(arrays) == 1):
            return arrays[0]
        try:
            return arrays[self._ctx_list.index(ctx or current_context())]
        except ValueError:
            where = ctx or current_context()
            raise RuntimeError(f"{self.name} is on {self._ctx_list}, not on {where}") from None

    def grad(self, ctx: Context | None = None) -> Any:
        array = self.data(ctx)
        if self._grad_req == "null":
            raise RuntimeError(f"{self.name} has no gradient, since its grad_req is 'null'")
        return array.grad

    def list_grad(self) -> list[Any]:
        return [self.grad(ctx) for ctx in self.list_ctx()]

    def zero_grad(self) -> None:
        with autograd.pause():
            for grad in self._grad or ():
                grad[:] = 0

    def _reduce(self) -> Any:
        """The mean over the contexts, whose running statistics differ."""
        with autograd.pause():
            return averaged(self.list_data())

    def reset_ctx(self, ctx: Any) -> None:
        if not self._ctx_list:
            raise ValueError(f"{self.name} cannot be moved, since it has not been initialized")
        value = self._reduce() if self._data else None
        self._ctx_list = contexts(ctx)
        if value is not None:
            self._place(value)

    def cast(self, dtype: Any) -> None:
        self._dtype, self._var = dtype, None
        if self._data:
            with autograd.pause():
                self._hold([x.astype(dtype) for x in self._data])

    def var(self) -> Any:
        if self._var is None:
            hints = {key: getattr(self, key) for key in ("shape", "dtype", "lr_mult", "wd_mult")}
            has_text = isinstance(self.init, str | initializer.Initializer)
            self._var = symbol.var(self.name, init=self.init if has_text else None, **hints)
        return self._var


class Constant(Parameter):
    def __init__(self, name: str, value: Any) -> None:
        self.value = value if isinstance(value, nd.NDArray) else nd.array(value)
        init = initializer.Constant(self.value)
        shape, dtype = self.value.shape, self.value.dtype
        super().__init__(name, "null", shape, dtype, init=init, differentiable=False)
