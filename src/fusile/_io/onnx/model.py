"""The finished ONNX model: names, initializers, and the nodes that work out sizes."""

import importlib
from collections.abc import Sequence
from typing import Any

from onnx import helper

from fusile._base.errors import error
from fusile._io.onnx import comparing
from fusile._io.onnx.batching import BATCH, Trials, unlike_refusal
from fusile._io.onnx.builder import Builder, Constant, flattened, pruned, type_code, value_info
from fusile._io.onnx.lowering import Lowered, lower
from fusile._io.onnx.tracing import OP, Call
from fusile._io.onnx.trimming import trimmed

_OPSET, _IR_VERSION = 18, 8
_LARGEST_WEIGHTS = 2**31 - 2**24  # in bytes: protobuf's limit, less room for the nodes


def serialised(call: Call, axes: list[int | None], input_names: Any, output_names: Any) -> bytes:
    """`axes` has each input's batch axis, or None."""
    graph = lower(traced := call.trace([x.shape for x in call.examples]))
    if traced.changed:
        message = (
            f"the function changes {traced.changed[0]}, and an ONNX model keeps no state; "
            "if it uses batch norm or the like in training mode, call model.eval()"
        )
        raise error(ValueError, OP, message)
    names = _names("input", input_names, len(graph.inputs))
    names += _names("output", output_names, len(graph.outputs))
    if len(set(names)) < len(names):
        raise error(ValueError, OP, f"the names of inputs and outputs must differ, got {names}")
    if all(axis is None for axis in axes):
        return _fixed(graph, names)

    def shapes_at(batch: Any) -> list[Any]:
        pairs = zip(call.examples, axes)
        return [
            tuple(batch if a == axis else n for a, n in enumerate(x.shape)) for x, axis in pairs
        ]

    k, axis = next((k, axis) for k, axis in enumerate(axes) if axis is not None)
    own_size = call.examples[k].shape[axis]
    trials = Trials(lambda n, *on_entry: call.trace(shapes_at(n), *on_entry), graph, own_size)
    sizing = Builder("/batch/")
    batch = sizing.Gather(sizing.Shape(list(trials.first.inputs)[k]), axis)
    replacements = trials.replacements(sizing, batch)
    graph = trimmed(trials.first, replacements, trials.reach)
    model = _model(graph, sizing, replacements, names, shapes_at(BATCH) + trials.output_shapes())
    for size, own in trials.unlike.items():
        inputs = dict(zip(names, comparing.inputs_like(call.examples, shapes_at(size))))
        if found := comparing.difference(model, _fixed(own, names), inputs, size == own_size):
            raise unlike_refusal(size, found)
    return model


def _fixed(graph: Lowered, names: list[str]) -> bytes:
    shapes = [x.shape for x in (graph.inputs | graph.outputs).values()]
    return _model(trimmed(graph, (), {}), Builder(), {}, names, shapes)


def _model(*parts: Any) -> bytes:
    """Of the arguments of `_main_graph`."""
    return helper.make_model(
        _main_graph(*parts),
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
        key = name if label else (kind, array.shape, raw)  # equal constants are stored once
        if key not in tensors:
            own = label if label and label not in taken else name
            tensors[key] = helper.make_tensor(own, kind, array.shape, raw, raw=True)
        stored_as[name] = tensors[key].name
    return list(tensors.values()), stored_as
