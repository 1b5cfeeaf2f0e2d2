"""Losses for predictions of numbers."""

from __future__ import annotations

import math
import warnings
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile._base.errors import locate, user_site
from fusile.nn._reduction import Reduction

_WARNED: dict[Any, Any] = {}  # lets `warnings` show each message once for a line


def l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """`abs(input - target)`. With `weight`, the mean divides by the total weight."""
    reduce = Reduction("l1_loss", reduction, input, target)
    return _weighted(reduce, fs.abs(_difference(reduce)), weight)


def mse_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", weight: Tensor | None = None
) -> Tensor:
    """`(input - target) ** 2`. With `weight`, the mean divides by the total weight."""
    reduce = Reduction("mse_loss", reduction, input, target)
    return _weighted(reduce, fs.square(_difference(reduce)), weight)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """Half the squared difference up to `delta`, and a line of slope `delta` beyond it."""
    reduce = Reduction("huber_loss", reduction, input, target)
    if not delta > 0:
        raise reduce.error(f"delta must be more than 0, got {delta}")
    terms = _huber(_difference(reduce), delta)
    return reduce(terms if weight is None else terms * reduce.factor("weight", weight, terms.shape))


def smooth_l1_loss(
    input: Tensor, target: Tensor, *, reduction: str = "mean", beta: float = 1.0
) -> Tensor:
    """`l1_loss` with its corner rounded within `beta` of zero."""
    reduce = Reduction("smooth_l1_loss", reduction, input, target)
    if not beta >= 0:
        raise reduce.error(f"beta must be 0 or more, got {beta}")
    difference = _difference(reduce)
    return reduce(_huber(difference, beta) / beta if beta else fs.abs(difference))


def gaussian_nll_loss(
    input: Tensor,
    target: Tensor,
    var: Tensor | float,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """The negative log-density of `target` for the mean `input`. `full` keeps the constant.

    `var` is a number, or has the shape of `input`, with or without its last axis. Values below
    `eps` count as `eps` but keep their gradient, and negative ones give NaN.
    """
    reduce = Reduction("gaussian_nll_loss", reduction, input, target)
    if isinstance(var, int | float) and var < 0:
        raise reduce.error(f"var must be 0 or more, got {var}")
    shape, (input, target) = reduce.common_shape(), reduce.operands
    var = reduce.widened(var)
    if var.shape == input.shape[:-1] != input.shape:
        var = var[..., None]
    var = reduce.factor("var", var, shape)
    floor = fs.where(var < 0, math.nan, var - fs.stop_gradient(var) + eps)
    var = fs.where(var < eps, floor, var)
    terms = 0.5 * (fs.log(var) + fs.square(input - target) / var)
    return reduce(terms + 0.5 * math.log(2 * math.pi) if full else terms)


def poisson_nll_loss(
    input: Tensor,
    target: Tensor,
    log_input: bool = True,
    full: bool = False,
    *,
    eps: float = 1e-8,
    reduction: str = "mean",
) -> Tensor:
    """`rate - target * log(rate)`, where `input` is the rate or, with `log_input`, its logarithm.

    `full` adds Stirling's estimate of `log(target!)` for targets above 1.
    """
    reduce = Reduction("poisson_nll_loss", reduction, input, target)
    reduce.common_shape()
    input, count = reduce.operands
    terms = fs.exp(input) - count * input if log_input else input - count * fs.log(input + eps)
    if full:
        stirling = (count + 0.5) * fs.log(count) - count + 0.5 * math.log(2 * math.pi)
        terms = terms + fs.where(count > 1, stirling, 0)
    return reduce(terms)


def _difference(reduce: Reduction) -> Tensor:
    input, target = reduce.operands
    if input.shape != target.shape:  # often a column against a vector, which gives all pairs
        shapes = f"{input.shape} and {target.shape} were broadcast to {reduce.common_shape()}"
        message = f"[{reduce.op}] an input and a target of shapes {shapes}"
        warnings.warn_explicit(message, UserWarning, *locate(user_site()), registry=_WARNED)
    return input - target


def _weighted(reduce: Reduction, terms: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return reduce(terms)
    weight = fs.broadcast_to(reduce.factor("weight", weight, terms.shape), terms.shape)
    return reduce(weight * terms, weight)


def _huber(difference: Tensor, delta: float) -> Tensor:
    size = fs.abs(difference)
    return fs.where(size < delta, 0.5 * fs.square(difference), delta * (size - 0.5 * delta))
