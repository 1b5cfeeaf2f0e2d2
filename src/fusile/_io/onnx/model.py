"""The finished ONNX model: names, initializers, and the nodes that work out sizes."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

from onnx import helper

from fusile._base.dtypes import canonical, float64, int64
from fusile._base.errors import error
from fusile._io.onnx.batching import Trials, Whole
from fusile._io.onnx.builder import Builder, Constant, flattened, pruned, type_code, value_info
from fusile._io.onnx.lowering import lower
from fusile._io.onnx.tracing import OP, Call

OPSET, IR_VERSION = 18, 8
BATCH = "batch"
_LARGEST_WEIGHTS = 2**31 - 2**24  # in bytes: protobuf's limit, less room for the nodes


def serialised(call: Call, axes: list[int | None], input_names: Any, output_names: Any) -> bytes:
    """`axes` has each input's batch axis, or None."""
    graph = lower(call.trace([x.shape for x in call.examples]))
    names = _names("input", input_names, len(graph.inputs))
    names += _names("output", output_names, len(graph.outputs))
    if len(set(names)) < len(names):
        raise error(ValueError, OP, f"the names of inputs and outputs must differ, got {names}")

    def shapes(batch: Any) -> list[Any]:
        pairs = zip(call.examples, axes)
        return [
            tuple(batch if a == axis else n for a, n in enumerate(x.shape)) for x, axis in pairs
        ]

    b, renamed = Builder("/batch/"), {}
    output_shapes: list[Any] = [x.shape for x in graph.outputs.values()]
    if batched := [(k, axis) for k, axis in enumerate(axes) if axis is not None]:
        k, axis = batched[0]
        trials = Trials(lambda size: call.trace(shapes(size)), graph, call.examples[k].shape[axis])
        graph = trials.first
        output_shapes = [list(map(_dimension, laws)) for laws in trials.output_laws()]
        renamed = _following(b, trials, b.Gather(b.Shape(list(graph.inputs)[k]), axis))
    ends = graph.inputs | graph.outputs
    renamed |= zip(ends, names)
    steps, needed = pruned(b.steps + graph.steps, [*graph.outputs, *renamed.values()])
    constants = {name: x for name, x in (graph.constants | b.constants).items() if name in needed}
    initializers = _initializers(constants, renamed)
    for step in flattened(steps):
        for links in (step.input, step.output):
            links[:] = [renamed.get(name, name) for name in links]
    described = zip(names, [x.dtype for x in ends.values()], shapes(BATCH) + output_shapes)
    infos, count = [value_info(*x) for x in described], len(graph.inputs)
    return helper.make_model(
        helper.make_graph(steps, "main", infos[:count], infos[count:], initializers),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="fusile",
        producer_version=importlib.import_module("fusile").__version__,
    ).SerializeToString()


def _names(kind: str, given: Sequence[str] | None, count: int) -> list[str]:
    if given is None:
        return [kind] if count == 1 else [f"{kind}_{k}" for k in range(count)]
    names = [given] if isinstance(given, str) else list(given)
    if len(names) != count or not all(isinstance(x, str) and x[:1] not in "/" for x in names):
        message = f"{kind}_names must be {count} names that do not start with '/', got {given!r}"
        raise error(ValueError, OP, message)
    return names


def _dimension(law: Whole) -> int | str | None:
    if len(law.coefficients) == 1:
        return law.at(0)
    return BATCH if law == Whole((1, 0), 1) else None


def _following(b: Builder, trials: Trials, batch: str) -> dict[str, str]:
    """For each constant that depends on the batch size, the value that replaces it."""

    @functools.cache
    def element(law: Any, dtype: Any) -> str:
        value = b.cast(law.build(b, batch), int64 if type(law) is Whole else float64, dtype)
        return b.reshape(value, [1])

    @functools.cache
    def array(laws: tuple[Any, ...], shape: Any, dtype: Any) -> str:
        return b.reshape(b.Concat(*[element(law, dtype) for law in laws], axis=0), shape)

    return {
        name: array(tuple(laws), x.array.shape, canonical(x.array.dtype))
        for name, x in trials.first.constants.items()
        if (laws := trials.laws(name))
    }


def _initializers(constants: dict[str, Constant], renamed: dict[str, str]) -> list[Any]:
    """Weights get their own names and equal constants get one, which `renamed` is told."""
    constants = {name: x for name, x in constants.items() if name not in renamed}
    if (size := sum(x.array.nbytes for x in constants.values())) > _LARGEST_WEIGHTS:
        raise error(ValueError, OP, f"the weights take {size:,} bytes, and a file holds 2 GB")
    found: dict[Any, Any] = {}
    taken = set(renamed.values())
    for name, (array, _, label) in constants.items():
        kind, raw = type_code(array.dtype), array.tobytes()
        if (key := name if label or array.size > 64 else (kind, array.shape, raw)) not in found:
            own = label if label and label not in taken else name
            found[key] = helper.make_tensor(own, kind, array.shape, raw, raw=True)
        renamed[name] = found[key].name
    return list(found.values())
