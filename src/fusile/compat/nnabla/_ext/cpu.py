"""The CPU's extension."""

from typing import Any

from fusile.compat.nnabla.context import Context


def context(type_config: str = "float", **kw: Any) -> Context:
    return Context(list(dict.fromkeys([f"cpu:{type_config}", "cpu:float"])), "CpuCachedArray", "")


def get_device_count() -> int:
    return 1


def get_devices() -> list[str]:
    return [""]


def synchronize(*args: Any, **kw: Any) -> None:
    """Reading a value waits for it, and the engine manages its own memory."""


device_synchronize = clear_memory_cache = synchronize
