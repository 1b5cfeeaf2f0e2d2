"""The list of the calls that `torch.compile(backend="fusile")` has left to PyTorch."""

from typing import NamedTuple

from fusile._base import settings


class Fallback(NamedTuple):
    """A call that runs in PyTorch, between fusile's kernels."""

    op: str
    reason: str
    line: str  # the file and the line number of the call


_met: dict[Fallback, None] = {}


def note(fallback: Fallback) -> None:
    if fallback not in _met:
        settings.log("{} runs in PyTorch: {} (at {})".format(*fallback))
        _met[fallback] = None


def torch_fallbacks(clear: bool = False) -> list[Fallback]:
    """The calls that `torch.compile(backend="fusile")` has left to PyTorch so far, and why.

    Each has an `op`, a `reason` and a `line`. With `clear`, the list then starts afresh.
    """
    found = list(_met)
    if clear:
        _met.clear()
    return found
