"""Links the plans of loops inside loops into one table, so that no turn goes back to Python.

An inner loop becomes a kernel whose only pass is the driver's `loop`. That has the inner plan's
table, and a frame of its own.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fusile._backends.cpu import pool, tables
from fusile._backends.cpu.plan import CpuPlan, LibraryCall, run_interruptibly
from fusile._backends.frames import Frame
from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._compiler import ir
from fusile._graph.node import Node

Place: TypeAlias = tuple[int, int]  # a slot of a frame, and an offset from the address in it


class Repetition(NamedTuple):
    """How a loop runs a plan. The first inputs and outputs are carries."""

    plan: Plan
    scalars: Sequence[Any]
    inputs: Sequence[int]  # the position of each of the plan's inputs among the loop's operands
    turns: int = 1
    carries: Sequence[int] = ()  # the bytes of each
    walks: Sequence[tuple[int, int]] = ()  # for each input and output: its start and pace, in bytes
    may_stop: bool = False  # once the last carry, an int64, is zero
    is_conditional: bool = False  # it runs only if the first operand, a bool, is true


# From a host step, and the addresses of those of its operands that are numbers, to its loop if any.
Describe: TypeAlias = Callable[[Node, list[int | None]], Repetition | None]


class _NeedsPython(Exception):
    pass


def run(
    loop: Repetition, inputs: Sequence[int], outputs: Sequence[int], describe: Describe
) -> bool:
    """Whether the loop could be linked, and ended without a failure."""
    nest = _Nest(describe)
    try:
        words = nest.kernel(loop, _constants(*inputs), _constants(*outputs))
    except _NeedsPython:
        return False
    root, table = nest.frames[0], nest.table(words)
    run_interruptibly((table, 1, root, min(nest.threads, default=1)), nest.frames)
    return not root[Frame.STATUS]


class _Nest:
    """It keeps the tables, frames and memory of one run."""

    def __init__(self, describe: Describe) -> None:
        self._describe, self._kept = describe, list[Any]()
        self.frames: list[Any] = [(ctypes.c_int64 * Frame.HEADER)()]
        self.threads: set[int] = set()  # that the plans which share tasks have memory for

    def table(self, words: list[int]) -> int:
        self._kept.append(array := np.array(words, np.int64))
        return array.ctypes.data

    def _memory(self, size: int) -> int:
        self._kept.append(buffer := Buffer(size))
        return buffer.address

    def kernel(self, loop: Repetition, reads: list[Place], writes: list[Place]) -> list[int]:
        """The arguments of its pass are as `driver._loop` lists them."""
        if not isinstance(plan := loop.plan, CpuPlan):
            raise _NeedsPython
        frame, memory = plan.blank_frame(loop.scalars)
        self._kept.append(memory)
        self.frames.append(frame)
        self.threads |= {plan.threads} - {1}
        words, count = self._steps(plan, frame)
        places, first = [*[reads[k] for k in loop.inputs], *writes], len(loop.inputs)
        others = [
            k for k in range(len(places)) if (k if k < first else k - first) >= len(loop.carries)
        ]
        numbers = [ctypes.addressof(frame), self.table(words), count, loop.turns, loop.may_stop]
        numbers += [first, len(loop.carries), len(others)]
        arguments = [(Frame.ITSELF, 0), reads[0] if loop.is_conditional else (Frame.ZERO, 0)]
        arguments += _constants(*numbers)
        for k, size in enumerate(loop.carries):
            arguments += [places[k], writes[k], *_constants(self._memory(size), size)]
        for k in others:
            (slot, offset), (start, pace) = places[k], loop.walks[k] if loop.walks else (0, 0)
            arguments += [(slot, offset + start), *_constants(k, pace)]
        if len(arguments) > ir.MOST_ARGUMENTS:
            raise _NeedsPython
        return tables.single_call(pool.loop_function(), arguments)

    def _steps(self, plan: CpuPlan, frame: Any) -> tuple[list[int], int]:
        """The table of a plan's kernels and inner loops, and how many those are."""
        words, count, base = list[int](), 0, ctypes.addressof(frame)
        for step in plan.steps:
            if isinstance(step, LibraryCall):
                numbers = [base + at if slot == Frame.ITSELF else None for slot, at in step.reads]
                if (inner := self._describe(step.node, numbers)) is None:
                    raise _NeedsPython
                words, count = words + self.kernel(inner, step.reads, step.writes), count + 1
            else:
                words, count = words + plan.words_of(step), count + step.kernels
        return words, count


def _constants(*numbers: int) -> list[Place]:
    return [(Frame.ZERO, x) for x in numbers]
