"""Checkpoints that hold what one process would have saved. Only rank 0 touches the file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import fusile as fs
from fusile import Tensor, nn, optim
from fusile._base.errors import error
from fusile._io.paths import Path
from fusile.distributed._job import rank, shares, size
from fusile.distributed._objects import on_first_rank, pickling
from fusile.distributed._parallel import Shard


def save(state: Mapping[str, Any], path: Path) -> None:
    """Write a dictionary of modules, optimizers, schedulers, loaders and plain values.

    Every rank calls it. The values are rank 0's, and sharded parameters and their optimizer's
    state are joined. When it returns, on any rank, the file is complete.
    """
    _check("save", state)
    saved = {name: x.state_dict() if _has_state(x) else x for name, x in state.items()}
    for name, x in state.items():
        for cells, key in _sharded(x, saved[name]):
            parts = pickling("save").gather(cells[key]) if size() > 1 else [cells[key]]
            cells[key] = parts and fs.concat([part.cpu() for part in parts])
    on_first_rank("save", lambda: fs.save(saved, path))


def load(state: Mapping[str, Any], path: Path) -> dict[str, Any]:
    """Restore the objects in `state` from a file that any number of ranks saved.

    Every rank calls it, and gets the file's other entries.
    """
    _check("load", state)
    owners = {name: x for name, x in state.items() if _has_state(x)}
    saved = on_first_rank("load", lambda: _read(owners, path))
    if size() > 1:
        saved = _spread(owners, saved)
    for name, x in owners.items():
        x.load_state_dict(saved.pop(name))
    return saved


def _check(op: str, state: Any) -> None:
    if not isinstance(state, Mapping):
        raise error(TypeError, op, f"expected a dictionary, got {type(state).__name__}")


def _has_state(x: Any) -> bool:
    return hasattr(x, "state_dict") and hasattr(x, "load_state_dict")


def _read(owners: dict[str, Any], path: Path) -> dict[str, Any]:
    saved = fs.load(path)
    if lacking := [name for name in owners if not isinstance(saved, dict) or name not in saved]:
        raise error(ValueError, "load", f"{str(path)!r} has no {', '.join(map(repr, lacking))}")
    return saved


def _sharded(owner: Any, saved: Any) -> list[tuple[dict[str, Any], str]]:
    """Where its state has tensors whose rows are divided among the ranks."""
    places = []
    if isinstance(owner, nn.Module):
        named = owner.named_parameters(remove_duplicate=False)
        places = [(saved, name) for name, x in named if isinstance(x, Shard) and name in saved]
    elif isinstance(owner, optim.Optimizer):
        parameters = [x for group in owner.param_groups for x in group["params"]]
        for k, cells in saved["state"].items():
            if k < len(parameters) and isinstance(parameters[k], Shard):
                places += [(cells, key) for key in cells]
    return [(cells, key) for cells, key in places if isinstance(x := cells[key], Tensor) and x.ndim]


def _spread(owners: dict[str, Any], saved: Any) -> dict[str, Any]:
    """From rank 0 to all, so that no other rank ever holds a whole sharded tensor."""

    def places() -> list[tuple[dict[str, Any], str]]:
        return [place for name, x in owners.items() for place in _sharded(x, saved[name])]

    wholes = []
    for cells, key in places() if rank() == 0 else ():
        wholes.append(cells[key])
        cells[key] = cells[key][:0]
    saved = pickling("load").bcast(saved)
    for cells, key in places():
        whole = wholes.pop(0) if wholes else None
        parts = None if whole is None else [whole[r.start : r.stop] for r in shares(len(whole))]
        cells[key] = pickling("load").scatter(parts)
    return saved
