"""The finished ONNX model: its graph, its names and its initializers."""

import importlib
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from onnx import helper

from fusile._base.errors import error
from fusile._graph.dims import Dim, substituted, value_of
from fusile._io.onnx.axes import (
    OP,
    Layout,
    batch_layouts,
    example_lengths,
    named_layouts,
    trial_lengths,
)
from fusile._io.onnx.builder import Constant, flattened, type_code, value_info
from fusile._io.onnx.lowering import Lowered, lower
from fusile._io.onnx.numbers import SizeDependence
from fusile._io.onnx.tracing import Call, Traced
from fusile._io.onnx.trimming import trimmed

_OPSET, _IR_VERSION = 18, 8
_LARGEST_WEIGHTS = 2**31 - 2**24  # in bytes: protobuf's limit, less room for the nodes


def serialised(
    call: Call, dynamic_batch: Any, dynamic_axes: Any, input_names: Any, output_names: Any
) -> bytes:
    shapes = [x.shape for x in call.examples]
    example = call.trace(shapes, {})
    fixed = lower(example)
    if example.changed:
        message = (
            f"the function changes {example.changed[0]}, and an ONNX model keeps no state; "
            "if it uses batch norm or the like in training mode, call model.eval()"
        )
        raise error(ValueError, OP, message)
    inputs = _names("input", input_names, len(shapes))
    names = inputs + (outputs := _names("output", output_names, len(example.outputs)))
    if len(set(names)) < len(names):
        raise error(ValueError, OP, f"the names of inputs and outputs must differ, got {names}")
    if dynamic_axes is None:
        dynamic_axes = {}
    elif dynamic_batch is not False:
        raise error(ValueError, OP, "got both dynamic_batch and dynamic_axes")
    if not isinstance(dynamic_axes, Mapping) or not set(dynamic_axes) <= set(names):
        message = f"dynamic_axes must be a dictionary with keys among {names}, got {dynamic_axes!r}"
        raise error(ValueError, OP, message)
    options = [named_layouts(shapes, inputs, dynamic_axes)]
    if dynamic_batch is not False:
        options = batch_layouts(shapes, dynamic_batch)
    graph, layouts = _general(call, example, options) if options != [shapes] else (fixed, shapes)
    free = {
        id(n): name
        for x, layout in zip(graph.inputs.values(), layouts)
        for n, name in zip(x.shape, layout)
    }
    results = [
        tuple([free.get(id(n)) if isinstance(n, Dim) else n for n in x.shape])
        for x in graph.outputs.values()
    ]
    layouts = layouts + named_layouts(results, outputs, dynamic_axes)
    return helper.make_model(
        _main_graph(trimmed(graph), names, layouts),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="fusile",
        producer_version=importlib.import_module("fusile").__version__,
    ).SerializeToString()


def _general(
    call: Call, example: Traced, options: list[list[Layout]]
) -> tuple[Lowered, list[Layout]]:
    """A graph for all lengths of the free axes, with the first of the layouts that has one."""
    shapes, refusals, failures = [x.shape for x in example.inputs], [], []
    for layouts in options:
        for lengths in trial_lengths(example_lengths(layouts, shapes)):
            try:
                traced = call.trace(layouts, lengths)
            except SizeDependence as refusal:
                refusals.append(refusal.args)
                continue
            except Exception as failure:
                failures.append((f"the function fails at the lengths {lengths}: {failure}", None))
                continue
            try:
                _check_ranks(traced, example)
                return lower(traced), layouts
            except SizeDependence as refusal:
                refusals.append(refusal.args)
    reason, site = Counter(refusals).most_common(1)[0][0] if refusals else failures[0]
    raise error(ValueError, OP, f"the axes cannot be dynamic: {reason}", site)


def _check_ranks(traced: Traced, example: Traced) -> None:
    """They differ if `squeeze` drops a free axis of the example."""
    if [x.ndim for x in traced.outputs] != [x.ndim for x in example.outputs]:
        own, others = (
            [substituted(x.shape, value_of) for x in y.outputs] for y in (example, traced)
        )
        reason = f"the example gives results of the shapes {own}, and other lengths give {others}"
        raise SizeDependence(reason, None)


def _names(kind: str, given: Sequence[str] | None, count: int) -> list[str]:
    """Generated names start with a slash, so they cannot clash with these."""
    if given is None:
        return [kind] if count == 1 else [f"{kind}_{k}" for k in range(count)]
    names = [given] if isinstance(given, str) else list(given)
    if len(names) != count or not all(isinstance(x, str) and x and x[0] != "/" for x in names):
        message = f"{kind}_names must be {count} names that do not start with '/', got {given!r}"
        raise error(ValueError, OP, message)
    return names


def _main_graph(graph: Lowered, names: list[str], shapes: list[Any]) -> Any:
    """The inputs, and then the outputs, get the names and the shapes."""
    ends, steps = graph.inputs | graph.outputs, graph.steps
    initializers, stored_as = _initializers(graph.constants, taken=names)
    renamed = stored_as | dict(zip(ends, names))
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
        key = name if label else (kind, array.shape, raw)  # equal constants are stored once
        if key not in tensors:
            own = label if label and label not in taken else name
            tensors[key] = helper.make_tensor(own, kind, array.shape, raw, raw=True)
        stored_as[name] = tensors[key].name
    return list(tensors.values()), stored_as
