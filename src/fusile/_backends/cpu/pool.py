"""The one thread pool. Workers spin in native code for a moment after a kernel, then sleep."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from fusile._backends.cpu import code, driver
from fusile._base import settings

_WORD, _POINTER = ctypes.c_int64, ctypes.c_void_p


def _never_freed(x: Any) -> Any:
    """Workers may still be spinning while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(x))
    return x


@functools.cache
def _driver() -> tuple[Any, Any, int, int]:
    loaded = _never_freed(code.load([code.DRIVER])[code.DRIVER][1])
    run = ctypes.CFUNCTYPE(None, _WORD, _WORD, _POINTER, _WORD)(loaded.addresses["run"])
    work = ctypes.CFUNCTYPE(None, _WORD, _WORD)(loaded.addresses["work"])
    return run, work, loaded.addresses["member"], loaded.addresses["loop"]


def loop_function() -> int:
    """The address of the driver's `loop`."""
    return _driver()[3]


def _yield_function() -> int:
    if sys.platform == "win32":
        return ctypes.cast(ctypes.windll.kernel32.SwitchToThread, _POINTER).value or 0
    return ctypes.cast(ctypes.CDLL(None).sched_yield, _POINTER).value or 0


def _state(threads: int) -> Any:
    words = (_WORD * (driver.RANGES + threads * driver.RANGE_STRIDE))()
    words[driver.THREADS], words[driver.YIELD] = threads, _yield_function()
    return words


class _Pool:
    def __init__(self, threads: int) -> None:
        self.address = ctypes.addressof(_never_freed(_state(threads)))
        self.busy = threading.Lock()
        self._asleep: list[threading.Lock] = []
        for number in range(1, threads):
            name = f"fusile worker {number}"
            threading.Thread(target=self._work, args=[number], name=name, daemon=True).start()

    def _work(self, number: int) -> None:
        work, gate = _driver()[1], threading.Lock()
        gate.acquire()
        while True:
            work(self.address, number)
            self._asleep.append(gate)
            if self.busy.locked():  # a run began just as this worker gave up
                self.wake()
            gate.acquire()

    def wake(self) -> None:
        while self._asleep:
            try:
                self._asleep.pop().release()
            except IndexError:
                return


_pool = functools.cache(_Pool)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


class Team(threading.local):
    """Another library's OpenMP threads. Inside `with`, kernels run on those in place of the pool.

    Each set of threads spins for a while after its work, and so would take cores from the other.
    """

    def __init__(self, library: ctypes.CDLL, size: Callable[[], int]) -> None:
        self._size, self._parallel = size, library["GOMP_parallel"]
        self._parallel.argtypes = _WORD, _POINTER, ctypes.c_uint, ctypes.c_uint
        self._state, self._words = _state(settings.MOST_THREADS), (_WORD * (driver.IS_OVER + 1))()
        number = ctypes.cast(library.omp_get_thread_num, _POINTER).value
        self._words[3:] = [ctypes.addressof(self._state), number or 0, 0]

    def __enter__(self) -> None:
        lent.teams.append(self)

    def __exit__(self, *failure: object) -> None:
        lent.teams.pop()

    def run(self, kernels: int, count: int, frame: Any, threads: int) -> None:
        words, size = self._words, self._size()
        words[:3] = [kernels, count, frame if type(frame) is int else ctypes.addressof(frame)]
        words[driver.IS_OVER], self._state[driver.THREADS] = 0, min(threads, size)
        self._parallel(_driver()[2], words, size, 0)


class _Lent(threading.local):
    def __init__(self) -> None:
        self.teams: list[Team] = []


lent = _Lent()


def run(kernels: int, count: int, frame: Any, threads: int) -> None:
    """Run `count` kernels from a table. If another thread has the pool, this one works alone."""
    native = _driver()[0]
    is_alone = threads == 1 or settings.threads == 1  # a plan may be older than that setting
    if not is_alone and lent.teams:
        return lent.teams[-1].run(kernels, count, frame, threads)
    if is_alone or not (pool := _pool(threads)).busy.acquire(blocking=False):
        return native(kernels, count, frame, 0)
    try:
        pool.wake()
        native(kernels, count, frame, pool.address)
    finally:
        pool.busy.release()


def threads_for(tasks: int) -> int:
    return settings.threads if tasks > 1 else 1
