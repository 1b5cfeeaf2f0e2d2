"""`reinforce`, of 0.1 and 0.2: a draw's reward becomes a gradient for what it was drawn from."""

from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat.torch._values import Value, Variable

_EPSILON = 1e-6


def _multinomial(draw: Tensor, reward: Any, weights: Tensor, *_: Any, **__: Any) -> Tensor:
    chosen = fs.take_along_axis(weights, draw)
    chance = fs.stop_gradient(chosen / fs.sum(weights, -1, keepdims=True))
    return reward * chosen / (chance + _EPSILON)


def _bernoulli(draw: Tensor, reward: Any, input: Tensor) -> Tensor:
    p = fs.stop_gradient(input)
    return reward * input * (draw - p) / (p * (1 - p) + _EPSILON)


def _normal(draw: Tensor, reward: Any, means: Any = 0, std: Any = 1) -> Tensor:
    return -reward * (((draw - means) / std) ** 2 / 2 + fs.log(fs.asarray(std, draw.dtype)))


# Each has the gradient of the reward times the log-probability of the draw.
SCORES: dict[str, Callable[..., Tensor]] = {
    "multinomial": _multinomial,
    "bernoulli": _bernoulli,
    "normal": _normal,
}


def note(draw: Variable, name: str, args: Any, kwargs: Any) -> None:
    def now(x: Any) -> Any:
        return x._t.copy() if isinstance(x, Value) else x

    vars(draw)["_source"] = name, list(map(now, args)), {k: now(x) for k, x in kwargs.items()}


def reinforce(draw: Variable, reward: Any) -> None:
    if "_source" not in vars(draw):
        raise RuntimeError("only a result of multinomial, bernoulli or normal can be reinforced")
    if "_reward" in vars(draw):
        raise RuntimeError("a draw can be reinforced only once")
    is_tensor = isinstance(reward, Value)
    vars(draw)["_reward"] = (
        fs.stop_gradient(reward._t).reshape(draw._t.shape) if is_tensor else reward
    )


def loss_of(draw: Variable) -> Tensor | None:
    """What stands for a draw in a backward pass, or None for any other Variable."""
    if "_source" not in vars(draw):
        return None
    if "_reward" not in vars(draw):
        raise RuntimeError("a draw needs its reward before backward(); call reinforce")
    name, args, kwargs = draw._source
    return -fs.sum(SCORES[name](draw._t, draw._reward, *args, **kwargs))
