"""PyTorch and JAX, the hosts that fusile's bridges run inside. Neither is imported unasked."""

import importlib
from typing import Any

from fusile._base.errors import error

_TITLES = {"torch": "PyTorch", "jax": "JAX"}


def require_host(op: str, name: str) -> Any:
    """Import and return the real `torch` or `jax`, or raise an ImportError that says why not."""
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as failure:
        if failure.name != name:
            raise
        message = f'it needs {_TITLES[name]}, which is not installed: pip install "fusile[{name}]"'
        raise error(ImportError, op, message) from None
    if module.__name__.startswith("fusile.compat."):
        message = (
            "it needs the real PyTorch, but in this process the name `torch` is fusile's dialect "
            "of PyTorch 0.3. Run the program with `python`, without `fusile run` or "
            '`fusile.compat.install("torch")`'
        )
        raise error(ImportError, op, message)
    return module
