"""Adam and its variants."""

from __future__ import annotations

import fusile as fs
from fusile import Tensor
from fusile.optim._optimizer import Optimizer, Options, Parameters, State, blend


class _TwoMoments(Optimizer):
    def _check_options(self, options: Options) -> None:
        self._check_not_negative(options, "lr", "eps", "weight_decay")
        betas = options["betas"]
        is_pair = isinstance(betas, tuple | list) and len(betas) == 2
        if not is_pair or not all(0 <= beta < 1 for beta in betas):
            raise self._error(ValueError, f"betas must be two numbers in [0, 1), got {betas}")


class Adam(_TwoMoments):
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

    @classmethod
    def _prepare(cls, parameter: Tensor, state: State, options: Options) -> None:
        cls._add_state(parameter, state, "exp_avg", "exp_avg_sq")
        if options["amsgrad"]:
            cls._add_state(parameter, state, "max_exp_avg_sq")

    @classmethod
    def _update(cls, parameter: Tensor, grad: Tensor, state: State, options: Options) -> None:
        lr, (beta1, beta2), decay = options["lr"], options["betas"], options["weight_decay"]
        grad = cls._slope(parameter, grad, options)
        if decay and options["decoupled_weight_decay"]:
            parameter *= 1 - lr * decay
        step = state["step"] = state["step"] + 1
        mean = blend(state["exp_avg"], grad, beta1)
        square = blend(state["exp_avg_sq"], grad * grad, beta2)
        if options["amsgrad"]:
            square = fs.maximum(state["max_exp_avg_sq"], square, out=state["max_exp_avg_sq"])
        # Both bias corrections are folded into numbers, which saves ops on tensors.
        root = (1 - beta2**step) ** 0.5
        rate = lr * root / (1 - beta1**step)
        parameter -= rate * mean / (fs.sqrt(square) + options["eps"] * root)


class AdamW(Adam):
    """`Adam` whose `weight_decay` shrinks the parameter directly."""

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *options, maximize=maximize, decoupled_weight_decay=True)


class Adamax(_TwoMoments):
    """`Adam` with a fading maximum of the gradient's size in place of its root mean square."""

    _state_names = ("step", "exp_avg", "exp_inf")

    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        defaults = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, defaults)

    @classmethod
    def _prepare(cls, parameter: Tensor, state: State, options: Options) -> None:
        cls._add_state(parameter, state, "exp_avg", "exp_inf")

    @classmethod
    def _update(cls, parameter: Tensor, grad: Tensor, state: State, options: Options) -> None:
        grad, (beta1, beta2) = cls._slope(parameter, grad, options), options["betas"]
        step = state["step"] = state["step"] + 1
        mean, size = blend(state["exp_avg"], grad, beta1), state["exp_inf"]
        fs.maximum(beta2 * size, fs.abs(grad) + options["eps"], out=size)
        parameter -= options["lr"] / (1 - beta1**step) * mean / size
