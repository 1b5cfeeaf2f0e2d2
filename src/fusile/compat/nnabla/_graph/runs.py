"""One forward pass, which keeps the promises that it made to arrays.

Arrays and functions point at their last run, so it knows them only by `id`. That way a graph has no
cycles, and its memory is freed as soon as it is dropped.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import fusile as fs
from fusile import Tensor
from fusile.compat.nnabla._graph.array import NdArray
from fusile.compat.nnabla._graph.program import Program, Query, Slots


class Seen(NamedTuple):
    """What a function was given and gave, when it ran by itself."""

    operands: list[Any]
    results: list[Tensor]

    def operand(self, function: Any, position: int) -> Any:
        return self.operands[position]


class Pull(NamedTuple):
    """A backward pass."""

    roots: Slots
    targets: Slots
    seeds: tuple[Any, ...]

    @property
    def is_plain(self) -> bool:
        return all(type(x) is float for x in self.seeds)


@dataclass
class Layout:
    """What the runs of one graph share, and have learnt."""

    program: Program
    slots: dict[int, int]  # of the arrays that it writes
    origins: dict[int, Slots]  # of each function's inputs and noise
    wanted: Slots  # the values that get read
    habit: Pull | None = None  # what followed the last run
    probed: set[int] = field(default_factory=set)  # the intermediates whose gradients get read


class Run:
    def __init__(self, layout: Layout, sources: list[Any]) -> None:
        self.layout, self.sources = layout, sources
        self._expected, layout.habit = layout.habit, None
        self._values: dict[int, Tensor] = {}
        self._slopes: list[Tensor | None] | None = None  # for the expected pull

    def __call__(self, array: NdArray) -> Tensor:
        array._is_watched = True
        return self.value(self.layout.slots[id(array)])

    def operand(self, function: Any, position: int) -> Any:
        slot = self.layout.origins[id(function)][position]
        return self.sources[~slot] if slot < 0 else self.value(slot)

    def value(self, slot: int) -> Tensor:
        layout = self.layout
        if slot not in layout.wanted:
            layout.wanted += (slot,)
        if not self._values:
            # Where a loss is read before `backward`, this saves a second forward pass.
            self._slopes = self._compute(self._expected or Pull((), (), ()))
        if slot not in self._values:
            every = tuple({slot, *layout.slots.values()})
            found, _ = layout.program.walk(Query(every), self.sources)
            self._values = dict(zip(every, found)) | self._values
        return self._values[slot]

    def gradients(self, pull: Pull) -> list[Tensor | None]:
        if pull.is_plain:
            self.layout.habit = pull
            if self._slopes is not None and pull == self._expected:
                return self._slopes
        return self._compute(pull)

    def _compute(self, pull: Pull) -> list[Tensor | None]:
        query = Query(self.layout.wanted, pull.roots, pull.targets)
        values, slopes = self.layout.program.replay(query, self.sources, pull.seeds)
        self._values = dict(zip(query.wanted, values)) | self._values
        return slopes


class Probe:
    """Promises the gradients of intermediates.

    They need a pass of their own, since stabilising cannot lead around a value whose gradient is
    wanted, and looking at one must not change those of the leaves.
    """

    def __init__(self, run: Run, roots: Slots, seeds: Any, slots: dict[int, int]) -> None:
        self._run, self._roots, self._seeds, self._slots = run, roots, seeds, slots
        self._slopes: dict[int, Tensor | None] = {}

    def __call__(self, array: NdArray) -> Tensor:
        layout, slot = self._run.layout, self._slots[id(array)]
        if slot not in self._slopes:
            is_usual = slot in layout.probed  # or else others are likely to be read too
            targets = tuple(sorted(layout.probed if is_usual else self._slots.values()))
            compute = layout.program.replay if is_usual else layout.program.walk
            _, found = compute(Query((), self._roots, targets), self._run.sources, self._seeds)
            self._slopes = dict(zip(targets, found))
        layout.probed.add(slot)
        slope = self._slopes[slot]
        return fs.zeros(array.shape) if slope is None else slope
