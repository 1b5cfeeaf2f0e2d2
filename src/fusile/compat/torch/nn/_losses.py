"""The losses, with `size_average` and `reduce` in their old positions."""

import inspect
from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat.torch._ops.table import same_type

_engine = fs.nn.functional
_EPSILON = 1e-12


def _binary_cross_entropy(input: Tensor, target: Tensor, weight: Any, reduction: str) -> Tensor:
    terms = (target - 1) * fs.log(1 - input + _EPSILON) - target * fs.log(input + _EPSILON)
    terms = terms if weight is None else terms * weight
    reductions: dict[str, Any] = {"mean": fs.mean, "sum": fs.sum, "none": fs.positive}
    return reductions[reduction](terms)


_AVERAGE = {"size_average": True}
_WEIGHTED = {"weight": None, **_AVERAGE}
_OF_LABELS = _WEIGHTED | {"ignore_index": -100}
_PAIR, _TRIPLE = ("input", "target"), ("input1", "input2", "target")

# The name of the module, the operands, and the settings in order.
TABLE: dict[str, tuple[str, tuple[str, ...], dict[str, Any]]] = {
    "nll_loss": ("NLLLoss", _PAIR, _OF_LABELS),
    "cross_entropy": ("CrossEntropyLoss", _PAIR, _OF_LABELS),
    "binary_cross_entropy": ("BCELoss", _PAIR, _WEIGHTED),
    "binary_cross_entropy_with_logits": ("BCEWithLogitsLoss", _PAIR, _WEIGHTED),
    "multilabel_soft_margin_loss": ("MultiLabelSoftMarginLoss", _PAIR, _WEIGHTED),
    "mse_loss": ("MSELoss", _PAIR, _AVERAGE),
    "l1_loss": ("L1Loss", _PAIR, _AVERAGE),
    "smooth_l1_loss": ("SmoothL1Loss", _PAIR, _AVERAGE),
    "kl_div": ("KLDivLoss", _PAIR, _AVERAGE),
    "soft_margin_loss": ("SoftMarginLoss", _PAIR, _AVERAGE),
    "multilabel_margin_loss": ("MultiLabelMarginLoss", _PAIR, _AVERAGE),
    "hinge_embedding_loss": ("HingeEmbeddingLoss", _PAIR, {"margin": 1.0} | _AVERAGE),
    "multi_margin_loss": ("MultiMarginLoss", _PAIR, {"p": 1, "margin": 1, **_WEIGHTED}),
    "cosine_embedding_loss": ("CosineEmbeddingLoss", _TRIPLE, {"margin": 0} | _AVERAGE),
    "margin_ranking_loss": ("MarginRankingLoss", _TRIPLE, {"margin": 0} | _AVERAGE),
    "poisson_nll_loss": (
        "PoissonNLLLoss",
        _PAIR,
        {"log_input": True, "full": False, **_AVERAGE, "eps": 1e-8},
    ),
}
_OWN: dict[str, Callable[..., Tensor]] = {"binary_cross_entropy": _binary_cross_entropy}
_WITH_LABELS = {"nll_loss", "cross_entropy", "multi_margin_loss", "multilabel_margin_loss"}


def _target_for(name: str, input: Tensor, target: Tensor) -> Tensor:
    """A target never broadcasts: it needs only as many elements as there are predictions."""
    if name in _WITH_LABELS:
        if target.dtype != fs.int64:
            raise TypeError(f"{name} needs its labels in a LongTensor, got {target.dtype}")
        return target if input.ndim > 1 or name == "multilabel_margin_loss" else target[0]
    if name == "cosine_embedding_loss":
        return target.reshape(-1)
    if name not in ("margin_ranking_loss", "hinge_embedding_loss"):
        same_type(input, target)
    if name == "kl_div":  # a negative target costs nothing
        target = fs.relu(target)
    if target.size == input.size:
        return target if target.shape == input.shape else target.reshape(input.shape)
    if name != "margin_ranking_loss":
        raise RuntimeError(
            f"{name} got an input of size {input.shape} and a target of {target.shape}"
        )
    return target


def loss(name: str) -> Callable[..., Tensor]:
    _, operands, settings = TABLE[name]
    function, defaults = _OWN.get(name) or getattr(_engine, name), settings | {"reduce": True}
    names = (*operands, *defaults)

    def compute(*args: Any, **kwargs: Any) -> Tensor:
        given: dict[str, Any] = defaults | dict(zip(names, args)) | kwargs
        if len(args) > len(names) or given.keys() != set(names):
            raise TypeError(f"{name} takes {', '.join(names)}")
        *inputs, target = map(given.pop, operands)
        average, reduce = given.pop("size_average"), given.pop("reduce")
        reduction = ("mean" if average else "sum") if reduce else "none"
        result = function(
            *inputs, _target_for(name, inputs[0], target), **given, reduction=reduction
        )
        if name == "multilabel_soft_margin_loss" and reduction == "sum":  # over the classes too
            return result * inputs[0].shape[-1]
        return result

    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    parameters = [inspect.Parameter(x, kind, default=defaults.get(x, empty)) for x in names]
    compute.__name__ = name
    compute.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return compute
