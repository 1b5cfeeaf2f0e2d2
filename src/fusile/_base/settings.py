"""The settings, read from the environment at import."""

import math
import os
import sys
from pathlib import Path

MOST_THREADS = 1024


def _usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            words = " ".join(Path("/sys/fs/cgroup", name).read_text() for name in files).split()
            quota, period = map(int, words)
        except (OSError, ValueError):
            continue
        if quota > 0:
            return min(cores, math.ceil(quota / period))
    return cores


def _threads() -> int:
    text = os.environ.get("FUSILE_NUM_THREADS", "").strip()
    if not text:
        return _usable_cores()
    if not text.isdecimal() or not 1 <= int(text) <= MOST_THREADS:
        message = f"FUSILE_NUM_THREADS must be a whole number from 1 to {MOST_THREADS}"
        raise ValueError(f"{message}, got {text!r}")
    return int(text)


def _choice(variable: str, *names: str) -> str:
    """The value of an environment variable that must be one of `names`, by default the first."""
    name = os.environ.get(variable, "").strip() or names[0]
    if name not in names:
        raise ValueError(f"{variable} must be {' or '.join(map(repr, names))}, got {name!r}")
    return name


def _cache_dir() -> Path:
    if chosen := os.environ.get("FUSILE_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME"
    return Path(os.environ.get(variable) or os.path.expanduser("~/.cache"), "fusile")


backend = _choice("FUSILE_BACKEND", "cpu", "reference")
processor = _choice("FUSILE_PROCESSOR", "native", "avx2", "sse2")
threads = _threads()
cache_dir = _cache_dir()
debug = {"": 0, "0": 0, "2": 2}.get(os.environ.get("FUSILE_DEBUG", "").strip(), 1)
verifies = debug > 0  # each stage of compiling


def log(message: str) -> None:
    """Say what the engine is doing, if `FUSILE_DEBUG` asks for it."""
    if debug:
        print(f"fusile: {message}", file=sys.stderr)
