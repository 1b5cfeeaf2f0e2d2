"""The finished ONNX model: names, initializers, and the nodes that work out sizes."""

import importlib
from collections.abc import Sequence
from typing import Any

from onnx import helper

from fusile._base.errors import error
from fusile._io.onnx.batching import BATCH, Trials
from fusile._io.onnx.builder import Builder, Constant, flattened, pruned, type_code, value_info
from fusile._io.onnx.lowering import Lowered, lower
from fusile._io.onnx.tracing import OP, Call

_OPSET, _IR_VERSION = 18, 8
_LARGEST_WEIGHTS = 2**31 - 2**24  # in bytes: protobuf's limit, less room for the nodes
_LARGEST_MERGED = 64  # equal constants of up to so many elements are stored once


def serialised(call: Call, axes: list[int | None], input_names: Any, output_names: Any) -> bytes:
    """`axes` has each input's batch axis, or None."""

    def input_shapes(batch: Any) -> list[Any]:
        pairs = zip(call.examples, axes)
        return [
            tuple(batch if a == axis else n for a, n in enumerate(x.shape)) for x, axis in pairs
        ]

    graph = lower(call.trace([x.shape for x in call.examples]))
    names = _names("input", input_names, len(graph.inputs))
    names += _names("output", output_names, len(graph.outputs))
    if len(set(names)) < len(names):
        raise error(ValueError, OP, f"the names of inputs and outputs must differ, got {names}")
    sizing, replacements = Builder("/batch/"), {}
    output_shapes: list[Any] = [x.shape for x in graph.outputs.values()]
    if batched := [(k, axis) for k, axis in enumerate(axes) if axis is not None]:
        k, axis = batched[0]
        trials = Trials(lambda n: call.trace(input_shapes(n)), graph, call.examples[k].shape[axis])
        graph, output_shapes = trials.first, trials.output_shapes()
        batch = sizing.Gather(sizing.Shape(list(graph.inputs)[k]), axis)
        replacements = trials.replacements(sizing, batch)
    return helper.make_model(
        _main_graph(graph, sizing, replacements, names, input_shapes(BATCH) + output_shapes),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fusile",
        producer_version=importlib.import_module("fusile").__version__,
    ).SerializeToString()


def _names(kind: str, given: Sequence[str] | None, count: int) -> list[str]:
    """Generated names start with a slash, so they cannot clash with these."""
    if given is None:
        return [kind] if count == 1 else [f"{kind}_{k}" for k in range(count)]
    names = [given] if isinstance(given, str) else list(given)
    if len(names) != count or not all(isinstance(x, str) and x and x[0] != "/" for x in names):
        message = f"{kind}_names must be {count} names that do not start with '/', got {given!r}"
        raise error(ValueError, OP, message)
    return names


def _main_graph(
    graph: Lowered,
    sizing: Builder,
    replacements: dict[str, str],
    names: list[str],
    shapes: list[Any],
) -> Any:
    """`sizing` computes what replaces some constants. The inputs, then the outputs, get `names`."""
    ends = graph.inputs | graph.outputs
    steps, needed = pruned(sizing.steps + graph.steps, [*graph.outputs, *replacements.values()])
    constants = {
        name: x
        for name, x in (graph.constants | sizing.constants).items()
        if name in needed and name not in replacements
    }
    initializers, stored_as = _initializers(constants, taken=names)
    renamed = replacements | stored_as | dict(zip(ends, names))
    for step in flattened(steps):
        for links in (step.input, step.output):
            links[:] = [renamed.get(name, name) for name in links]
    infos = list(map(value_info, names, [x.dtype for x in ends.values()], shapes))
    count = len(graph.inputs)
    return helper.make_graph(steps, "main", infos[:count], infos[count:], initializers)


def _initializers(
    constants: dict[str, Constant], taken: list[str]
) -> tuple[list[Any], dict[str, str]]:
    """The tensors to store, and the name of each constant's. A weight's is its label, if free."""
    if (size := sum(x.array.nbytes for x in constants.values())) > _LARGEST_WEIGHTS:
        raise error(ValueError, OP, f"the weights take {size:,} bytes, and a file holds 2 GB")
    tensors: dict[Any, Any] = {}
    stored_as = {}
    for name, (array, _, label) in constants.items():
        kind, raw = type_code(array.dtype), array.tobytes()
        key = name if label or array.size > _LARGEST_MERGED else (kind, array.shape, raw)
        if key not in tensors:
            own = label if label and label not in taken else name
            tensors[key] = helper.make_tensor(own, kind, array.shape, raw, raw=True)
        stored_as[name] = tensors[key].name
    return list(tensors.values()), stored_as
