"""A traced block, and nests of its inputs and outputs."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet import symbol as sym
from fusile.compat.mxnet._operators.options import is_known
from fusile.compat.mxnet.ndarray._calls import run

_LEAF = object()


def flattened(nest: Any) -> tuple[list[Any], Any]:
    """The arrays or symbols in nested lists, and an outline of all else."""
    leaves: list[Any] = []

    def outline(x: Any) -> Any:
        if isinstance(x, nd.NDArray | sym.Symbol):
            is_group = isinstance(x, sym.Symbol) and len(x) > 1
            leaves.extend(x if is_group else [x])
            return [_LEAF] * len(x) if is_group else _LEAF
        return [outline(part) for part in x] if isinstance(x, list | tuple) else x

    return leaves, outline(nest)


def rebuilt(outline: Any, leaves: Iterator[Any]) -> Any:
    if outline is _LEAF:
        return next(leaves)
    return [rebuilt(part, leaves) for part in outline] if isinstance(outline, list) else outline


def _flatten(args: Any, inout_str: str) -> tuple[list[Any], Any]:
    """For libraries: the outline has 0 for an array, -1 for None, and the length of a group."""
    if isinstance(args, list | tuple):
        parts = [_flatten(x, inout_str) for x in args]
        return [x for leaves, _ in parts for x in leaves], [outline for _, outline in parts]
    if not isinstance(args, nd.NDArray | sym.Symbol | None):
        raise ValueError(f"the {inout_str} must be nested lists of arrays or symbols, got {args!r}")
    is_group = isinstance(args, sym.Symbol) and len(args) > 1
    return [args], -1 if args is None else len(args) if is_group else 0


def _regroup(args: Any, fmt: Any) -> Any:
    leaves = iter(args)

    def nest(outline: Any) -> Any:
        if isinstance(outline, list):
            return list(map(nest, outline))
        return [next(leaves) for _ in range(outline)] if outline > 0 else next(leaves)

    return nest(fmt)


class Graph:
    """What `function` computes from arguments with this outline, and from these parameters."""

    def __init__(self, function: Any, params: Any, count: int, outline: Any) -> None:
        self.outline = outline
        self.inputs = [sym.var(f"data{k}" if count > 1 else "data") for k in range(count)]
        outputs, self._results = flattened(function(*rebuilt(outline, iter(self.inputs))))
        self.output = outputs[0] if len(outputs) == 1 else sym.Group(outputs)
        places = {x.name: k for k, x in enumerate(self.inputs)}
        names = self.output.list_inputs()
        if unknown := [name for name in names if name not in places and name not in params]:
            raise AssertionError(
                f"the graph uses {unknown}, which are neither inputs nor parameters of the block; "
                "is a layer in a plain list, and so not a child?"
            )
        self._sources: list[Any] = [
            places[name] if name in places else params[name] for name in names
        ]
        self.params = {name: params[name] for name in names if name not in places}

    @functools.cached_property
    def _program(self) -> Any:
        return self.output._compiled()

    def infer_shapes(self, arrays: Sequence[Any]) -> None:
        """Give each parameter the shape that its operator implies, where there is one."""
        known = {x.name: array.shape for x, array in zip(self.inputs, arrays)}
        waiting = [x for x in self.params.values() if not is_known(x.shape)]
        while waiting:
            known |= {name: x.shape for name, x in self.params.items() if is_known(x.shape)}
            found = _inferred(self.output, known)[0]
            for param in waiting:
                if is_known(found[param.name]):
                    param.shape = found[param.name]
                elif param._multiplies is not None:
                    operand = _inferred(param._multiplies, known)[1]
                    param.shape = param.shape[0], operand[-1] if operand else 0
            if not any(is_known(x.shape) for x in waiting):
                break
            waiting = [x for x in waiting if not is_known(x.shape)]

    def __call__(self, arrays: Sequence[Any]) -> Any:
        ctx = arrays[0].context
        inputs = [arrays[x] if type(x) is int else x.data(ctx) for x in self._sources]
        return rebuilt(self._results, iter(run(self._program, inputs)))


def _inferred(symbol: Any, known: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    """The shapes of a symbol's variables, and of its first output."""
    names = symbol.list_arguments() + symbol.list_auxiliary_states()
    args, outputs, auxs = symbol.infer_shape_partial(**{x: known[x] for x in names if x in known})
    return dict(zip(names, args + auxs)), outputs[0]
