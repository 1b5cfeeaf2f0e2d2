"""The losses that end a symbol. They give a prediction, and send their own gradient back."""

import math
from collections.abc import Callable
from typing import Any, Literal

import fusile as fs
from fusile import Tensor
from fusile.compat.mxnet._operators.options import Shape
from fusile.compat.mxnet._operators.picking import pick, positions
from fusile.compat.mxnet._operators.table import Options, cast, operator

Normalization = Literal["null", "batch", "valid"]


def _with_rule(rule: Callable[[Tensor, Tensor], Tensor]) -> Any:
    """A function of x, a value and a slope. The gradient for x is `rule(slope, head gradient)`."""
    function = fs.custom_vjp(lambda x, value, slope: value)
    function.defvjp(lambda x, *rest: rest, lambda slope, g: (rule(slope, g), None, None))
    return function


sending, scaling = _with_rule(lambda slope, g: slope), _with_rule(fs.multiply)


def _classes(shape: Shape, options: Options) -> Any:
    if options.get("multi_output"):
        return {"label": (shape[0], math.prod(shape[2:]))}
    return {"label": shape[:-1]}


@operator("SoftmaxOutput Softmax", fit=_classes, typed_by=0)
def softmax_output(
    data: Tensor,
    label: Tensor,
    *,
    grad_scale: float = 1.0,
    ignore_label: float = -1.0,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0.0,
) -> Tensor:
    # The classes are along axis 1 of three.
    if multi_output:
        x = data.reshape(*data.shape[:2], -1)
    elif preserve_shape:
        x = data.reshape(-1, data.shape[-1], 1)
    else:
        x = data.reshape(len(data), -1, 1)
    p = fs.softmax(fs.stop_gradient(x), 1)
    if not data.requires_grad:
        return p.reshape(data.shape)
    (rows, classes, places), label = x.shape, fs.stop_gradient(label)
    if label.shape == data.shape:  # probabilities
        slope = (p - cast(label, p.dtype).reshape(x.shape)) * grad_scale
    else:
        label = positions(label).reshape(rows, 1, places)
        target = (label == fs.arange(classes)[:, None]).astype(p.dtype)
        if smooth_alpha and not multi_output:
            target = target * (1 - smooth_alpha) + (1 - target) * (smooth_alpha / (classes - 1))
        slope = p - target
        count: Any = places * (1 if normalization == "null" else rows)
        if use_ignore:
            slope = fs.where(label == int(ignore_label), 0, slope)
        if normalization == "valid":
            count = fs.maximum(fs.sum(label != int(ignore_label)), 1)
        slope = cast(slope * (grad_scale / count), p.dtype)
    finish = scaling if out_grad else sending
    return finish(data, p.reshape(data.shape), slope.reshape(data.shape))


def _targets(shape: Shape, options: Options) -> Any:
    return {"label": shape[:1] if shape[1:] == (1,) else shape}


def _add_regression(name: str, predict: Callable[..., Any], slope: Callable[..., Any]) -> None:
    @operator(f"{name}RegressionOutput", fit=_targets, typed_by=0)
    def regression(data: Tensor, label: Tensor, *, grad_scale: float = 1.0) -> Tensor:
        y = predict(fs.stop_gradient(data))
        if not data.requires_grad:
            return y
        error = y - cast(fs.stop_gradient(label), y.dtype).reshape(y.shape)
        return sending(data, y, slope(error) * (grad_scale / math.prod(y.shape[1:])))


_add_regression("Linear", fs.positive, fs.positive)
_add_regression("Logistic", fs.sigmoid, fs.positive)
_add_regression("MAE", fs.positive, lambda error: 2 * (error > 0).astype(error.dtype) - 1)


@operator("SVMOutput", fit=_classes, typed_by=0)
def svm_output(
    data: Tensor,
    label: Tensor,
    *,
    margin: float = 1.0,
    regularization_coefficient: float = 1.0,
    use_linear: bool = False,
) -> Tensor:
    x = fs.stop_gradient(data)
    if not data.requires_grad:
        return x
    side = 2 * (positions(label)[..., None] == fs.arange(x.shape[-1])).astype(x.dtype) - 1
    gap = fs.relu(margin - side * x)
    slope = fs.sign(gap) if use_linear else 2 * gap
    return sending(data, x, -regularization_coefficient * side * slope)


@operator("MakeLoss", uniform=True)
def make_scaled_loss(
    data: Tensor,
    *,
    grad_scale: float = 1.0,
    valid_thresh: float = 0.0,
    normalization: Normalization = "null",
) -> Tensor:
    x = fs.stop_gradient(data)
    count: Any = math.prod(x.shape[:-1]) if normalization == "batch" else 1
    if normalization == "valid":
        count = fs.maximum(fs.sum(x > valid_thresh), 1)
    return sending(data, x, cast(fs.full_like(x, grad_scale) / count, x.dtype))


operator("make_loss", uniform=True)(lambda data: make_scaled_loss(data))


@operator("softmax_cross_entropy", fit=_classes, typed_by=0)
def softmax_cross_entropy(data: Tensor, label: Tensor) -> Tensor:
    return -fs.sum(pick(fs.log_softmax(data, -1), label))
