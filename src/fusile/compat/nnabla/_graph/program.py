"""A graph's structure, as a function from sources to values and gradients.

Values have slots. The steps' results count up from 0, and the sources count down from -1.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import fusile as fs
from fusile import Tensor
from fusile.compat._common.gradients import through
from fusile.compat.nnabla._graph.calls import Call

Slots = tuple[int, ...]


class Step(NamedTuple):
    action: Callable[..., Sequence[Tensor]]
    inputs: Slots


def cut(x: Tensor) -> list[Tensor]:
    return [fs.stop_gradient(x)]


def leaf(x: Tensor) -> list[Tensor]:
    return [fs.stop_gradient(x).astype(fs.float32)]


def replaced(value: Tensor, x: Tensor) -> list[Tensor]:
    return [through(value.astype(x.dtype), x)]


class Query(NamedTuple):
    """The values at `wanted`, and the gradients of `roots` for `targets`."""

    wanted: Slots = ()
    roots: Slots = ()
    targets: Slots = ()


class Program:
    def __init__(self, steps: tuple[Step, ...], differentiated: frozenset[int]) -> None:
        """Some steps take gradients for the slots in `differentiated`."""
        self._steps, self._differentiated = steps, differentiated
        self.is_pure = all(isinstance(x, Call) or x in (cut, leaf, replaced) for x, _ in steps)
        self._runs_directly = self.is_pure  # see `jit/python/layers.py`
        self._replays: dict[Query, Callable[..., Any]] = {}

    def replay(self, query: Query, sources: list[Any], seeds: Sequence[Any] = ()) -> Any:
        """`walk`, computed at once and with no Python but the first time."""
        if not self.is_pure:
            return self.walk(query, sources, seeds)
        if query not in self._replays:
            self._replays[query] = fs.jit(functools.partial(self.walk, query))
        return self._replays[query](sources, seeds)

    def walk(
        self, query: Query, sources: list[Any], seeds: Sequence[Any] = ()
    ) -> tuple[list[Tensor], list[Tensor | None]]:
        """Each root has a seed, which is a number or a tensor. No path gives None."""
        values: list[Tensor] = []
        tracked = self._differentiated.union(query.targets)
        with fs.enable_grad():
            for action, inputs in self._steps:
                for x in action(*[values[k] if k >= 0 else sources[~k] for k in inputs]):
                    values.append(_tracked(x) if len(values) in tracked else x)
            roots, targets = ([values[k] for k in x] for x in (query.roots, query.targets))
            slopes = gradients(roots, targets, seeds, create_graph=False)
        return [fs.stop_gradient(values[k]) for k in query.wanted], slopes


@functools.lru_cache(maxsize=64)
def shared(steps: tuple[Step, ...], differentiated: frozenset[int]) -> Program:
    """A graph that is built again finds the replays of the last one."""
    return Program(steps, differentiated)


def _tracked(x: Tensor) -> Tensor:
    if x.dtype is not fs.float32:
        return x
    if not x.requires_grad:
        return fs.stop_gradient(x).requires_grad_()
    x = x.copy()
    x.register_hook(lambda gradient: None)  # so that stabilising does not lead around it
    return x


def gradients(
    roots: Sequence[Tensor], targets: Sequence[Tensor], seeds: Sequence[Any], create_graph: bool
) -> list[Tensor | None]:
    live = [(y, seed) for y, seed in zip(roots, seeds) if y.requires_grad]
    reachable = [x for x in targets if x.requires_grad]
    if not live or not reachable:
        return [None] * len(targets)
    weights = [fs.broadcast_to(fs.asarray(g, y.dtype, device=y.device), y.shape) for y, g in live]
    outputs = [y for y, _ in live]
    found = iter(fs.autograd.grad(outputs, reachable, weights, True, create_graph, True))
    return [next(found) if x.requires_grad else None for x in targets]
