"""Runs two models on the same inputs. Both go through one runtime, so they round alike."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import onnx

from fusile._base.dtypes import FLOATS, HALVES
from fusile._graph.node import Shape
from fusile._tensor.tensor import Tensor


def inputs_like(examples: Sequence[Tensor], shapes: Sequence[Shape]) -> list[Any]:
    """Arrays of other shapes, drawn from the examples' elements, and varied if those are not."""
    rng, arrays = np.random.default_rng(0), []
    for example, shape in zip(examples, shapes):
        values = np.asarray(example.detach()).ravel()
        pool = values if values.any() and values.dtype != bool else np.arange(2)
        noise = rng.uniform(0.1, 0.9, shape) if example.dtype in FLOATS else 0
        arrays.append(np.asarray(rng.choice(pool, shape) + noise).astype(example.dtype))
    return arrays


def difference(
    model: bytes, reference: bytes, inputs: dict[str, Any], must_run: bool
) -> str | None:
    """How the model's results differ from those of the reference, in words."""
    zeros = {name: x if x.dtype in FLOATS else np.zeros_like(x) for name, x in inputs.items()}
    for given in (inputs, zeros):  # an index may be out of range at this size
        if (wanted := _results(reference, given)) is not None:
            break
    else:
        return "the function does other ops, which could not be run"
    if (found := _results(model, given)) is None:  # which gives nobody a wrong result
        return "the model fails" if must_run else None
    for got, want in zip(found, wanted):
        if got.squeeze().shape != want.squeeze().shape:
            return f"the function gives the shape {want.shape} and the model {got.shape}"
        if not _agree(got.reshape(want.shape), want):
            return "the function and the model give different values"
    return None


def _agree(got: Any, want: Any) -> bool:
    if want.dtype not in FLOATS:
        return np.array_equal(got, want)
    tolerance = 1e-2 if want.dtype in HALVES else 1e-4
    got, want = got.astype(float), want.astype(float)
    finite = abs(want[np.isfinite(want)])
    scale = np.median(finite[finite > 0]) if finite.any() else 0  # not swayed by a mask's -1e9
    return np.allclose(got, want, tolerance, tolerance * scale, equal_nan=True)


def _results(model: bytes, inputs: dict[str, Any]) -> list[Any] | None:
    """None if it fails."""
    runtime = _runtime(model)
    try:
        with np.errstate(all="ignore"):
            return list(map(np.asarray, runtime.run(None, inputs)))
    except Exception:
        return None


def _runtime(model: bytes) -> Any:
    """ONNX Runtime if it is installed and has the model's dtypes, or else ONNX's slow evaluator."""
    with suppress(Exception):
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        if not any("bfloat16" in x.type for x in session.get_inputs() + session.get_outputs()):
            return session
    from onnx.reference import ReferenceEvaluator

    return ReferenceEvaluator(onnx.load_from_string(model))
