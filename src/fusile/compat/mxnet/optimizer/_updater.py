"""Keeps an optimizer's state, and saves it."""

import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fusile.compat._common import files, updates
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet.base import MXNetError
from fusile.compat.mxnet.context import cpu
from fusile.compat.mxnet.optimizer._base import Optimizer

_MARK = b"fusile: MXNet optimizer state\n"


class Updater:
    def __init__(self, optimizer: Optimizer) -> None:
        self.optimizer = optimizer
        self.states: dict[Any, Any] = {}
        self._homeless: set[Any] = set()  # loaded, and not yet on the parameter's context

    def __call__(self, index: Any, grad: Any, weight: Any, statistics: Sequence[Any] = ()) -> None:
        """Update one parameter, or lists of them, and compute the result.

        `statistics` are what the forward pass may have changed. They share the gradients' work.
        """
        given = zip(index, grad, weight) if isinstance(index, list) else [(index, grad, weight)]
        rows = [(key, w, g, self._state_of(key, w)) for key, g, w in given]
        updates.finish(*[row[2]._tensor for row in rows], *[x._tensor for x in statistics])
        self.optimizer._update_all(rows)
        updates.finish(*[x._tensor for _, w, _, state in rows for x in (w, *_arrays(state))])

    def _state_of(self, key: Any, weight: Any) -> Any:
        if key not in self.states:
            self.states[key] = self.optimizer.create_state_multi_precision(key, weight)
        elif key in self._homeless:
            self._homeless.remove(key)
            self.states[key] = self.sync_state_context(self.states[key], weight.context)
        return self.states[key]

    def step(self, copies: dict[Any, Any], statistics: Sequence[Any]) -> None:
        """Each parameter has gradients and values on some contexts. Their sum updates them all."""
        totals = [summed(grads) for grads, _ in copies.values()]
        self(list(copies), totals, [values[0] for _, values in copies.values()], statistics)
        for _, (first, *others) in copies.values():
            for other in others:
                first.copyto(other)

    def sync_state_context(self, state: Any, context: Any) -> Any:
        if isinstance(state, list | tuple):
            return type(state)(self.sync_state_context(x, context) for x in state)
        return state.as_in_context(context) if isinstance(state, nd.NDArray) else state

    def get_states(self, dump_optimizer: bool = False) -> bytes:
        """A JSON outline and then the arrays, where the original has a pickle."""
        elements = io.BytesIO()

        def outline(state: Any) -> Any:
            if isinstance(state, nd.NDArray):
                elements.write(state.asnumpy().tobytes())
                return {"shape": state.shape, "dtype": np.dtype(state.dtype).name}
            return [outline(x) for x in state] if isinstance(state, list | tuple) else state

        header: dict[str, Any] = {"states": [[key, outline(x)] for key, x in self.states.items()]}
        if dump_optimizer:
            header["counts"] = list(self.optimizer._index_update_count.items())
            header["optimizer"] = _numbers(self.optimizer)
            header["scheduler"] = _numbers(self.optimizer.lr_scheduler)
        text = json.dumps(header).encode()
        return _MARK + len(text).to_bytes(8, "little") + text + elements.getvalue()

    def set_states(self, states: bytes, name: str = "the optimizer's state") -> None:
        reader = files.Reader(states, name, MXNetError)

        def filled(outline: Any) -> Any:
            if isinstance(outline, dict):
                dtype = np.dtype(str(outline["dtype"]))
                return nd.array(reader.array(outline["shape"], dtype), dtype=dtype)
            return tuple(map(filled, outline)) if isinstance(outline, list) else outline

        if not states.startswith(_MARK):
            reader.fail("it was not saved by fusile; MXNet's own are pickles, which can run code")
        reader.take(len(_MARK))
        try:
            header = json.loads(bytes(reader.take(reader.number("Q"))))
            loaded = {key: filled(outline) for key, outline in header["states"]}
            counts, own, its = (
                dict(header.get(x, ())) for x in ("counts", "optimizer", "scheduler")
            )
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as failure:
            reader.fail(f"it is damaged ({failure!r})")
        self.states, self._homeless = loaded, set(loaded)
        self.optimizer._index_update_count.update(counts)
        for target, numbers in (self.optimizer, own), (self.optimizer.lr_scheduler, its):
            for key in numbers.keys() & getattr(target, "__dict__", ()):
                setattr(target, key, numbers[key])

    def save(self, path: Any, dump_optimizer: bool = False) -> None:
        files.write(path, [self.get_states(dump_optimizer)])

    def load(self, path: Any) -> None:
        with open(files.located(path), "rb") as file:
            self.set_states(file.read(), files.name_of(path))


def get_updater(optimizer: Optimizer) -> Updater:
    return Updater(optimizer)


def summed(arrays: Sequence[Any]) -> Any:
    """On the context of the first."""
    first, *others = arrays
    return sum((x.as_in_context(first.context) for x in others), first) if others else first


def averaged(arrays: Sequence[Any]) -> Any:
    """A new array on the host."""
    return (summed(arrays) / len(arrays) if arrays[1:] else arrays[0]).copyto(cpu())


def _arrays(state: Any) -> Iterator[Any]:
    if isinstance(state, nd.NDArray):
        yield state
    elif isinstance(state, list | tuple):
        for part in state:
            yield from _arrays(part)


def _numbers(owner: Any) -> dict[str, Any]:
    return {k: x for k, x in getattr(owner, "__dict__", {}).items() if isinstance(x, int | float)}
