"""Adam."""

from __future__ import annotations

import fusile as fs
from fusile import Tensor
from fusile.optim._optimizer import Optimizer, Options, Parameters, State


class Adam(Optimizer):
    """Steps along the running mean of the gradient, over its running root mean square.

    `weight_decay` is added to the gradient, unless `decoupled_weight_decay` has it shrink the
    parameter directly. `amsgrad` divides by the largest root mean square so far.
    """

    _state_names = ("step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq")

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, defaults)

    def _check(self, options: Options) -> None:
        self._check_not_negative(options, "lr", "eps", "weight_decay")
        betas = options["betas"]
        is_pair = isinstance(betas, tuple | list) and len(betas) == 2
        if not is_pair or not all(0 <= beta < 1 for beta in betas):
            raise self._error(ValueError, f"betas must be two numbers in [0, 1), got {betas}")

    def _prepare(self, parameter: Tensor, state: State, options: Options) -> None:
        state.setdefault("step", 0)
        for name in self._state_names[1 : 4 if options["amsgrad"] else 3]:
            if name not in state:
                state[name] = fs.zeros_like(parameter)

    def _update(self, parameter: Tensor, grad: Tensor, state: State, options: Options) -> None:
        lr, (beta1, beta2), decay = options["lr"], options["betas"], options["weight_decay"]
        if options["maximize"]:
            grad = -grad
        if decay and options["decoupled_weight_decay"]:
            parameter *= 1 - lr * decay
        elif decay:
            grad = grad + decay * parameter
        step = state["step"] = state["step"] + 1
        mean, square = state["exp_avg"], state["exp_avg_sq"]
        fs.add(beta1 * mean, (1 - beta1) * grad, out=mean)
        fs.add(beta2 * square, (1 - beta2) * grad * grad, out=square)
        if options["amsgrad"]:
            square = fs.maximum(state["max_exp_avg_sq"], square, out=state["max_exp_avg_sq"])
        # Both bias corrections are folded into numbers, which saves ops on tensors.
        root = (1 - beta2**step) ** 0.5
        rate = lr * root / (1 - beta1**step)
        parameter -= rate * mean / (fs.sqrt(square) + options["eps"] * root)
