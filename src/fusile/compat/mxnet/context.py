"""Contexts. They are labels, apart from a GPU that is really there."""

from typing import Any, ClassVar

from fusile.compat._common import devices
from fusile.compat.mxnet._scopes import Current, Scope

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "num_gpus"]


class Context(Scope):
    devtype2str: ClassVar = {1: "cpu", 2: "gpu", 3: "cpu_pinned", 5: "cpu_shared"}
    devstr2type: ClassVar = {name: number for number, name in devtype2str.items()}
    current = default_ctx = Current("cpu")

    def __init__(self, device_type: Any, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_type, device_id = device_type.device_type, device_type.device_id
        self.device_typeid: int = self.devstr2type[device_type]
        self.device_id = int(device_id)

    @property
    def device_type(self) -> str:
        return self.devtype2str[self.device_typeid]

    @property
    def device(self) -> str:
        """Where the engine keeps this context's arrays."""
        return devices.for_gpu(self.device_id) if self.device_typeid == 2 else "cpu"

    def empty_cache(self) -> None:
        """The engine looks after its own pool of memory."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and (
            self.device_typeid == other.device_typeid and self.device_id == other.device_id
        )

    def __hash__(self) -> int:
        return hash((self.device_typeid, self.device_id))

    def __reduce__(self) -> Any:
        return Context, (self.device_type, self.device_id)

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    return Context("gpu", device_id)


def num_gpus() -> int:
    return len(devices.gpus())


def current_context() -> Context:
    return Context.current
