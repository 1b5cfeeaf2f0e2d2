"""The formulas that are raced. Each is written once, on a namespace `xp` of array functions."""

import enum
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

SCALE = int(os.environ.get("BENCHMARK_SCALE", "1"))  # multiplies each workload's work


class Task(enum.Enum):
    """What one timed step does with a formula."""

    VALUE = enum.auto()
    GRADIENT = enum.auto()  # the value, and its gradient for each learned input
    TRAINING = enum.auto()  # the value, the gradient and an Adam update


@dataclass(frozen=True)
class Normal:
    shape: tuple[int, ...]
    scale: float = 1.0

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return self.scale * rng.standard_normal(self.shape, "float32")


@dataclass(frozen=True)
class Labels:
    shape: tuple[int, ...]
    classes: int

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(self.classes, size=self.shape)


@dataclass(frozen=True)
class Workload:
    formula: Callable[..., Any]  # takes `xp`, the learned inputs, then the fixed ones
    task: Task
    learned: list[Normal]
    fixed: list[Normal | Labels]
    is_network: bool = False  # then `formula` takes a library, and gives a module for `fixed`

    def inputs(self) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The learned and the fixed inputs, which are the same in every process."""
        rng = np.random.default_rng(0)
        return [x.draw(rng) for x in self.learned], [x.draw(rng) for x in self.fixed]


WORKLOADS: dict[str, Workload] = {}


def workload(learned: list, fixed: list, task: Task = Task.GRADIENT) -> Callable:
    def register(formula: Callable[..., Any]) -> Callable[..., Any]:
        WORKLOADS[formula.__name__] = Workload(formula, task, learned, fixed)
        return formula

    return register


def log_sum_exp(xp, x, axis):
    """Shifted by hand, as the peers need it. It keeps the axis."""
    top = xp.stop_gradient(xp.amax(x, axis=axis, keepdims=True))
    return top + xp.log(xp.sum(xp.exp(x - top), axis=axis, keepdims=True))


def standardised(xp, x, axis):
    centred = x - xp.mean(x, axis=axis, keepdims=True)
    return centred / xp.sqrt(xp.mean(centred**2, axis=axis, keepdims=True) + 1e-5)


@workload([Normal((2048 * SCALE, 2000), 3)], [Labels((2048 * SCALE, 1), 2000)])
def cross_entropy(xp, logits, labels):
    return xp.mean(log_sum_exp(xp, logits, 1) - xp.take_along_axis(logits, labels, 1))


@workload(
    [Normal((4096 * SCALE, 768)), Normal((768,)), Normal((768,))], [Normal((4096 * SCALE, 768))]
)
def layer_norm(xp, x, gain, bias, target):
    return xp.mean((gain * standardised(xp, x, 1) + bias - target) ** 2)


@workload(
    [Normal((32 * SCALE, 48, 28, 28)), Normal((48, 1, 1)), Normal((48, 1, 1))],
    [Normal((32 * SCALE, 48, 28, 28))],
)
def batch_norm(xp, x, gain, bias, target):
    return xp.mean((gain * standardised(xp, x, (0, 2, 3)) + bias - target) ** 2)


@workload([Normal((2048 * SCALE, 1024)), Normal((2048 * SCALE, 1024)), Normal((1024,))], [])
def gated_gelu(xp, x, gate, bias):
    h = gate + bias
    gelu = h * (1 + xp.tanh(math.sqrt(2 / math.pi) * (h + 0.044715 * h**3))) / 2
    return xp.mean((x * gelu) ** 2)


@workload(
    [
        Normal((16384 * SCALE, 16)),
        Normal((16384 * SCALE, 16, 3)),
        Normal((16384 * SCALE, 16, 3), 0.3),
    ],
    [Normal((16384 * SCALE, 1, 3))],
)
def mixture_density(xp, logits, means, log_stds, points):
    z = (points - means) * xp.exp(-log_stds)
    components = logits - xp.sum(z**2 / 2 + log_stds, axis=2)
    return xp.mean(log_sum_exp(xp, logits, 1) - log_sum_exp(xp, components, 1))


@workload([Normal((2500 * SCALE, 3)), Normal((4000,))], [Normal((4000, 3))])
def kernel_sum(xp, x, charges, y):
    squared_distances = xp.sum((x[:, None] - y[None]) ** 2, axis=2)
    return xp.mean(xp.sum(charges * xp.exp(-squared_distances), axis=1) ** 2)


@workload([Normal((40, 48 * SCALE, 24)), Normal((24, 24))], [])
def crf_partition(xp, emissions, transitions):
    scores = emissions[0]
    for t in range(1, emissions.shape[0]):
        scores = emissions[t] + log_sum_exp(xp, scores[:, :, None] + transitions, 1)[:, 0]
    return xp.mean(log_sum_exp(xp, scores, 1))


@workload(
    [
        Normal((16 * SCALE, 48, 96)),
        Normal((16 * SCALE, 80, 96)),
        Normal((96,), 0.2),
        Normal((16 * SCALE, 80, 32)),
    ],
    [],
)
def additive_attention(xp, queries, keys, direction, values):
    scores = xp.sum(direction * xp.tanh(queries[:, :, None] + keys[:, None]), axis=3)
    return xp.mean((xp.exp(scores - log_sum_exp(xp, scores, 2)) @ values) ** 2)


@workload([], [Normal((1024 * SCALE, 1024)), Normal((1024, 1024))], Task.VALUE)
def matmul(xp, a, b):
    return a @ b


@workload(
    [Normal(shape, 0.05) for shape in [(384, 512), (384,), (128, 384), (128,), (10, 128), (10,)]],
    [Normal((128 * SCALE, 512)), Labels((128 * SCALE, 1), 10)],
    Task.TRAINING,
)
def mlp_training(xp, w1, b1, w2, b2, w3, b3, x, labels):
    hidden = xp.relu(xp.relu(x @ w1.T + b1) @ w2.T + b2)
    return cross_entropy(xp, hidden @ w3.T + b3, labels)
