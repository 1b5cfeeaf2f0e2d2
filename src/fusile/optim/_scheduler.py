"""The base class of schedulers, and those that combine others or watch a metric."""

from __future__ import annotations

import copy
import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fusile import Tensor
from fusile._base.errors import error
from fusile.optim._optimizer import Optimizer

_IN_USE = "_lr_in_use"  # not `_last_lr` if the user or another scheduler has changed the rates


class LRScheduler:
    """Sets the optimizer's rates: once when it is made, and again at each `step`.

    A subclass defines `get_lr`, from `last_epoch`, `base_lrs` and the groups' present rates.
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._take_optimizer(optimizer)
        for k, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", float(group["lr"]))
            elif "initial_lr" not in group:
                raise self._error(f"to resume, group {k} must have an 'initial_lr'", KeyError)
        self.base_lrs = [float(group["initial_lr"]) for group in optimizer.param_groups]
        self._start_after(last_epoch)
        self._set_rates(self._present_rates())  # a subclass's `step` may have set them directly

    def _start_after(self, last_epoch: int) -> None:
        self.last_epoch, self._step_count = last_epoch, 0
        self.step()

    def get_lr(self) -> list[float]:
        """The rate of each group for `last_epoch`, which `step` has just advanced."""
        raise self._error("the scheduler has no get_lr method", NotImplementedError)

    def step(self) -> None:
        """Go on to the next epoch's rates. Call it after the optimizer's `step`."""
        self.last_epoch += 1
        self._step_count += 1
        self._set_rates(self.get_lr())

    def get_last_lr(self) -> list[float]:
        """The rates that the latest step set."""
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        """A copy of the settings, the progress and the rates in use."""
        state = {name: _saved(x) for name, x in vars(self).items() if name != "optimizer"}
        in_use = list(map(float, self._present_rates()))
        return state | {"_last_lr": self.get_last_lr(), _IN_USE: in_use}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to what `state_dict` returned. If anything does not fit, nothing changes.

        Rates that this scheduler set go back too, so it may be made before or after the optimizer
        is loaded. Rates that were loaded or set by hand since its last step stay.
        """
        set_the_rates = are_close(self._present_rates(), self.get_last_lr())
        for target, values in list(self._planned_loads(state_dict)):
            vars(target).update(values)
        if set_the_rates:
            self._write_rates(state_dict.get(_IN_USE, self._last_lr))
            for scheduler in self._with_descendants():
                scheduler._set_other_options()

    def _planned_loads(self, saved: Mapping[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
        """Each object that the state is for, with its new attributes."""
        op = "load_state_dict"
        if missing := [name for name in self.state_dict() if name not in [*saved, _IN_USE]]:
            raise error(ValueError, op, f"the state of a {type(self).__name__} lacks {missing}")
        if (got := len(saved["_last_lr"])) != (want := len(self._present_rates())):
            raise error(ValueError, op, f"got rates for {got} groups instead of {want}")
        values = copy.deepcopy(dict(saved)) | {"_last_lr": tuple(saved["_last_lr"])}
        values.pop(_IN_USE, None)
        for name, own in vars(self).items():
            if name != "optimizer" and (parts := _parts(own)):
                states = values.pop(name)
                states = states if isinstance(own, list | tuple) else [states]
                if len(states) != len(parts):
                    message = f"got {len(states)} states for {name!r} instead of {len(parts)}"
                    raise error(ValueError, op, message)
                for part, state in zip(parts, states):
                    if isinstance(part, LRScheduler):
                        yield from part._planned_loads(state)
                    elif state:
                        yield part, state
        yield self, values

    @property
    def _is_starting(self) -> bool:
        """Whether this is the constructor's step. Rates that were resumed are then left alone."""
        return self._step_count == 1

    def _take_optimizer(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise self._error(f"expected an optimizer, got {type(optimizer).__name__}", TypeError)
        self.optimizer = optimizer
        self._set_rates(self._present_rates())

    def _present_rates(self) -> list[Any]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Sequence[float]) -> None:
        self._last_lr = tuple(map(float, rates))
        self._write_rates(self._last_lr)

    def _set_other_options(self) -> None:
        """Set what the scheduler governs besides the rates, for `last_epoch`."""

    def _write_rates(self, rates: Sequence[float]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate

    def _start_again(self) -> None:
        """Take the step to epoch 0 again."""
        self._start_after(-1)

    def _with_descendants(self) -> Iterator[LRScheduler]:
        yield self
        for value in vars(self).values():
            for part in _parts(value):
                if isinstance(part, LRScheduler):
                    yield from part._with_descendants()

    def _for_each_group(self, name: str, value: Any) -> list[Any]:
        groups = len(self.optimizer.param_groups)
        if isinstance(value, list | tuple) and len(value) != groups:
            raise self._error(f"got {len(value)} values of {name} for {groups} groups")
        return list(value) if isinstance(value, list | tuple) else [value] * groups

    def _error(self, message: str, kind: type[Exception] = ValueError) -> Exception:
        return error(kind, type(self).__name__, message)

    def _require(self, holds: bool, name: str, wanted: str, value: Any) -> None:
        if not holds:
            raise self._error(f"{name} must be {wanted}, got {value!r}")


def are_close(rates: Sequence[Any], others: Sequence[Any]) -> bool:
    """Whether they are the same, apart from the rounding of a rate that is a tensor."""
    return all(math.isclose(a, b, rel_tol=2e-7) for a, b in zip(rates, others))


def _parts(value: Any) -> list[Any]:
    """The schedulers or functions that an attribute holds, which are not plain data."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    return items if all(isinstance(x, LRScheduler) or callable(x) for x in items) else []


def _saved(value: Any) -> Any:
    if isinstance(value, LRScheduler):
        return value.state_dict()
    if callable(value):  # a function has no state, but an object that can be called may have
        is_object = not hasattr(value, "__name__") and hasattr(value, "__dict__")
        return copy.deepcopy(vars(value)) if is_object else None
    return list(map(_saved, value)) if _parts(value) else copy.deepcopy(value)


class _Combined(LRScheduler):
    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        if not schedulers:
            raise self._error("got no schedulers")
        for k, x in enumerate(schedulers):
            if not isinstance(x, LRScheduler) or isinstance(x, ReduceLROnPlateau):
                message = f"expected schedulers that need no metric, got a {type(x).__name__}"
                raise self._error(message, TypeError)
            optimizer = x.optimizer if optimizer is None else optimizer
            if x.optimizer is not optimizer:
                raise self._error(f"scheduler {k} belongs to another optimizer")
        self._take_optimizer(schedulers[0].optimizer)
        self._schedulers = list(schedulers)


class ChainedScheduler(_Combined):
    """Steps each of `schedulers` at every step, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(optimizer, schedulers)

    def step(self) -> None:
        for scheduler in self._schedulers:
            scheduler.step()
        self._set_rates(self._present_rates())

    def _start_again(self) -> None:
        for scheduler in self._schedulers:
            scheduler._start_again()
        self._set_rates(self._present_rates())


class SequentialLR(_Combined):
    """Hands over to the next of `schedulers` at each milestone, where it starts from epoch 0."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, schedulers)
        fits = len(milestones) == len(schedulers) - 1 and list(milestones) == sorted(milestones)
        self._require(fits, "milestones", f"{len(schedulers) - 1} epochs in order", milestones)
        self._milestones = list(milestones)
        self._start_again()
        for _ in range(last_epoch + 1):
            self.step()

    def _start_again(self) -> None:
        self.last_epoch = -1
        self.step()

    def step(self) -> None:
        self.last_epoch += 1
        scheduler = self._schedulers[bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch == 0 or self.last_epoch in self._milestones:
            self._set_rates([group["initial_lr"] for group in self.optimizer.param_groups])
            scheduler._start_again()
        else:
            scheduler.step()
        self._set_rates(self._present_rates())


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rates by `factor` after more than `patience` steps with no better metric.

    Better means beyond the best so far by `threshold`, as a share of it ("rel") or outright
    ("abs"). After a cut, `cooldown` steps do not count. A cut of `eps` or less is not made.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        self._require(mode in ("min", "max"), "mode", "'min' or 'max'", mode)
        self._require(0 <= factor < 1, "factor", "in [0, 1)", factor)
        is_known = threshold_mode in ("rel", "abs")
        self._require(is_known, "threshold_mode", "'rel' or 'abs'", threshold_mode)
        self._take_optimizer(optimizer)
        self.min_lrs = self._for_each_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def step(self, metrics: float | Tensor) -> None:  # type: ignore[override]
        """Note the latest value of the metric, and cut the rates if it has stalled."""
        value, rates = float(metrics), list(map(float, self._present_rates()))
        if len(self.min_lrs) != len(rates):  # a group was added
            floors = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = self._for_each_group("min_lr", floors)
        sign = -1 if self.mode == "min" else 1
        change = sign * self.threshold
        bar = self.best * (1 + change) if self.threshold_mode == "rel" else self.best + change
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if sign * value > sign * bar:
            self.best, self.num_bad_epochs = value, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            cuts = [max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs)]
            rates = [cut if rate - cut > self.eps else rate for rate, cut in zip(rates, cuts)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set_rates(rates)
