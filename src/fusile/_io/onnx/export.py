"""`export_onnx`: its arguments and its file."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fusile._base.errors import error
from fusile._io.atomic import write_atomically
from fusile._io.onnx.axes import OP
from fusile._io.paths import Path, as_path
from fusile._tensor.functions.creation import asarray
from fusile._transforms import trees


def export_onnx(
    f: Callable[..., Any],
    example_inputs: Any,
    path: Path,
    *,
    dynamic_batch: bool | Sequence[int | None] = False,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Write what a module or a function computes as an ONNX model. No tensor changes.

    A module in training mode is exported as it would be after `eval()`.
    `example_inputs` is one argument, a tuple or a list of them, or a dictionary of keywords. Each
    tensor among them becomes an input. With `dynamic_batch` the batch may have any size: True means
    the first axis, and a sequence gives each input's batch axis, or None. `dynamic_axes` frees any
    number of axes, as in `{"input": {0: "batch", 1: "length"}}`.
    """
    path = as_path(OP, path)
    if not callable(f):
        raise error(TypeError, OP, f"expected a module or a function, got {type(f).__name__}")
    try:
        from fusile._io.onnx.model import serialised
        from fusile._io.onnx.tracing import Call
    except ModuleNotFoundError as missing:
        message = f"needs the onnx extra ({missing}): pip install 'fusile[onnx]'"
        raise error(ModuleNotFoundError, OP, message) from None
    given = trees.map_leaves(lambda x: asarray(x) if type(x) is np.ndarray else x, example_inputs)
    if isinstance(given, dict):
        call = Call(f, ((), given))
    else:
        call = Call(f, (given if type(given) in (tuple, list) else (given,), {}))
    options = dynamic_batch, dynamic_axes, input_names, output_names
    write_atomically(OP, path, [serialised(call, *options)])
