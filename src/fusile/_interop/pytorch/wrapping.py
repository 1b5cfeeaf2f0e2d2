"""`to_torch`: a function of fusile tensors as one of PyTorch's."""

import functools
from collections.abc import Callable
from typing import Any

from fusile._base.errors import error
from fusile._base.hosts import require_host

OP = "to_torch"


def to_torch(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function of fusile tensors take and give PyTorch's, with gradients of any order.

    The tensors are not copied. They may be nested in tuples, lists, dictionaries and dataclasses,
    and other arguments are passed on as they are. The function runs under `jit`.
    """
    if not callable(function):
        raise error(TypeError, OP, f"expected a function, got {type(function).__name__}")
    require_host(OP, "torch")
    from fusile._interop.pytorch.bridge import bridged

    wrapper = bridged(function)
    return functools.update_wrapper(wrapper, function, ("__name__", "__doc__"), ())
