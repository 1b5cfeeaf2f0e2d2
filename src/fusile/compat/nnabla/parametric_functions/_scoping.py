"""The decorator that gives a layer its scope, and what layers share."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from fusile.compat.nnabla.initializer import UniformInitializer, calc_uniform_lim_glorot
from fusile.compat.nnabla.parameter import get_parameter_or_create, parameter_scope


def parametric_function_api(scope_name: str | None = None, param_desc: Any = None) -> Any:
    """The layer runs in the scope `name/scope_name`, where `name` is one more, last argument."""

    def decorate(layer: Callable[..., Any]) -> Any:
        count = len(inspect.signature(layer).parameters)

        @functools.wraps(layer)
        def scoped(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
            if len(args) == count + 1 and not layer.__code__.co_flags & inspect.CO_VARARGS:
                args, name = args[:-1], args[-1]
            with parameter_scope(f"{name or ''}/{scope_name or layer.__name__}"):
                return layer(*args, **kwargs)

        return scoped

    return decorate


def given(initializer: Any, otherwise: Any) -> Any:
    return otherwise if initializer is None else initializer


def glorot(inputs: int, outputs: int, rng: Any, kernel: Any = ()) -> Any:
    """It finds its limits only if the parameter is new."""

    def draw(shape: Any) -> Any:
        return UniformInitializer(calc_uniform_lim_glorot(inputs, outputs, kernel), rng)(shape)

    return draw


def trained(name: str, shape: Any, initializer: Any, is_fixed: bool, change: Any = None) -> Any:
    x = get_parameter_or_create(name, shape, initializer, True, not is_fixed)
    return x if change is None else change(x)
