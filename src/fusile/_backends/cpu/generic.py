"""A schedule as tables with blanks, and the formulas that fill them in for each shape.

All of it is plain data, so it can be kept on disk. A later process then needs no compiler.
"""

import functools
import itertools
import marshal
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fusile._backends import disk_cache
from fusile._backends.cpu import code, native, tables
from fusile._backends.frames import Frames, Places, Slots
from fusile._base import settings
from fusile._compiler import ir, memory, thresholds, tiling
from fusile._compiler.sizes import Symbolic
from fusile._graph import growth
from fusile._graph.dims import Formulas, total
from fusile._graph.graph import Program
from fusile._graph.routine import ROUTINE

_ARITHMETIC = operator.add, operator.mul, operator.floordiv, operator.getitem, min, max
_FUNCTIONS: dict[str, Any] = {f.__name__: f for f in (*_ARITHMETIC, tiling.tiles, memory.offsets)}


class Tables(NamedTuple):
    """A size is given as its place among the results of the formulas."""

    words: bytes  # of all the kernels: see `tables.py`
    blanks: tuple[bytes, bytes]  # some of those words, and the size for each
    calls: tuple[bytes, bytes]  # some more, and the code for each
    code: list[str]  # the key of each piece of machine code
    # A run of kernels is (where each starts, the size for its work, whether it may be cancelled).
    # A library call is (its position, (slot, size of an offset) for its operands, and results).
    steps: list[tuple[Any, ...]]
    slots: tuple[Any, ...]
    results: list[int]  # the size of each new array
    memory: tuple[int, int]  # the sizes of the temporaries, and of a thread's scratch
    multiplies: bool
    formulas: tuple[Any, ...]


class Generic:
    """`Tables`, with their machine code loaded."""

    def __init__(self, found: Tables, loaded: Sequence[native.Loaded]) -> None:
        self.tables, self.frames, self._code = found, Frames(Slots(*found.slots)), loaded
        constants, steps, places = found.formulas
        self._formulas = Formulas(constants, [(_FUNCTIONS[f], x) for f, x in steps], places)
        self._blanks, self._sizes = map(_array, found.blanks)
        self._words, (calls, which) = _array(found.words).copy(), map(_array, found.calls)
        self._words[calls] = np.array([x.addresses["kernel"] for x in loaded], np.int64)[which]

    def filled(self, symbols: Sequence[int]) -> tuple[Any, list[int]]:
        """The words for one shape, and its sizes."""
        words, sizes = self._words.copy(), self._formulas(symbols)
        sizes = [min(n, _MOST) for n in sizes] if max(sizes) > _MOST else sizes
        words[self._blanks] = np.array(sizes, np.int64)[self._sizes]
        return words, sizes


_MOST = 1 << 62  # arrays of such sizes cannot be allocated, so the tables never run


def generic_for(symbolic: Symbolic) -> Generic:
    """From the disk if it is there, and else from the compiler."""
    # A user's kernel is in its entry as an object, which no text stands for.
    is_stored = all(entry[0] is not ROUTINE for entry in symbolic.graph.entries)
    key = disk_cache.key(_compiler_version(), symbolic.description()) if is_stored else ""
    if key and not settings.verifies and (stored := disk_cache.fetch(key)) is not None:
        found = Tables(*marshal.loads(stored))
        if all(loaded := list(map(code.find, found.code))):
            return Generic(found, loaded)  # type: ignore[arg-type]
    found, compiled = _compiled(symbolic)
    if key:
        disk_cache.keep(key, marshal.dumps(tuple(found)))
    return Generic(found, compiled)


def _compiler_version() -> str:
    tuned = [x for module in (thresholds, growth) for x in vars(module).items() if x[0].isupper()]
    return f"{_source_digest()} {code.maker()} {marshal.version} {tuned}"


@functools.cache
def _source_digest() -> str:
    folders = [Path(__file__).parents[2] / x for x in ("_graph", "_compiler", "_backends")]
    paths = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return disk_cache.key(*[path.read_text("utf-8") for path in paths])


def _array(data: bytes) -> Any:
    return np.frombuffer(data, np.int64)


def _bytes(numbers: Any) -> bytes:
    return np.fromiter(numbers, np.int64).tobytes()


class _Function(NamedTuple):
    number: int


def _compiled(symbolic: Symbolic) -> tuple[Tables, list[native.Loaded]]:
    from fusile._compiler.schedule import schedule  # which a warm cache never needs

    plan = schedule(Program.of(symbolic.graph), thresholds.CPU)
    places, sizes, loops = Places(plan), dict[Any, int](), dict[ir.Code, _Function]()
    words: list[Any] = []

    def size(x: Any) -> int:
        return sizes.setdefault(x, len(sizes))

    def located(buffers: list[Any]) -> list[tuple[int, int]]:
        return [(int(slot), size(offset)) for slot, offset in map(places.locate, buffers)]

    def function(loop: ir.Code) -> _Function:
        return loops.setdefault(loop, _Function(len(loops)))

    def encoded(kernel: Any) -> int:
        start = len(words)
        words.extend(tables.encode(kernel, function, places.locate))
        return start

    steps: list[tuple[Any, ...]] = []
    cut = plan.point_of_no_return  # an input that is half overwritten would be neither old nor new
    for part, may_be_cancelled in (plan.steps[:cut], True), (plan.steps[cut:], False):
        for kind, alike in itertools.groupby(part, type):
            run: list[Any] = list(alike)
            if kind is ir.HostCall:
                steps += [(x.node.site, located(x.reads), located(x.writes)) for x in run]
            else:
                work = size(total(x.work for x in run))
                steps.append((list(map(encoded, run)), work, may_be_cancelled))
    others = {k: x for k, x in enumerate(words) if not isinstance(x, int)}
    calls = {k: x.number for k, x in others.items() if type(x) is _Function}
    blanks = {k: size(x) for k, x in others.items() if k not in calls}
    results, memory = list(map(size, places.sizes)), (plan.temporary_bytes, plan.scratch_bytes)
    temporaries, scratch = map(size, memory)
    formulas = Formulas.of(symbolic.symbols, sizes)
    loaded = code.load([*loops, *plan.spare, code.DRIVER])
    found = Tables(
        _bytes(0 if k in others else x for k, x in enumerate(words)),
        (_bytes(blanks), _bytes(blanks.values())),
        (_bytes(calls), _bytes(calls.values())),
        [loaded[loop][0] for loop in loops],
        steps,
        tuple(places.slots),
        results,
        (temporaries, scratch),
        any(isinstance(loop, ir.Matmul) for loop in loops),
        (formulas.constants, [(f.__name__, x) for f, x in formulas.steps], formulas.places),
    )
    return found, [loaded[loop][1] for loop in loops]
