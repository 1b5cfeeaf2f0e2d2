"""Blocks that run on arrays or on symbols."""

import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

from fusile.compat._common import missing
from fusile.compat.mxnet import _interfaces, model
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet import symbol as sym
from fusile.compat.mxnet._interfaces import converted
from fusile.compat.mxnet.gluon.block._block import Block
from fusile.compat.mxnet.gluon.block._graph import Graph, flattened, rebuilt
from fusile.compat.mxnet.gluon.parameter import DeferredInitializationError, ParameterDict


class HybridBlock(Block):
    """`hybrid_forward(F, ...)` gets `nd` or `sym`, and the block's own parameters as keywords."""

    hybrid_forward: Callable[..., Any]
    _active = False
    _graph: Graph | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_graph": None}

    def _clear_cached_op(self) -> None:
        self._graph = None

    @property
    def _cached_graph(self) -> Any:
        return (self._graph.inputs, self._graph.output) if self._graph else ()

    def register_child(self, block: Any, name: str | None = None) -> None:
        if not isinstance(block, HybridBlock):
            raise ValueError(
                f"a HybridBlock's children must be hybrid too, and {type(block).__name__} is not; "
                "for Sequential there is HybridSequential"
            )
        super().register_child(block, name)
        self._clear_cached_op()

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """The original's other options are about memory and scheduling, and change no result."""
        self._active = active
        self._clear_cached_op()
        super().hybridize(active, **kwargs)

    def cast(self, dtype: Any) -> None:
        self._clear_cached_op()
        super().cast(dtype)

    def _on_symbols(self, *args: Any) -> Any:
        with self.name_scope():
            return self.hybrid_forward(
                sym, *args, **{k: x.var() for k, x in self._reg_params.items()}
            )

    def _traced(self, args: Sequence[Any]) -> tuple[Graph, list[Any]]:
        arrays, outline = flattened(args)
        if self._graph is None or self._graph.outline != outline:
            self._graph = Graph(self._on_symbols, self.collect_params(), len(arrays), outline)
        return self._graph, arrays

    def infer_shape(self, *args: Any) -> None:
        graph, arrays = self._traced(args)
        graph.infer_shapes(arrays)

    def forward(self, *args: Any) -> Any:
        first = args[0] if args and isinstance(args[0], nd.NDArray) else self._first_input(args)
        if isinstance(first, sym.Symbol):
            return self._on_symbols(*args)
        if self._active and self._is_traceable(args):
            graph, arrays = self._traced(args)
            try:
                return graph(arrays)
            except DeferredInitializationError:
                self._settle(graph.params, args)
            return graph(arrays)
        ctx = first.context
        try:
            own = {name: x.data(ctx) for name, x in self._reg_params.items()}
        except DeferredInitializationError:
            self._settle(self._reg_params, args)
            own = {name: x.data(ctx) for name, x in self._reg_params.items()}
        return self.hybrid_forward(nd, *args, **(converted(own, True) if first._is_numpy else own))

    def _is_traceable(self, args: tuple[Any, ...]) -> bool:
        """There are no symbols for `mx.np`, so code that uses it runs on arrays, and is fused."""
        return not _interfaces.is_involved(args) or all(x._is_classic() for x in self._blocks())

    def _first_input(self, args: Sequence[Any]) -> Any:
        if not (leaves := flattened(args)[0]):
            kinds = [type(x).__name__ for x in args]
            raise ValueError(f"{type(self).__name__} needs an NDArray or a Symbol, and got {kinds}")
        return leaves[0]

    def _settle(self, params: dict[str, Any], args: Sequence[Any]) -> None:
        self.infer_shape(*args)
        for param in params.values():
            param._finish_deferred_init()

    def export(self, path: Any, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        if self._graph is None:
            if not self._is_traceable(()):
                missing.feature("mxnet.gluon.HybridBlock.export of code that uses mx.np")
            raise RuntimeError("there is no graph to export; call hybridize(), then run a batch")
        auxs = set(self._graph.output.list_auxiliary_states())
        values = {name: x._reduce() for name, x in self._graph.params.items()}
        args = {name: x for name, x in values.items() if name not in auxs}
        states = {name: x for name, x in values.items() if name in auxs}
        stored = converted((args, states), False)  # as the graph's operators are classic
        model.save_checkpoint(os.fspath(path), epoch, self._graph.output, *stored)


class SymbolBlock(HybridBlock):
    """A symbol as a block. Its variables, other than the inputs, become parameters."""

    def __init__(self, outputs: Any, inputs: Any, params: Any = None) -> None:
        super().__init__(prefix="")
        self._prefix, self._params, self._active = "", ParameterDict("", params), True
        self._input_names = [x.name for x in flattened(inputs)[0]]
        heads, self._outline = flattened(outputs)
        self._symbol = sym.Group(heads)
        auxs, attributes = self._symbol.list_auxiliary_states(), self._symbol.attr_dict()
        for name in self._symbol.list_arguments() + auxs:
            if name not in self._input_names:
                options = _declared(attributes.get(name, {}), name in auxs)
                options = {} if params and name in params else options
                self.params.get(name, **options)
        common = os.path.commonprefix(list(self.params))  # noqa: RUF071 (not paths)
        self._reg_params = {name.removeprefix(common): x for name, x in self.params.items()}

    @staticmethod
    def imports(
        symbol_file: Any,
        input_names: Any,
        param_file: Any = None,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> "SymbolBlock":
        names = [input_names] if isinstance(input_names, str) else input_names
        block = SymbolBlock(sym.load(symbol_file), [sym.var(name) for name in names])
        if param_file is not None:
            block.params.load(param_file, ctx, allow_missing, ignore_extra, "", True, "saved")
        return block

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """It is a graph already."""

    def reset_ctx(self, ctx: Any) -> None:
        self.params.reset_ctx(ctx)

    def _on_symbols(self, *args: Any) -> Any:
        if len(given := flattened(args)[0]) != len(self._input_names):
            raise AssertionError(f"the inputs are {self._input_names}, and {len(given)} were given")
        pairs = itertools.chain(
            zip(self._input_names, given), ((k, x.var()) for k, x in self.params.items())
        )
        used = set(self._symbol.list_inputs())
        result = rebuilt(self._outline, iter(self._symbol(**{k: x for k, x in pairs if k in used})))
        return result[0] if isinstance(result, list) and len(result) == 1 else result


def _declared(attributes: dict[str, str], is_aux: bool) -> dict[str, Any]:
    """A parameter's options, from the attributes of its variable."""
    half_or_double = {"1": "float64", "2": "float16"}
    return {
        "allow_deferred_init": True,
        "grad_req": "null" if is_aux else "write",
        "dtype": half_or_double.get(attributes.get("__dtype__", ""), "float32"),
    }
