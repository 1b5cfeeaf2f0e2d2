"""A store of arrays that sums what the contexts of one process push."""

from collections.abc import Iterator
from typing import Any

from fusile.compat._common import missing
from fusile.compat._common.arguments import listed
from fusile.compat.mxnet.base import MXNetError
from fusile.compat.mxnet.optimizer._updater import Updater, summed


def check_local(store: Any) -> None:
    """Trainer and Module sum gradients themselves, which is all that a local store would do."""
    if isinstance(store, str) and not store.lower().startswith(("local", "device", "nccl")):
        missing.feature(f"mxnet.kvstore of type {store!r}")


def _by_key(key: Any, value: Any) -> Iterator[tuple[Any, list[Any]]]:
    rows = zip(key, value, strict=True) if isinstance(key, list | tuple) else [(key, value)]
    return ((k, listed(x)) for k, x in rows)


class KVStore:
    rank, num_workers = 0, 1

    def __init__(self, name: str = "local") -> None:
        check_local(name)
        self.type = name
        self._values: dict[Any, Any] = {}
        self._updater: Any = None

    def _stored(self, key: Any) -> Any:
        if key not in self._values:
            raise MXNetError(f"the store has no key {key!r}; call init first")
        return self._values[key]

    def init(self, key: Any, value: Any) -> None:
        self._values.update((k, arrays[0].copy()) for k, arrays in _by_key(key, value))

    def push(self, key: Any, value: Any, priority: int = 0) -> None:
        for k, arrays in _by_key(key, value):
            stored = self._stored(k)
            if self._updater is None:
                summed(arrays).copyto(stored)
            else:
                self._updater(k, summed(arrays).as_in_context(stored.context), stored)

    def pull(
        self, key: Any, out: Any = None, priority: int = 0, ignore_sparse: bool = True
    ) -> None:
        for k, arrays in _by_key(key, out):
            for array in arrays:
                self._stored(k).copyto(array)

    def pushpull(self, key: Any, value: Any, out: Any = None, priority: int = 0) -> None:
        self.push(key, value)
        self.pull(key, value if out is None else out)

    def broadcast(self, key: Any, value: Any, out: Any, priority: int = 0) -> None:
        self.init(key, value)
        self.pull(key, out)

    def set_optimizer(self, optimizer: Any) -> None:
        self._updater = Updater(optimizer)

    def _set_updater(self, updater: Any) -> None:
        self._updater = updater

    def save_optimizer_states(self, fname: str, dump_optimizer: bool = False) -> None:
        self._updater.save(fname, dump_optimizer)

    def load_optimizer_states(self, fname: str) -> None:
        self._updater.load(fname)


def create(name: str = "local") -> KVStore:
    return KVStore(name)
