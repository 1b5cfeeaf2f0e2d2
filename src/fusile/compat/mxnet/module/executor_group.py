"""A symbol's executors, one for each context. Each gets a share of the batch."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet.io import DataDesc


class DataParallelExecutorGroup:
    """Parameters, and their gradients, are in `pool`, which groups for other shapes share."""

    def __init__(
        self,
        symbol: Any,
        contexts: Sequence[Any],
        shares: Sequence[float],
        data: list[DataDesc],
        labels: list[DataDesc],
        param_names: list[str],
        requests: dict[str, str],
        pool: dict[Any, Any],
    ) -> None:
        self.symbol, self.param_names, self._pool = symbol, param_names, pool
        self.aux_names = symbol.list_auxiliary_states()
        self.data_names, self.label_names = [x.name for x in data], [x.name for x in labels]
        self.output_names, inputs = symbol.list_outputs(), data + labels
        layouts = dict(zip(self.output_names, (x.attr("__layout__") for x in symbol)))
        layouts |= {x.name: x.layout for x in inputs}
        self._axes = {name: DataDesc.get_batch_axis(x) for name, x in layouts.items()}
        self.batch_size = inputs[0].shape[self._axes[inputs[0].name]]
        edges = np.rint(np.cumsum([0, *shares]) * self.batch_size / sum(shares)).astype(int)
        self.slices = [slice(*pair) for pair in itertools.pairwise(edges.tolist())]
        if len(set(edges)) < len(edges):
            raise ValueError(
                f"a batch of {self.batch_size} is too small for {len(shares)} contexts"
            )
        self.execs = [self._bound(k, ctx, inputs, requests) for k, ctx in enumerate(contexts)]

    def _bound(self, number: int, ctx: Any, inputs: Sequence[DataDesc], requests: Any) -> Any:
        arguments, rows = self.symbol.list_arguments(), self.slices[number]
        used = [x for x in inputs if x.name in arguments]
        shapes = {x.name: list(x.shape) for x in used}
        for name, shape in shapes.items():
            if len(self.slices) > 1 and self._axes[name] >= 0:
                shape[self._axes[name]] = rows.stop - rows.start
        sizes = self.symbol.infer_shape(**{name: tuple(x) for name, x in shapes.items()})
        types = self.symbol.infer_type(**{x.name: x.dtype for x in used})
        if sizes[0] is None:
            raise ValueError(f"the shapes {shapes} do not settle those of all of {arguments}")
        names = arguments + self.aux_names
        specs = dict(zip(names, zip(sizes[0] + sizes[2], types[0] + types[2])))
        kept = {*self.param_names, *self.aux_names}

        def array(name: str, role: str) -> Any:
            shape, dtype = specs[name]
            old = self._pool.get(key := (number, name, role))
            if old is not None and old.shape == tuple(shape):
                return old
            if old is not None and not name.endswith("label"):
                raise ValueError(f"{name} has shape {old.shape}, and inputs {shapes} need {shape}")
            new = nd.zeros(shape, ctx, dtype)
            if name in kept:
                self._pool.setdefault(key, new)
            return new

        args = {x: array(x, "value") for x in arguments}
        auxs = {x: array(x, "value") for x in self.aux_names}
        grads = {x: array(x, "grad") for x in arguments if requests[x] != "null"}
        return self.symbol.bind(ctx, args, grads, requests, auxs)

    def arrays(self, table: str, names: Sequence[str]) -> list[list[Any]]:
        """For each name, its array on each context."""
        tables = [getattr(x, table) for x in self.execs]
        return [[x.get(name) for x in tables] for name in names]

    @property
    def param_arrays(self) -> list[list[Any]]:
        return self.arrays("arg_dict", self.param_names)

    @property
    def grad_arrays(self) -> list[list[Any]]:
        return self.arrays("grad_dict", self.param_names)

    @property
    def aux_arrays(self) -> list[list[Any]]:
        return self.arrays("aux_dict", self.aux_names)

    def split(self, x: Any, name: str) -> list[Any]:
        axis = self._axes.get(name, 0)
        if len(self.execs) == 1 or axis < 0:
            return [x] * len(self.execs)
        return [nd.slice_axis(x, axis, rows.start, rows.stop) for rows in self.slices]

    def load(self, name: str, parts: Sequence[Any]) -> None:
        for executor, part in zip(self.execs, parts):
            if (target := executor.arg_dict.get(name)) is not None:
                target[:] = part

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        outputs = list(map(list, zip(*(x.outputs for x in self.execs))))
        return self.merged(outputs, self.output_names, merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        grads = self.arrays("grad_dict", self.data_names)
        return self.merged(grads, self.data_names, merge_multi_context)

    def merged(self, found: list[list[Any]], names: Sequence[str], is_wanted: bool) -> list[Any]:
        """Each array's parts, joined along its batch axis."""
        if not is_wanted:
            return found
        return [
            nd.concat(x, *(y.as_in_context(x.context) for y in others), dim=axis)
            if others and (axis := self._axes.get(name, 0)) >= 0
            else x
            for name, (x, *others) in zip(names, found)
        ]
