"""Stochastic gradient descent."""

from __future__ import annotations

import fusile as fs
from fusile import Tensor
from fusile.optim._optimizer import Optimizer, Options, Parameters, State


class SGD(Optimizer):
    """Gradient descent, with optional momentum, which may be Nesterov's."""

    _state_names = ("momentum_buffer",)

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    def _check(self, options: Options) -> None:
        self._check_not_negative(options, "lr", "momentum", "weight_decay")
        momentum, dampening = options["momentum"], options["dampening"]
        if options["nesterov"] and (not momentum or dampening):
            message = f"nesterov needs momentum and no dampening, got {momentum} and {dampening}"
            raise self._error(ValueError, message)

    def _prepare(self, parameter: Tensor, state: State, options: Options) -> None:
        # The first gradient is not dampened, so only without dampening can it start from zeros.
        if "momentum_buffer" not in state and options["momentum"] and not options["dampening"]:
            state["momentum_buffer"] = fs.zeros_like(parameter)

    def _update(self, parameter: Tensor, grad: Tensor, state: State, options: Options) -> None:
        momentum, dampening = options["momentum"], options["dampening"]
        if options["maximize"]:
            grad = -grad
        if options["weight_decay"]:
            grad = grad + options["weight_decay"] * parameter
        if momentum:
            if (velocity := state.get("momentum_buffer")) is None:
                velocity = state["momentum_buffer"] = grad.copy()
            else:
                push = (1 - dampening) * grad if dampening else grad
                fs.add(momentum * velocity, push, out=velocity)
            grad = grad + momentum * velocity if options["nesterov"] else velocity
        parameter -= options["lr"] * grad
