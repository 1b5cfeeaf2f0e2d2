"""Operators of the user's own, which `nd.Custom` and `sym.Custom` run."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat.mxnet import autograd, symbol
from fusile.compat.mxnet._operators import OPERATORS
from fusile.compat.mxnet._operators.custom import REGISTERED
from fusile.compat.mxnet._operators.options import Shape
from fusile.compat.mxnet.context import current_context
from fusile.compat.mxnet.ndarray import NDArray

__all__ = [
    "CustomOp",
    "CustomOpProp",
    "NDArrayOp",
    "NumpyOp",
    "get_all_registered_operators",
    "register",
]


class CustomOp:
    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        """Fill `out_data`. By default it stays zero."""

    def backward(
        self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any
    ) -> None:
        """Fill `in_grad`. By default it stays zero."""

    def assign(self, dst: NDArray, req: str, src: Any) -> None:
        if req != "null":
            dst[:] = dst + src if req == "add" else src


class CustomOpProp:
    """Describes an operator. By default it has one input, and an output like it."""

    need_top_grad_ = True

    def __init__(self, need_top_grad: bool = True) -> None:
        self.need_top_grad_ = need_top_grad

    def list_arguments(self) -> list[str]:
        return ["data"]

    def list_outputs(self) -> list[str]:
        return ["output"]

    def list_auxiliary_states(self) -> list[str]:
        return []

    def infer_shape(self, in_shape: Any) -> Any:
        return in_shape, [in_shape[0]] * len(self.list_outputs()), []

    def infer_type(self, in_type: Any) -> Any:
        groups = self.list_outputs(), self.list_auxiliary_states()
        return in_type, *[[in_type[0]] * len(names) for names in groups]

    def declare_backward_dependency(self, out_grad: Any, in_data: Any, out_data: Any) -> Any:
        return [*(out_grad if self.need_top_grad_ else []), *in_data, *out_data]

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> CustomOp:
        return CustomOp()


def register(reg_name: str) -> Callable[[Any], Any]:
    def add(prop_cls: Any) -> Any:
        REGISTERED[reg_name] = lambda keywords: Instance(prop_cls(**keywords))
        return prop_cls

    return add


class NDArrayOp(CustomOpProp):
    """The oldest kind, which both describes an operator and computes it."""

    _shown = staticmethod(lambda x: x)

    def forward(self, in_data: Any, out_data: Any) -> None:
        out_data[0][:] = in_data[0]

    def backward(self, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any) -> None:
        in_grad[0][:] = 1

    def create_operator(self, ctx: Any, in_shapes: Any, in_dtypes: Any) -> Any:
        def adapted(method: Callable[..., None]) -> Callable[..., None]:
            return lambda req, aux, is_train=None, **arrays: method(
                **{name: list(map(self._shown, group)) for name, group in arrays.items()}
            )

        return SimpleNamespace(forward=adapted(self.forward), backward=adapted(self.backward))

    def get_symbol(self, *args: Any, **kwargs: Any) -> Any:
        register(name := f"{type(self).__name__}_{id(self)}")(lambda: self)
        return symbol.Custom(*args, op_type=name, **kwargs)

    __call__ = get_symbol


class NumpyOp(NDArrayOp):
    _shown = staticmethod(lambda x: x._tensor.numpy(copy=False))


def get_all_registered_operators() -> list[str]:
    return list(OPERATORS)


class Instance:
    """One use of an operator. In a bound graph it keeps its `CustomOp` from run to run."""

    def __init__(self, prop: CustomOpProp) -> None:
        self.prop, self._count = prop, len(prop.list_arguments())
        self._operators: dict[Any, CustomOp] = {}

    def shapes(self, known: Sequence[Shape | None]) -> tuple[list[Shape], list[Shape]]:
        """Of the inputs with the auxiliary states, and of the outputs."""
        inputs, outputs, *rest = self.prop.infer_shape(
            [list(x or ()) for x in known[: self._count]]
        )
        inputs = [*inputs, *(rest[0] if rest else ())]
        return [tuple(map(int, x)) for x in inputs], [tuple(map(int, x)) for x in outputs]

    def run(self, inputs: Sequence[Tensor], training: bool) -> list[Tensor]:
        arguments = inputs[: self._count]
        shapes, dtypes = tuple(x.shape for x in arguments), [x.dtype.type for x in arguments]
        if shapes not in self._operators:
            lists = list(map(list, shapes))
            self._operators[shapes] = self.prop.create_operator(current_context(), lists, dtypes)
        operator = self._operators[shapes]
        in_data = [NDArray(fs.stop_gradient(x)) for x in arguments]
        aux = [NDArray(x.detach()) for x in inputs[self._count :]]
        kinds = zip(self.shapes(shapes)[1], self.prop.infer_type(dtypes)[1])
        out_data = [NDArray(fs.zeros(shape, dtype=dtype)) for shape, dtype in kinds]
        with autograd.pause(training):
            operator.forward(
                is_train=training,
                req=["write"] * len(out_data),
                in_data=in_data,
                out_data=out_data,
                aux=aux,
            )

        def rule(*out_grad: NDArray) -> list[NDArray]:
            in_grad = [x.zeros_like() for x in in_data]
            operator.backward(
                req=["write"] * len(in_grad),
                out_grad=list(out_grad),
                in_data=in_data,
                out_data=out_data,
                in_grad=in_grad,
                aux=aux,
            )
            return in_grad

        return autograd.with_rule([y._tensor for y in out_data], arguments, rule)
