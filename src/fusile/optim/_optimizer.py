"""The base class of optimizers.

`jit` follows the dictionaries in `param_groups` and `state` from call to call, so `step` reaches
them through `load` and `store`, and `load_state_dict` refills them instead of replacing them.
A subclass's formula sees plain copies of both.
"""

from __future__ import annotations

import copy
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar, TypeAlias

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.backward import finish_step
from fusile._tensor.storage import base_of, load, read, repoint, store
from fusile.nn._module import clear_gradients
from fusile.nn._parameter import UninitializedParameter

Parameters: TypeAlias = Iterable[Tensor] | Iterable[dict[str, Any]]
Options: TypeAlias = dict[str, Any]
State: TypeAlias = dict[str, Any]


class Optimizer:
    """Updates parameters from their gradients.

    `params` is an iterable of tensors, or of groups: dictionaries that have tensors under
    "params", and any options that differ from `defaults`.
    """

    _state_names: ClassVar[tuple[str, ...]] = ()  # all that `_update` may keep for a parameter

    def __init__(self, params: Parameters, defaults: Options) -> None:
        self.defaults = defaults
        self.param_groups: list[Options] = []
        self.state: dict[Tensor, State] = defaultdict(dict)
        if isinstance(params, Tensor):
            raise self._error(TypeError, "expected an iterable of tensors, got a single tensor")
        items = self._listed(params)
        if not items:
            raise self._error(ValueError, "got no parameters")
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)

    # What a subclass defines

    def _check(self, options: Options) -> None:
        """Raise an error if the options make no sense."""

    def _prepare(self, parameter: Tensor, state: State, options: Options) -> None:
        """Add what `state` lacks. It runs ahead of the first step, so one trace serves them all."""

    def _update(self, parameter: Tensor, grad: Tensor, state: State, options: Options) -> None:
        """Change the parameter and the tensors in `state` in place, and rebind its numbers."""
        raise self._error(NotImplementedError, "the optimizer has no step method")

    # For a subclass to use

    def _add_state(self, parameter: Tensor, state: State, *names: str, start: float = 0) -> None:
        """Add a count of steps and the named tensors, where `state` lacks them."""
        state.setdefault("step", 0)
        for name in names:
            if name not in state:
                state[name] = fs.full_like(parameter, start)

    def _slope(self, parameter: Tensor, grad: Tensor, options: Options) -> Tensor:
        """The gradient of what is minimised, with the penalty of `weight_decay`."""
        if options["maximize"]:
            grad = -grad
        if options["weight_decay"] and not options.get("decoupled_weight_decay"):
            grad = grad + options["weight_decay"] * parameter
        return grad

    # Groups

    def add_param_group(self, param_group: Options) -> None:
        """Start to update more parameters, with any options that differ from the defaults."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            got = list(param_group) if isinstance(param_group, dict) else type(param_group).__name__
            raise self._error(TypeError, f"a group must be a dictionary with 'params', got {got}")
        params = param_group["params"]
        params = [params] if isinstance(params, Tensor) else self._listed(params)
        seen = {id(parameter) for parameter in self._parameters()}
        for parameter in params:
            if not isinstance(parameter, Tensor):
                raise self._error(TypeError, f"expected tensors, got {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise self._error(ValueError, "a computed tensor has no gradient; pass its source")
            if fs.isdtype(parameter.dtype, "complex floating"):
                raise self._error(TypeError, "a parameter must be real; learn its two parts apart")
            if id(parameter) in seen:
                raise self._error(ValueError, f"a parameter of shape {parameter.shape} is repeated")
            seen.add(id(parameter))
        options = self.defaults | param_group | {"params": params}
        self._check(options)
        param_group.update(options)
        self.param_groups.append(param_group)
        self._revision = object()
        for parameter in params:
            if not isinstance(parameter, UninitializedParameter):
                self._prepare(parameter, self.state[parameter], options)

    def _listed(self, items: Any) -> list[Any]:
        if not isinstance(items, Iterable) or isinstance(items, set | frozenset | Mapping):
            message = f"expected parameters in a fixed order, got {type(items).__name__}"
            raise self._error(TypeError, message)
        return list(items)

    def _groups(self) -> list[Options]:
        load(vars(self), "_revision")  # a trace holds only until a group is added
        return self.param_groups

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self._groups() for parameter in group["params"]]

    # Steps

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients of the parameters, or else fill them with zeros."""
        clear_gradients(self._parameters(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. If that fails, none has changed.

        `closure` is called first, to compute the loss and the gradients. Its result is returned.
        """
        loss = None
        if closure is not None:
            with fs.enable_grad():
                loss = closure()
        states, written, rebound = load(vars(self), "state"), [], []
        with fs.no_grad(), _AllOrNothing() as undo:
            for group in self._groups():
                options = {name: load(group, name) for name in self.defaults}
                for parameter in group["params"]:
                    if (grad := parameter.grad) is None:
                        continue
                    if (cells := load(states, parameter)) is None:
                        store(states, parameter, cells := {})
                    old = {name: load(cells, name) for name in self._state_names}
                    state = {k: _like(v, parameter) for k, v in old.items() if v is not None}
                    self._prepare(parameter, state, options)
                    undo.protect([parameter, *_tensors_of(state)])
                    self._update(parameter, grad, state, options)
                    written += [parameter, *_tensors_of(state)]
                    rebound += [(cells, k, v) for k, v in state.items() if v is not old[k]]
            undo.let_go()
            finish_step(*written)
        for cells, name, value in rebound:
            store(cells, name, value)
        return loss

    # Saving and loading

    def state_dict(self) -> dict[str, Any]:
        """The options and the state, with parameters as numbers. Its tensors see later updates."""
        numbers = {parameter: k for k, parameter in enumerate(self._parameters())}
        return {
            "state": {k: dict(state) for p, k in numbers.items() if (state := self.state.get(p))},
            "param_groups": [
                group | {"params": [numbers[parameter] for parameter in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go back to what `state_dict` returned. If anything does not fit, nothing changes."""
        op = "load_state_dict"
        if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= set(state_dict):
            raise error(ValueError, op, "expected a dictionary with 'state' and 'param_groups'")
        saved_groups = state_dict["param_groups"]
        got, want = ([len(g["params"]) for g in x] for x in (saved_groups, self.param_groups))
        if got != want:
            raise error(ValueError, op, f"got groups of {got} parameters instead of {want}")
        unused, contents = set(state_dict["state"]), []
        for group, saved in zip(self.param_groups, saved_groups):
            options = self.defaults | copy.deepcopy(dict(saved)) | {"params": group["params"]}
            self._check(options)
            contents.append((group, options))
            for number, parameter in zip(saved["params"], group["params"]):
                state = self._restored(number, state_dict["state"].get(number, {}), parameter)
                self._prepare(parameter, state, options)
                contents.append((self.state.setdefault(parameter, {}), state))
                unused.discard(number)
        if unused:
            raise error(ValueError, op, f"got state for unknown parameters {list(unused)}")
        for cells, values in contents:
            cells.clear()
            cells.update(values)

    def _restored(self, number: int, saved: Mapping[str, Any], parameter: Tensor) -> State:
        state = {}
        for name, value in saved.items():
            if name not in self._state_names:  # it belongs to a subclass's own `step`
                is_array = isinstance(value, Tensor | np.ndarray)
                state[name] = fs.tensor(value) if is_array else copy.deepcopy(value)
            elif name == "step":
                state[name] = int(value)
            elif value is not None:
                state[name] = moment = fs.tensor(value, parameter.dtype)
                if moment.shape != parameter.shape:
                    message = f"{name!r} of parameter {number} has shape {moment.shape}"
                    raise error(ValueError, "load_state_dict", f"{message}, not {parameter.shape}")
        return state

    # Messages

    def _error(self, kind: type[Exception], message: str) -> Exception:
        return error(kind, type(self).__name__, message)

    def _check_not_negative(self, options: Options, *names: str) -> None:
        for name in names:
            if not options[name] >= 0:
                raise self._error(ValueError, f"{name} must be 0 or more, got {options[name]}")

    def _check_decay(self, options: Options, name: str) -> None:
        if not 0 <= options[name] <= 1:
            raise self._error(ValueError, f"{name} must be from 0 to 1, got {options[name]}")

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for k, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {k}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])


def blend(mean: Tensor, value: Tensor, decay: float) -> Tensor:
    """Move a running mean towards `value`, in place."""
    return fs.add(decay * mean, (1 - decay) * value, out=mean)


def _tensors_of(state: State) -> list[Tensor]:
    return [value for value in state.values() if isinstance(value, Tensor)]


def _like(value: Any, parameter: Tensor) -> Any:
    """State follows its parameter's dtype and device, which `Module.to` may have changed."""
    differs = isinstance(value, Tensor) and (value.dtype, value.device) != (
        parameter.dtype,
        parameter.device,
    )
    return value.to(parameter) if differs else value


class _AllOrNothing:
    """Protected tensors get their values back if the block fails.

    A bad index in the forward pass may show only now, and would spoil all that depends on it.
    """

    def __init__(self) -> None:
        self._before: list[tuple[Tensor, Any]] = []
        self._held: list[Any] = []

    def protect(self, tensors: list[Tensor]) -> None:
        for x in map(base_of, tensors):
            self._held.append(node := read(x))
            self._before.append((x, weakref.ref(node)))

    def let_go(self) -> None:
        """So that new values can take the old ones' memory. Until they do, they hold them."""
        self._held.clear()

    def __enter__(self) -> _AllOrNothing:
        return self

    def __exit__(self, failure: Any, *details: Any) -> None:
        if failure is None:
            return
        if self._held or any(read(x).buffer is None for x, _ in self._before):  # or it is done
            for tensor, reference in reversed(self._before):
                if (node := reference()) is not None:
                    repoint(tensor, node)
