"""Undoes what a new worker process would otherwise share with the main one."""

import os
import signal
import stat
import sys
from contextlib import suppress
from typing import Any

from fusile._base import settings
from fusile._graph.node import Mode, mode

WORKER_NAME = "fusile loader"
_GROUP_SIGNALS = "SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"


def is_worker() -> bool:
    module = sys.modules.get("multiprocessing")
    return module is not None and module.current_process().name.startswith(WORKER_NAME)


def isolate(offsets: dict[int, int]) -> None:
    """Called first in a worker, with what `file_offsets` gave just before the fork."""
    import multiprocessing

    multiprocessing.current_process().daemon = False  # the dataset may start processes too
    # A terminal or a scheduler signals every process, and it is for the main one to respond.
    signal.set_wakeup_fd(-1)
    for name in _GROUP_SIGNALS:
        if (number := getattr(signal, name, None)) and callable(signal.getsignal(number)):
            signal.signal(number, lambda *_: None)
    Mode.__init__(mode)  # the thread that forked may have been tracing
    settings.threads = 1
    if torch := pytorch():
        torch.set_num_threads(1)  # its OpenMP would wait for threads that the fork left behind
    for descriptor, offset in offsets.items():
        with suppress(OSError):
            _reopen(descriptor, offset)


def pytorch() -> Any:
    """PyTorch, if the program has imported it and not the dialect of that name."""
    torch = sys.modules.get("torch")
    return torch if torch and "default_generator" in vars(torch) else None


def file_offsets() -> dict[int, int]:
    """The position in each file that is open for reading. A fork's seeks would move it too."""
    if sys.platform != "linux":
        return {}
    import fcntl

    outputs, offsets = [], {}
    for descriptor in sorted(map(int, os.listdir("/proc/self/fd"))):
        with suppress(OSError):
            status, flags = os.fstat(descriptor), fcntl.fcntl(descriptor, fcntl.F_GETFL)
            if descriptor in (1, 2):
                outputs.append(status)
            # Processes that write to a log need the one position, or they overwrite each other.
            is_log = flags & os.O_WRONLY or any(os.path.samestat(status, x) for x in outputs)
            if descriptor > 2 and stat.S_ISREG(status.st_mode) and status.st_size and not is_log:
                offsets[descriptor] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return offsets


def _reopen(descriptor: int, offset: int) -> None:
    import fcntl

    flags = fcntl.fcntl(descriptor, fcntl.F_GETFL) & (os.O_RDWR | os.O_APPEND | os.O_DIRECT)
    own = os.open(f"/proc/self/fd/{descriptor}", flags)
    os.lseek(own, offset, os.SEEK_SET)
    os.dup2(own, descriptor, os.get_inheritable(descriptor))
    os.close(own)
