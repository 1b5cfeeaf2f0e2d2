"""PyTorch and JAX, the hosts that fusile's bridges run inside. Neither is imported unasked."""

import functools
import importlib
from typing import Any

from fusile._base.errors import error

_TITLES = {"torch": "PyTorch", "jax": "JAX"}
# Their base classes by module and name, with the host and what an instance is. The dialect that
# is named `torch` has none of these.
_CLASSES = {
    ("torch._C", "TensorBase"): ("torch", "tensor"),
    ("torch.nn.parameter", "Parameter"): ("torch", "parameter"),
    ("torch.nn.modules.module", "Module"): ("torch", "layer"),
    ("jax", "Array"): ("jax", "array"),
    ("jax._src.core", "Tracer"): ("jax", "array"),
}
_BRIDGES = {
    "torch": 'To run PyTorch code on fusile, use torch.compile(f, backend="fusile"); to call a '
    "function of fusile tensors from PyTorch, use fs.to_torch(f), or from JAX fs.to_jax(f)",
    "jax": "To call a function of fusile tensors from JAX, use fs.to_jax(f); from PyTorch, use "
    'fs.to_torch(f) or torch.compile(f, backend="fusile")',
}
_CONVERSIONS = {
    "torch": "To pass values with no gradient, use fs.asarray(x.detach()) or torch.from_dlpack(t)",
    "jax": "To pass values with no gradient, use fs.asarray(x) or jax.numpy.from_dlpack(t)",
}
_WEIGHTS = "To copy weights, give load_state_dict a state_dict(), or use nn.Parameter(x.detach())"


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


@functools.lru_cache(1024)
def _origin(kind: type) -> tuple[str, str] | None:
    names = ((str(base.__module__), base.__name__.split(".")[-1]) for base in kind.__mro__)
    return next((_CLASSES[name] for name in names if name in _CLASSES), None)


def role_in_host(kind: type) -> str | None:
    """Whether a class is a host's "tensor", "parameter", "layer" or "array", or else None."""
    origin = _origin(kind)
    return origin and origin[1]


def refuse_hosts(op: str, x: Any) -> None:
    """Raise a TypeError that names the bridges if `x` is a host's tensor or layer."""
    # An array that `jit` watches has its own type, and the real one as its `__class__`.
    if (origin := _origin(x.__class__)) is not None:
        host, role = origin
        message = f"got a {_TITLES[host]} {role}, which does not mix with fusile's"
        raise mixing_error(op, message, host, is_weights=role in ("parameter", "layer"))


def mixing_error(op: str, trouble: str, host: str, is_weights: bool = False) -> TypeError:
    """The error for two libraries in one op, with the ways out."""
    conversion = _WEIGHTS if is_weights else _CONVERSIONS[host]
    return error(TypeError, op, f"{trouble}. {_BRIDGES[host]}. {conversion}")
