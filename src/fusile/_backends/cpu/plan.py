"""A compiled program: runs of kernels, each replayed in one native call, and library calls."""

import ctypes
import itertools
import struct
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._backends import reference
from fusile._backends.cpu import code, matmul, pool, tables
from fusile._backends.cpu.tables import Frame
from fusile._backends.memory import Buffer
from fusile._base.dtypes import bool_, float32, float64, uint64
from fusile._compiler import ir
from fusile._compiler.schedule import schedule
from fusile._compiler.stage import Role, Slab
from fusile._graph.indexing import BadIndex
from fusile._graph.program import Program
from fusile._graph.sources import Several

INTERRUPTIBLE_WORK = 200_000_000  # in cycles; longer runs leave this thread free to see Ctrl-C
_PAGE = 4096
# Each scalar has a word. Narrow integers are read from its start, which is its low end.
_FORMATS = {float32: "f4x", float64: "d", uint64: "Q", bool_: "?7x"}


class _Segment(NamedTuple):
    table: Any
    address: int
    kernels: int
    work: int


class CpuPlan:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.schedule = plan = schedule(program)
        self.kept = plan.kept
        self._fresh = [x for x in dict.fromkeys(plan.outputs) if x.role is Role.OUTPUT]
        self._sizes = [slab.nbytes for slab in self._fresh]
        arrays = plan.inputs + self._fresh
        self._slots = {slab: k for k, slab in enumerate(arrays + plan.scalars, Frame.HEADER)}
        self._results = [self._slots[slab] - Frame.HEADER for slab in plan.outputs]
        self._code: dict[ir.Code, Any] = {}
        self._steps: list[_Segment | ir.HostCall] = []
        for kind, steps in itertools.groupby(plan.steps, type):
            run: list[Any] = list(steps)
            self._steps += run if kind is ir.HostCall else [self._segment(run)]
        for loop in plan.spare:
            code.code_for(loop)
        kernels = [step for step in plan.steps if isinstance(step, ir.Kernel)]
        self._threads = pool.threads_for(max((kernel.tasks for kernel in kernels), default=1))
        scratch = _whole_pages(plan.scratch_bytes)
        multiplies = any(isinstance(loop, ir.Matmul) for loop in self._code)
        each = scratch + _whole_pages(matmul.WORKSPACE_BYTES if multiplies else 0)
        temporaries = _whole_pages(plan.temporary_bytes)
        self.memory_bytes = temporaries + self._threads * each
        self._layout = (temporaries, each, scratch)
        scalars = "".join(_FORMATS.get(slab.dtype, "q") for slab in plan.scalars)
        words = Frame.HEADER - Frame.MEMORY + len(arrays)
        self._pack = struct.Struct(f"={words}q{scalars}").pack_into
        self._frame = ctypes.c_int64 * (Frame.HEADER + len(self._slots))

    def _function(self, loop: ir.Code) -> int:
        if loop not in self._code:
            self._code[loop] = code.code_for(loop)
        return self._code[loop].addresses["kernel"]

    def _locate(self, slab: Slab) -> tuple[int, int]:
        if slab.role is Role.SCALAR:
            return Frame.ITSELF, 8 * self._slots[slab]
        if slab.role is Role.STATUS:
            return Frame.ITSELF, 8 * Frame.STATUS
        if slab.role is Role.SCRATCH:
            return Frame.ZERO, slab.offset
        return (
            (Frame.MEMORY, slab.offset) if slab.role is Role.TEMPORARY else (self._slots[slab], 0)
        )

    def _segment(self, kernels: Sequence[ir.Kernel]) -> _Segment:
        words = [w for x in kernels for w in tables.encode(x, self._function, self._locate)]
        table = np.array(words, np.int64)
        return _Segment(table, table.ctypes.data, len(kernels), sum(x.work for x in kernels))

    def schedules(self) -> list[tuple[ir.Schedule, Sequence[int]]]:
        return [(self.schedule, range(sys.maxsize))]

    def run(
        self,
        inputs: Sequence[Buffer],
        scalars: Sequence[Any],
        outputs: list[Buffer],
        around: Callable[[], Any] | None = None,
    ) -> None:
        memory = Buffer(self.memory_bytes)
        buffers = [*inputs, *map(Buffer, self._sizes)]
        frame = self._frame()
        addresses = [buffer.address for buffer in buffers]
        self._pack(frame, _MEMORY_OFFSET, memory.address, *self._layout, *addresses, *scalars)
        try:
            if around is None:
                for step in self._steps:
                    self._run_step(step, frame, memory)
            else:
                for part in self.schedule.steps:
                    single = part if isinstance(part, ir.HostCall) else self._segment([part])
                    with around():
                        self._run_step(single, frame, memory)
        finally:
            if frame[_FINISHED] == len(self.schedule.steps) and not frame[_STATUS]:
                outputs += [buffers[k] for k in self._results]

    def _run_step(self, step: _Segment | ir.HostCall, frame: Any, memory: Buffer) -> None:
        if type(step) is not _Segment:
            return self._call_library(step, frame, memory)  # type: ignore[arg-type]
        if step.work < INTERRUPTIBLE_WORK:
            pool.run(step.address, step.kernels, frame, self._threads)
        else:
            self._run_interruptibly(step, frame)
        if frame[_STATUS]:
            raise BadIndex(frame[_STATUS] - 1, frame[_STATUS + 1], frame[_STATUS + 2])

    def _run_interruptibly(self, step: _Segment, frame: Any) -> None:
        """Python sees a signal only in its main thread, and only outside native code."""
        arguments = (step.address, step.kernels, frame, self._threads)
        claim, ended = threading.Lock(), threading.Event()

        def run() -> None:
            try:
                if claim.acquire(blocking=False):
                    pool.run(*arguments)
            finally:
                ended.set()

        try:
            threading.Thread(target=run, name="fusile run").start()
            ended.wait()
        except BaseException:
            # An input that is half overwritten would be neither old nor new.
            frame[Frame.CANCELLED] = not self.schedule.overwrites_input
            has_started = not claim.acquire(blocking=False)
            while has_started and not ended.is_set():  # it still uses this run's memory
                try:
                    ended.wait()
                except KeyboardInterrupt:
                    continue
            raise

    def _call_library(self, call: ir.HostCall, frame: Any, memory: Buffer) -> None:
        def array(slab: Slab, shape: tuple[int, ...]) -> Any:
            slot, offset = self._locate(slab)
            base = ctypes.addressof(frame) if slot == Frame.ITSELF else frame[slot]
            return memory.array(shape, slab.dtype, base + offset - memory.address, writable=True)

        node = call.node
        values = reference.compute(
            node, *[array(s, x.shape) for s, x in zip(call.reads, node.inputs)]
        )
        is_several = isinstance(node.attrs, Several)
        shapes = [shape for shape, _ in node.attrs[0]] if is_several else [node.shape]
        for slab, shape, value in zip(call.writes, shapes, values if is_several else [values]):
            np.copyto(array(slab, shape), value, "unsafe")
        frame[_FINISHED] += 1


_MEMORY_OFFSET, _FINISHED, _STATUS = 8 * Frame.MEMORY, int(Frame.FINISHED), int(Frame.STATUS)


def _whole_pages(size: int) -> int:
    return size + -size % _PAGE if size > _PAGE else size + -size % 64
