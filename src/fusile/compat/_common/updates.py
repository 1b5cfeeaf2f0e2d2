"""The update rules that the frameworks share. They differ from `fusile.optim`'s in small ways.

Each is a pure function of tensors and numbers. It gives the step to subtract from the parameter,
and then its new state. `apply` writes those, and `finish` ends an optimizer's step.
"""

from collections.abc import Callable, Sequence
from typing import Any

import fusile as fs
from fusile import Tensor

finish = fs.optim.finish_step


def apply(
    rule: Callable[..., Sequence[Tensor]], w: Tensor, g: Tensor, state: Sequence[Tensor], *more: Any
) -> None:
    """Change a parameter and its state by `rule(g, *state, *more)`."""
    with fs.no_grad():
        step, *new_state = rule(g, *state, *more)
        w -= step
        for old, new in zip(state, new_state):
            old.copy_(new)


def sgd(g: Tensor, lr: float) -> tuple[Tensor]:
    return (lr * g,)


def momentum(g: Tensor, v: Tensor, lr: float, keep: float) -> tuple[Tensor, Tensor]:
    """The velocity is what is added to the parameter."""
    v = keep * v - lr * g
    return -v, v


def nesterov(g: Tensor, v: Tensor, lr: float, keep: float) -> tuple[Tensor, Tensor]:
    v = keep * v - lr * g
    return lr * g - keep * v, v


def corrected(lr: float, beta1: float, beta2: float, t: int) -> float:
    """Adam's rate at step t, with both bias corrections."""
    return lr * (1 - beta2**t) ** 0.5 / (1 - beta1**t)


def adam(
    g: Tensor, m: Tensor, v: Tensor, rate: float, beta1: float, beta2: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    """`eps` meets the uncorrected second moment."""
    m, v = blend(m, g, beta1), blend(v, g * g, beta2)
    return rate * m / (fs.sqrt(v) + eps), m, v


def bounded_adam(g: Tensor, m: Tensor, v: Tensor, *others: Any) -> tuple[Tensor, ...]:
    """The rate of each element is clipped. A third moment is the greatest `v` so far."""
    *peaks, rate, beta1, beta2, eps, low, high = others
    m, v = blend(m, g, beta1), blend(v, g * g, beta2)
    peaks = [fs.maximum(peak, v) for peak in peaks]
    return fs.clip(rate / (fs.sqrt([v, *peaks][-1]) + eps), low, high) * m, m, v, *peaks


def bounds(final: float, age: float) -> tuple[float, float]:
    """AdaBound's, which close in on the final rate."""
    return final * age / (age + 1), final * (age + 1) / age


def adamax(
    g: Tensor, m: Tensor, peak: Tensor, rate: float, beta1: float, beta2: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    m, peak = blend(m, g, beta1), fs.maximum(beta2 * peak, fs.abs(g))
    return rate * m / (peak + eps), m, peak


def adagrad(g: Tensor, total: Tensor, lr: float, eps: float) -> tuple[Tensor, Tensor]:
    total = total + g * g
    return lr * g / (fs.sqrt(total) + eps), total


def rmsprop(g: Tensor, mean: Tensor, lr: float, keep: float, eps: float) -> tuple[Tensor, Tensor]:
    mean = blend(mean, g * g, keep)
    return lr * g / (fs.sqrt(mean) + eps), mean


def padded_rmsprop(
    g: Tensor, mean: Tensor, lr: float, keep: float, eps: float
) -> tuple[Tensor, Tensor]:
    """`eps` is under the root."""
    mean = blend(mean, g * g, keep)
    return lr * g / fs.sqrt(mean + eps), mean


def graves(
    g: Tensor, n: Tensor, m: Tensor, v: Tensor, lr: float, keep: float, inertia: float, eps: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """RMSprop that is centred, and has momentum."""
    n, m = blend(n, g * g, keep), blend(m, g, keep)
    v = inertia * v - lr * g / fs.sqrt(n - m * m + eps)
    return -v, n, m, v


def adadelta(
    g: Tensor, slopes: Tensor, steps: Tensor, lr: float, keep: float, eps: float
) -> tuple[Tensor, Tensor, Tensor]:
    slopes = blend(slopes, g * g, keep)
    step = fs.sqrt((steps + eps) / (slopes + eps)) * g
    return lr * step, slopes, blend(steps, step * step, keep)


def blend(mean: Tensor, value: Tensor, keep: float) -> Tensor:
    return keep * mean + (1 - keep) * value
