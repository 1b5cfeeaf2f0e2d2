"""The registry of parameters: a tree of dictionaries, of which one is the current scope."""

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np

from fusile.compat._common import files, missing
from fusile.compat.nnabla import _formats
from fusile.compat.nnabla._graph.array import as_shape
from fusile.compat.nnabla._graph.building import mode
from fusile.compat.nnabla._graph.plan import behind
from fusile.compat.nnabla._graph.variable import Variable
from fusile.compat.nnabla.logger import logger

Scope = dict[str, Any]

root_scope: Scope = OrderedDict()
current_scope = root_scope


def get_current_parameter_scope() -> Scope:
    return current_scope


def _inner(scope: Scope, path: str) -> Scope:
    for name in filter(None, path.split("/")):
        scope = scope.setdefault(name, OrderedDict())
        if not isinstance(scope, dict):
            raise ValueError(f"{name!r} in the scope {path!r} is a parameter")
    return scope


def _place(key: str) -> tuple[Scope, str]:
    path, _, name = key.rpartition("/")
    return _inner(current_scope, path), name


@contextmanager
def parameter_scope(name: str, scope: Scope | None = None) -> Iterator[Scope]:
    """Names are relative to `name`, which is inside `scope` or else the current one."""
    global current_scope
    if not isinstance(scope, dict | None):
        raise ValueError(f"a scope must be a dictionary, got {type(scope).__name__}")
    before, current_scope = current_scope, _inner(current_scope if scope is None else scope, name)
    try:
        yield current_scope
    finally:
        current_scope = before


def get_parameter(key: str) -> Variable | None:
    scope, name = _place(key)
    if isinstance(scope.get(name), dict):
        raise ValueError(f"{key!r} is a scope, not a parameter")
    return scope.get(name)


def pop_parameter(key: str) -> Variable | None:
    scope, name = _place(key)
    return scope.pop(name, None)


def set_parameter(key: str, param: Variable) -> None:
    scope, name = _place(key)
    scope[name] = param


def _created(shape: Any, initializer: Any) -> Variable:
    if shape is None and not isinstance(initializer, np.ndarray):
        raise ValueError("a new parameter needs a shape, or an array to start from")
    if initializer is None:
        return Variable(shape)
    if callable(initializer):
        return Variable.from_numpy_array(initializer(shape=list(shape)))
    if not isinstance(initializer, np.ndarray):
        raise ValueError(f"an initializer is a function or an array, got {initializer!r}")
    if shape not in (None, initializer.shape):
        raise ValueError(f"an array of shape {initializer.shape} cannot start one of {shape}")
    return Variable.from_numpy_array(initializer)


def get_parameter_or_create(
    name: str,
    shape: Any = None,
    initializer: Any = None,
    need_grad: bool = True,
    as_need_grad: bool | None = None,
) -> Variable:
    """It shares the registered one's storage. `as_need_grad` holds for this use alone."""
    shape, found = None if shape is None else as_shape(shape), get_parameter(name)
    if found is None:
        found = _created(shape, initializer).apply(info=SimpleNamespace(initializer=initializer))
        set_parameter(name, found)
    elif shape not in (None, found.shape):
        raise ValueError(
            f"the parameter {name!r} has the shape {found.shape}, not {shape}; give the layer "
            "another name, or call nn.clear_parameters()"
        )
    found.need_grad = need_grad
    wanted = need_grad if as_need_grad is None else as_need_grad
    use = found.get_unlinked_variable(wanted and mode.takes_gradients)
    use.name = name.rpartition("/")[2]
    return use


def _entries(scope: Scope, prefix: str) -> Iterator[tuple[str, Variable]]:
    for name, entry in scope.items():
        if isinstance(entry, dict):
            yield from _entries(entry, f"{prefix}{name}/")
        else:
            yield prefix + name, entry


def get_parameters(params: Any = None, path: str = "", grad_only: bool = True) -> Any:
    """Those in the current scope, by their names within it."""
    params = OrderedDict() if params is None else params
    found = _entries(current_scope, path and f"{path}/")
    params.update((name, x) for name, x in found if x.need_grad or not grad_only)
    return params


def clear_parameters() -> None:
    current_scope.clear()


def frozen(root: Variable) -> Variable:
    """Of a copy of its graph, in which the current scope's parameters take no gradient."""
    fixed = {x: x.get_unlinked_variable(False) for x in get_parameters().values()}
    made: dict[Any, list[Variable]] = {}

    def twin(x: Variable) -> Variable:
        if x._parent is None:
            return fixed.get(x, x)
        y = made[x._parent][x._position]
        return y.apply(need_grad=False) if x._need_grad is False else y

    for function in behind([root]):
        made[function] = function.twin(list(map(twin, function.inputs))).connect()
    return twin(root)


def stored(params: Any = None) -> _formats.Parameters:
    params = get_parameters(grad_only=False) if params is None else params
    return {name: (x.data.get_data("r"), x.need_grad) for name, x in params.items()}


def save_parameters(path: Any, params: Any = None, extension: str | None = None) -> None:
    """As `.h5` or `.protobuf`. An open file needs the `extension`."""
    _formats.write_parameters(path, stored(params), extension)
    logger.info("Saved the parameters in %s", files.name_of(path))


def restore(found: _formats.Parameters, source: str) -> None:
    """Nothing changes unless all of them fit."""
    existing = get_parameters(grad_only=False)
    names = {*existing, *found}
    scopes = {name[:k] for name in names for k, letter in enumerate(name) if letter == "/"}
    for name, (array, _) in found.items():
        if name in scopes or "" in name.split("/") or name.count("/") > 100:
            raise ValueError(f"cannot load {source!r}: {name!r} cannot name a parameter")
        if name in existing and existing[name].shape != array.shape:
            raise ValueError(
                f"cannot load {source!r}: {name!r} has the shape {array.shape} in the file, "
                f"and {existing[name].shape} in the model"
            )
    if taken := scopes & existing.keys():
        raise ValueError(f"cannot load {source!r}: it uses the parameter {min(taken)!r} as a scope")
    for name, (array, need_grad) in found.items():
        if name not in existing:
            set_parameter(name, Variable(array.shape))
        get_parameter_or_create(name, array.shape, need_grad=need_grad).d = array


def load_parameters(
    path: Any, proto: Any = None, needs_proto: bool = False, extension: str = ".nntxt"
) -> None:
    """From `.h5`, `.protobuf` or `.nnp`, into the current scope. Built graphs see the values."""
    missing.options("nnabla.load_parameters", proto=(proto, None), needs_proto=(needs_proto, False))
    restore(_formats.read_parameters(path), files.name_of(path))
