"""What the launcher left in the environment, and ending the whole job when a rank fails."""

import os
import signal
import sys
import time
from contextlib import suppress
from typing import Any, NamedTuple

# The variables for the rank and for the number of ranks. Slurm's come last, since an `mpiexec`
# inside an allocation inherits them, and `SLURM_NTASKS` is also set for a lone batch script.
_LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_INHERITED = "FUSILE_PARENT_RANK"
_FORWARDING_SECONDS = 0.2  # a launcher drops the output that it has not passed on yet


class Place(NamedTuple):
    rank: int
    size: int
    local_rank: int = 0


def announced() -> Place | None:
    """None without a launcher. The size is 0 if the launcher does not give it."""
    for names in _LAUNCHERS:
        words = [os.environ.get(name, "") for name in names]
        if all(map(str.isdecimal, words)):
            return Place(*map(int, words))
    word = os.environ.get("PMIX_RANK", "")
    return Place(int(word), 0) if word.isdecimal() else None


def bequeath(place: Place) -> None:
    """A rank's own workers have its environment, and must not try to join in its name."""
    os.environ[_INHERITED] = " ".join(map(str, place))


def inherited() -> Place | None:
    text = os.environ.get(_INHERITED)
    return Place(*map(int, text.split())) if text else None


def end_job_on_exception(rank: int) -> None:
    """Otherwise the other ranks would wait for this one for ever."""
    earlier, process = sys.excepthook, os.getpid()

    def hook(kind: type[BaseException], failure: BaseException, frames: Any) -> None:
        import traceback

        if os.getpid() != process or hasattr(sys, "ps1"):  # a worker, or a prompt
            return earlier(kind, failure, frames)
        with suppress(Exception):
            if earlier is sys.__excepthook__:  # in one write, so that two ranks' do not mix
                lines = "".join(traceback.format_exception(failure)).splitlines()
                sys.stderr.write("".join(f"[rank {rank}] {line}\n" for line in lines))
            else:
                earlier(kind, failure, frames)
        _abort()

    sys.excepthook = hook


def _abort() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    time.sleep(_FORWARDING_SECONDS)
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
        mpi.COMM_WORLD.Abort(1)
    # Before MPI has started, a launcher minds only a death by signal.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


if (_place := announced()) and _place.size != 1 and not inherited():
    end_job_on_exception(_place.rank)
