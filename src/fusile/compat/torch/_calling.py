"""Calls a function of the engine's tensors on Tensors or Variables, by their rules."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import fusile as fs
from fusile.compat.torch._values import CLASSES, Tensor, Value, Variable, tensor_of, variable_of

Function = Callable[..., Any]


class Later(NamedTuple):
    """A result that is made only if it is used."""

    make: Callable[[], fs.Tensor]
    like: fs.Tensor


def lowered(x: Any, seen: list[Value]) -> Any:
    """`x` in the engine's terms. The Tensors and Variables in it are added to `seen`."""
    if isinstance(x, Value):
        seen.append(x)
        return x._t
    if isinstance(x, list | tuple) and x and not isinstance(x[0], int):
        return [lowered(item, seen) for item in x]
    return x.item() if isinstance(x, np.number) else x  # whose dtype would widen the result


def lifted(result: Any, as_variable: bool, volatile: bool = False) -> Any:
    """Nothing has zero dimensions: one element is a number, or a Variable of size 1."""
    if isinstance(result, fs.Tensor):
        if result.dtype == fs.bool:
            result = result.astype(fs.uint8)
        if as_variable:
            return variable_of(result if result.shape else result.reshape(1), volatile)
        return tensor_of(result) if result.shape else result.item()
    if isinstance(result, Later):
        like = result.like
        kind = Variable if as_variable else CLASSES[like.dtype, like.device != "cpu"]
        value: Any = object.__new__(kind)
        value._make, value._volatile = result.make, volatile
        return value
    if isinstance(result, list | tuple):
        return tuple([lifted(x, as_variable, volatile) for x in result])
    return result


def run(function: Function, args: Sequence[Any], kwargs: Any) -> tuple[Any, list[Value], bool]:
    """The engine's result, the operands, and whether any of them is volatile."""
    seen: list[Value] = []
    args = [lowered(x, seen) for x in args]
    kwargs = kwargs and {name: lowered(x, seen) for name, x in kwargs.items()}
    try:
        for x in seen:
            if x._volatile:
                with fs.no_grad():
                    return function(*args, **kwargs), seen, True
        return function(*args, **kwargs), seen, False
    except ValueError as failure:
        raise RuntimeError(str(failure)) from None


def are_variables(name: str, operands: list[Value]) -> bool:
    if not operands:
        raise TypeError(f"{name} needs a Tensor or a Variable")
    found = operands[0]._is_variable
    for x in operands:
        if x._is_variable is not found:
            raise TypeError(f"{name} cannot mix a Tensor and a Variable; see Variable() and .data")
    return found


def deliver(result: Any, out: Any) -> Any:
    """Write into `out`, which is resized if it has another size."""
    if isinstance(result, list | tuple):
        if not isinstance(out, list | tuple) or len(out) != len(result):
            raise TypeError(f"out must be {len(result)} tensors")
        parts = [x.make() if isinstance(x, Later) else x for x in result]
        return tuple(map(deliver, parts, out))
    if not isinstance(out, Value):
        raise TypeError(f"out must be a tensor, got {type(out).__name__}")
    if result.dtype not in (out._t.dtype, fs.bool):
        raise TypeError(f"cannot write a {result.dtype} result into a tensor of {out._t.dtype}")
    if out._t.shape != (shape := result.shape or (1,)):
        (out if isinstance(out, Tensor) else out.data).resize_(*shape)
    out._change(lambda t: t.copy_(result), [variable_of(result)])
    return out


def for_variables(function: Function) -> Function:
    """As in `nn.functional`, where any operand may be a Tensor, and results are Variables."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result, _, volatile = run(function, args, kwargs)
        if isinstance(result, fs.Tensor):
            result = result.contiguous()
        return lifted(result, True, volatile)

    call.__name__ = call.__qualname__ = function.__name__.lstrip("_")
    call.__doc__ = function.__doc__
    call.__wrapped__ = function  # type: ignore[attr-defined]
    return call
