"""Loads a saved state into a module and its descendants: all of it, or none."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import fusile as fs
from fusile import Tensor
from fusile._base.dtypes import INEXACT
from fusile._base.errors import error
from fusile._tensor.functions.escapes import check_copy
from fusile.nn._hooks import AFTER_LOAD
from fusile.nn._parameter import Parameter, Uninitialized

if TYPE_CHECKING:
    from fusile.nn._module import Module


class IncompatibleKeys(NamedTuple):
    """The names that only the module has, and those that only the saved state has."""

    missing_keys: list[str]
    unexpected_keys: list[str]


def load_state(root: Module, saved: Any, strict: bool, assign: bool) -> IncompatibleKeys:
    """Have each module take its part of `saved`, parents first."""
    op = "load_state_dict"
    if not isinstance(saved, Mapping):
        raise error(TypeError, op, f"expected a dictionary, got {type(saved).__name__}")
    for value in saved.values():
        if isinstance(value, Tensor):
            check_copy(op, value)
    metadata = getattr(saved, "_metadata", {})
    keys = IncompatibleKeys([], [])
    problems: list[str] = []

    def visit(module: Module, state: dict[str, Any], prefix: str) -> None:
        local = {**metadata.get(prefix[:-1], {}), "assign_to_params_buffers": assign}
        module._load_from_state_dict(state, prefix, local, True, *keys, problems)
        for name, child in module._modules.items():
            if child is not None:
                start = f"{prefix}{name}."
                visit(child, {k: x for k, x in state.items() if str(k).startswith(start)}, start)
        module._run_state_hooks(AFTER_LOAD, keys)

    members = [(owner, *member) for owner in root.modules() for member in owner._saved_members()]
    with _undone_on_failure(root):
        # Copies, since a saved tensor may be a view of one that is loaded before it.
        visit(root, {k: x if assign else _copied(x) for k, x in saved.items()}, "")
        if assign:
            _tie_again(members)
        mismatches = [
            f"{kind} keys: {', '.join(map(repr, names))}"
            for kind, names in zip(("missing", "unexpected"), keys)
            if strict and names
        ]
        if reasons := "; ".join(mismatches + problems):
            raise error(RuntimeError, op, f"the module is unchanged: {reasons}")
        fs.eval([*root.parameters(), *root.buffers()])  # a pending value may still fail
    return keys


def _copied(value: Any) -> Any:
    if isinstance(value, Uninitialized):
        return fs.empty(0, dtype=value.dtype, device=value.device)
    return value.detach().clone() if isinstance(value, Tensor) else value


def _tie_again(members: list[tuple[Module, str, Tensor]]) -> None:
    """Names that shared a tensor before it was replaced share its replacement."""
    new = {id(old): x for owner, name, old in members if (x := getattr(owner, name)) is not old}
    for owner, name, old in members:
        owner._store_attribute(name, new.get(id(old), old))


@contextmanager
def _undone_on_failure(root: Module) -> Iterator[None]:
    """If the block fails, put back all attributes, tensors and extra state.

    Checking first would not do, as a module's own loading code may depend on what came before it.
    """
    with ExitStack() as undo:
        for tensor in [*root.parameters(), *root.buffers()]:
            undo.callback(_restore_tensor, tensor, type(tensor), _copied(tensor))
        for module in root.modules():
            undo.callback(vars(module).update, dict(vars(module)))
            undo.callback(vars(module).clear)
            if module._overrides_method("set_extra_state"):
                with suppress(Exception):  # a new module may have none to give yet
                    undo.callback(module.set_extra_state, copy.deepcopy(module.get_extra_state()))
        yield
        undo.pop_all()


def _restore_tensor(tensor: Tensor, kind: type[Tensor], value: Tensor) -> None:
    tensor.__class__ = kind
    if isinstance(tensor, Uninitialized) or tensor.shape != value.shape:
        tensor.data = value
    else:
        copy_into(tensor, value)


def fitted(saved: Any, target: Tensor, assign: bool) -> Tensor:
    """`saved` as a tensor that suits `target`. Its ValueError ends a sentence about `saved`."""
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
