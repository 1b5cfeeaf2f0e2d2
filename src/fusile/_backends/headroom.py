"""How much more memory this process can fill. Linux grants more, and kills the process later."""

import re
from contextlib import suppress
from pathlib import Path

_GROUPS = Path("/sys/fs/cgroup")
# For each version of control groups: the folder, the limit, the use, and the cache in that use.
_CONTROLS = [
    ("", "memory.max", "memory.current", ("active_file", "inactive_file")),
    (
        "memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
]


def _total(path: Path, *names: str) -> int:
    numbers = dict(re.findall(r"^(\w+):?\s+(\d+)", path.read_text(), re.MULTILINE))
    return sum(int(numbers[name]) for name in names)


def _room_in_groups() -> list[int]:
    """A limit may be set on the process's own group, or on any above it."""
    rooms, lines = [], Path("/proc/self/cgroup").read_text().splitlines()
    own = dict(line.split(":", 2)[1:] for line in lines)
    for controller, limit, usage, cache in _CONTROLS:
        group = Path(own.get(controller, "/").lstrip("/"))
        for folder in (_GROUPS / controller / x for x in (group, *group.parents)):
            with suppress(OSError, ValueError, KeyError):
                free = int((folder / limit).read_text()) - int((folder / usage).read_text())
                rooms.append(free + _total(folder / "memory.stat", *cache))
    return rooms


def can_fill(size: int, held: int) -> bool:
    """`held` bytes have been granted already, and may not have been touched yet."""
    try:
        machine = Path("/proc/meminfo")
        room = min([1024 * _total(machine, "MemAvailable"), *_room_in_groups()])
        room += 1024 * _total(machine, "SwapFree")
        touched = 1024 * _total(Path("/proc/self/status"), "RssAnon", "VmSwap")
    except (OSError, ValueError, KeyError):  # other systems refuse what they cannot give
        return True
    return size + max(held - touched, 0) <= room
