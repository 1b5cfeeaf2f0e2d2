"""A compiled program: runs of kernels, each replayed in one native call, and library calls."""

import ctypes
import itertools
import sys
import threading
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from fusile._backends import reference
from fusile._backends.cpu import code, matmul, pool, tables
from fusile._backends.frames import Frame, Frames, address_of
from fusile._backends.memory import Buffer, Host
from fusile._compiler import ir
from fusile._compiler.schedule import schedule
from fusile._compiler.stage import Slab
from fusile._graph.indexing import BadIndex
from fusile._graph.program import Program
from fusile._graph.sources import Several

INTERRUPTIBLE_WORK = 200_000_000  # in cycles; longer runs leave this thread free to see Ctrl-C
KEPT_BYTES = 1 << 14  # a plan that needs no more keeps its memory between runs
CHAINED_FRAMES = 1024  # the most turns of a loop in one native call
_PAGE = 4096


class _Segment(NamedTuple):
    table: Any
    address: int
    kernels: int
    work: int
    may_be_cancelled: bool


class CpuPlan:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.schedule = plan = schedule(program)
        self.kept, self._count = plan.kept, len(plan.steps)
        self._frames = Frames(plan)
        kernels = [step for step in plan.steps if isinstance(step, ir.Kernel)]
        loops = [step.code for kernel in kernels for step in kernel.passes]
        self._code = code.load([code.DRIVER, *loops, *plan.spare])
        self._steps: list[_Segment | ir.HostCall] = []
        self.reusable: Collection[int] = self._frames.reusable
        # An input that is half overwritten would be neither old nor new.
        cut = plan.point_of_no_return
        for part, may_be_cancelled in (plan.steps[:cut], True), (plan.steps[cut:], False):
            for kind, steps in itertools.groupby(part, type):
                run: list[Any] = list(steps)
                self._steps += (
                    run if kind is ir.HostCall else [self._segment(run, may_be_cancelled)]
                )
        self._threads = pool.threads_for(max((kernel.tasks for kernel in kernels), default=1))
        scratch = _whole_pages(plan.scratch_bytes)
        multiplies = any(isinstance(loop, ir.Matmul) for loop in self._code)
        each = scratch + _whole_pages(matmul.WORKSPACE_BYTES if multiplies else 0)
        temporaries = _whole_pages(plan.temporary_bytes)
        self.memory_bytes = temporaries + self._threads * each
        self._layout = (temporaries, each, scratch)
        self._spare: list[tuple[Any, Buffer]] = []  # a frame with its memory

    def _function(self, loop: ir.Code) -> int:
        return self._code[loop].addresses["kernel"]

    def _segment(self, kernels: Sequence[ir.Kernel], may_be_cancelled: bool = False) -> _Segment:
        words = [w for x in kernels for w in tables.encode(x, self._function, self._frames.locate)]
        table = np.array(words, np.int64)
        work = sum(x.work for x in kernels)
        return _Segment(table, table.ctypes.data, len(kernels), work, may_be_cancelled)

    def schedules(self) -> list[tuple[ir.Schedule, Sequence[int]]]:
        return [(self.schedule, range(sys.maxsize))]

    def run(
        self,
        inputs: Sequence[Buffer],
        scalars: Sequence[Any],
        outputs: list[Buffer],
        around: Callable[[], Any] | None = None,
        dead: Sequence[int] = (),
    ) -> None:
        frames = self._frames
        if dead:
            old = {frames.reusable[k]: inputs[k] for k in dead}
            sizes = enumerate(frames.sizes, len(inputs))
            buffers = [*inputs, *[old.get(k) or Buffer(size) for k, size in sizes]]
        else:
            buffers = [*inputs, *map(Buffer, frames.sizes)]
        try:
            frame, memory = spare = self._spare.pop()
            frames.refill(frame, map(address_of, buffers), scalars)
        except IndexError:
            memory = Buffer(self.memory_bytes)
            frame = frames.make((memory.address, *self._layout), buffers, scalars)
            spare = frame, memory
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
            if frame[_FINISHED] == self._count and not frame[_STATUS]:
                outputs += map(buffers.__getitem__, frames.results)
                if self.memory_bytes <= KEPT_BYTES and not frame[_CANCELLED]:
                    self._spare.append(spare)

    def repeat(self, turns: Any, scalars: Sequence[Any], may_stop: bool) -> int:
        """As `plans.repeat`. The outputs must all be new."""
        memory, frames, count = Buffer(self.memory_bytes), self._frames, turns.shape[1]
        frame = frames.make((memory.address, *self._layout), [memory] * count, scalars)
        only = self._steps[0] if len(self._steps) == 1 else None
        if type(only) is not _Segment or only.work >= INTERRUPTIBLE_WORK:
            for done, addresses in enumerate(turns.tolist(), 1):
                frames.refill(frame, addresses, scalars)
                for step in self._steps:
                    self._run_step(step, frame, memory)
                if may_stop and not ctypes.c_int64.from_address(addresses[-1]).value:
                    return done
            return len(turns)
        at_once = min(INTERRUPTIBLE_WORK // (only.work + 1) + 1, CHAINED_FRAMES)
        for start in range(0, len(turns), at_once):
            chain = np.tile(frame, (len(rows := turns[start : start + at_once]), 1))
            chain[:, Frame.HEADER : Frame.HEADER + count] = rows
            chain[:-1, Frame.NEXT] = chain.ctypes.data + frames.nbytes * np.arange(1, len(rows))
            if may_stop:
                chain[:, Frame.GOES_ON] = rows[:, -1]
            pool.run(only.address, only.kernels, chain.ctypes.data, self._threads)
            for position, index, length in chain[chain[:, _STATUS] > 0, _STATUS : _STATUS + 3]:
                raise BadIndex(int(position) - 1, int(index), int(length))
            if may_stop:
                done = int(np.count_nonzero(chain[:, _FINISHED]))
                if not ctypes.c_int64.from_address(int(rows[done - 1, -1])).value:
                    return start + done
        return len(turns)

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
            frame[Frame.CANCELLED] = step.may_be_cancelled
            has_started = not claim.acquire(blocking=False)
            while has_started and not ended.is_set():  # it still uses this run's memory
                try:
                    ended.wait()
                except KeyboardInterrupt:
                    continue
            raise

    def _call_library(self, call: ir.HostCall, frame: Any, memory: Buffer) -> None:
        def address(slab: Slab) -> int:
            slot, offset = self._frames.locate(slab)
            return (ctypes.addressof(frame) if slot == Frame.ITSELF else frame[slot]) + offset

        def array(slab: Slab, shape: tuple[int, ...]) -> Any:
            return memory.array(shape, slab.dtype, address(slab) - memory.address, writable=True)

        node = call.node
        if node.op.in_place is not None:
            node.op.in_place(node, Host, [*map(address, call.reads)], [*map(address, call.writes)])
            frame[_FINISHED] += 1
            return
        values = reference.compute(
            node, *[array(s, x.shape) for s, x in zip(call.reads, node.inputs)]
        )
        is_several = isinstance(node.attrs, Several)
        shapes = [shape for shape, _ in node.attrs[0]] if is_several else [node.shape]
        for slab, shape, value in zip(call.writes, shapes, values if is_several else [values]):
            np.copyto(array(slab, shape), value, "unsafe")
        frame[_FINISHED] += 1


_CANCELLED, _FINISHED, _STATUS = map(int, [Frame.CANCELLED, Frame.FINISHED, Frame.STATUS])


def _whole_pages(size: int) -> int:
    return size + -size % _PAGE if size > _PAGE else size + -size % 64
