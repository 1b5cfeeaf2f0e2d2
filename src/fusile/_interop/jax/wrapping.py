"""`to_jax`. This module can be imported without JAX."""

import functools
from collections.abc import Callable
from typing import Any

from fusile._base.errors import error
from fusile._base.hosts import require_host


def to_jax(function: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function of tensors into a function of JAX arrays on the CPU.

    It works under `jax.jit`, `jax.grad`, `jax.vmap` and JAX's other transforms. Arrays in the
    arguments arrive as tensors, a key as a `Generator`, and anything else as it is. The function is
    traced, so it cannot read a tensor's value. The tensors that it captures are constants.
    """
    if not callable(function):
        raise error(TypeError, "to_jax", f"expected a function, got {type(function).__name__}")
    require_host("to_jax", "jax")
    from fusile._interop.jax.calling import call

    @functools.wraps(function, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return call(function, args, kwargs)

    return wrapped
