"""Contexts say where functions run. Everything is computed in float32, whatever they say."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from fusile.compat._common import devices


@dataclass
class Context:
    backend: Sequence[str] = field(default_factory=lambda: ["cpu:float"])
    array_class: str = ""
    device_id: str = "0"


_current, _device = Context(), "cpu"


def get_current_context() -> Context:
    return _current


def set_default_context(ctx: Context) -> None:
    global _current, _device
    if not isinstance(ctx, Context):
        raise TypeError(f"expected a Context, got {type(ctx).__name__}")
    is_gpu = any(name.startswith("cud") for name in ctx.backend)
    _current, _device = ctx, devices.for_gpu(int(ctx.device_id or 0)) if is_gpu else "cpu"


@contextmanager
def context_scope(ctx: Context) -> Iterator[None]:
    before = _current
    set_default_context(ctx)
    try:
        yield
    finally:
        set_default_context(before)


def device() -> str:
    """The engine's name for the current context."""
    return _device
