"""Checks a saved state against a module's tensors, so that all of it is loaded or none."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import fusile as fs
from fusile import Tensor
from fusile._base.dtypes import INEXACT
from fusile._base.errors import error
from fusile.nn._parameter import Parameter, Uninitialized


class IncompatibleKeys(NamedTuple):
    """The names that only the module has, and those that only the saved state has."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def checked(
    targets: dict[str, Tensor], state: Any, strict: bool, optional: Collection[str], assign: bool
) -> tuple[IncompatibleKeys, dict[str, Tensor]]:
    """The keys that differ, and the value for each target that has one."""
    op = "load_state_dict"
    if not isinstance(state, Mapping):
        raise error(TypeError, op, f"expected a dictionary, got {type(state).__name__}")
    keys = IncompatibleKeys(
        [name for name in targets if name not in state and name not in optional],
        [name for name in state if name not in targets],
    )
    problems = [
        f"{kind} keys: {', '.join(map(repr, names))}"
        for kind, names in zip(("missing", "unexpected"), keys)
        if strict and names
    ]
    values = {}
    for name, target in targets.items():
        if name in state:
            try:
                values[name] = _value(state[name], target, assign)
            except ValueError as problem:
                problems.append(f"{name!r} {problem}")
    if problems:
        raise error(RuntimeError, op, f"the module is unchanged: {'; '.join(problems)}")
    fs.eval(values)  # a pending value may still fail
    return keys, values


def _value(saved: Any, target: Tensor, assign: bool) -> Tensor:
    """Its ValueError ends a sentence about `saved`."""
    try:
        value = fs.asarray(saved) if assign else fs.tensor(saved, target.dtype)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"is a {type(saved).__name__} that cannot become {target.dtype}") from None
    shape = value.shape
    if not isinstance(target, Uninitialized) and shape != target.shape:
        raise ValueError(f"has shape {shape} instead of {target.shape}")
    if target.requires_grad and value.dtype not in INEXACT:
        raise ValueError(f"holds {value.dtype}, which has no gradient")
    return value


def copy_into(target: Tensor, value: Tensor) -> None:
    if isinstance(target, Uninitialized):
        target.materialize(value.shape)
    with fs.no_grad():
        target.copy_(value)


def replacement(target: Tensor, value: Tensor) -> Tensor:
    """What takes the target's place: `value` itself, unless it has to become a parameter."""
    if not isinstance(target, Parameter):
        return value.detach() if value.requires_grad else value
    parameter = value if isinstance(value, Parameter) else Parameter(value, requires_grad=False)
    return parameter.requires_grad_(target.requires_grad)
