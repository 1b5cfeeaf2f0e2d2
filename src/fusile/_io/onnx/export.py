"""`export_onnx`: its arguments and its file."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile._base.errors import error
from fusile._io.atomic import write_atomically
from fusile._io.onnx.tracing import OP, Call
from fusile._io.paths import Path, as_path
from fusile._tensor.functions.creation import asarray
from fusile._tensor.operands import as_axis
from fusile._tensor.tensor import Tensor
from fusile._transforms import trees


def export_onnx(
    f: Callable[..., Any],
    example_inputs: Any,
    path: Path,
    *,
    dynamic_batch: bool | Sequence[int | None] = False,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Write what a module or a function computes as an ONNX model. No tensor changes.

    A module in training mode is exported as it would be after `eval()`.
    `example_inputs` is one argument, a tuple or a list of them, or a dictionary of keywords. Each
    tensor among them becomes an input. With `dynamic_batch` the batch may have any size: True means
    the first axis, and a sequence gives each input's batch axis, or None.
    """
    path = as_path(OP, path)
    if not callable(f):
        raise error(TypeError, OP, f"expected a module or a function, got {type(f).__name__}")
    try:
        from fusile._io.onnx.model import serialised
    except ModuleNotFoundError as missing:
        message = f"needs the onnx extra ({missing}): pip install 'fusile[onnx]'"
        raise error(ModuleNotFoundError, OP, message) from None
    given = trees.map_leaves(lambda x: asarray(x) if type(x) is np.ndarray else x, example_inputs)
    if isinstance(given, dict):
        call = Call(f, ((), given))
    else:
        call = Call(f, (given if type(given) in (tuple, list) else (given,), {}))
    axes = _batch_axes(call.examples, dynamic_batch)
    write_atomically(OP, path, [serialised(call, axes, input_names, output_names)])


def _batch_axes(inputs: list[Tensor], wanted: Any) -> list[int | None]:
    shapes = [x.shape for x in inputs]
    if wanted is False:
        return [None] * len(inputs)
    if wanted is True:
        batch = next((shape[0] for shape in shapes if shape), None)
        wanted = [0 if shape[:1] == (batch,) else None for shape in shapes]
    if not isinstance(wanted, list | tuple) or len(wanted) != len(inputs):
        message = (
            f"dynamic_batch must be a bool, or an axis or None for each of {len(inputs)} inputs"
        )
        raise error(ValueError, OP, f"{message}, got {wanted!r}")
    axes = [None if a is None else as_axis(OP, a, len(shape)) for a, shape in zip(wanted, shapes)]
    if len({shape[a] for a, shape in zip(axes, shapes) if a is not None}) != 1:
        message = f"the axes {axes} of inputs with the shapes {shapes} do not give one batch size"
        raise error(ValueError, OP, message)
    return axes
