"""The frame: 64-bit words that hold what changes from one run of a schedule to the next."""

import ctypes
import enum
import operator
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from fusile._base.dtypes import bool_, float32, float64, uint64
from fusile._compiler.ir import Schedule
from fusile._compiler.stage import LogicalBuffer, Role

# Each scalar has a word. Narrow integers are read from its start, which is its low end.
_FORMATS = {float32: "f4x", float64: "d", uint64: "Q", bool_: "?7x"}


class Frame(enum.IntEnum):
    """Its header. The addresses of the inputs and the results follow, and then the scalars."""

    ZERO = 0
    ITSELF = 1  # its own address
    CANCELLED = 2
    FINISHED = 3  # counts steps
    STATUS = 4  # three words, for a failed check: its position plus one, the index, the length
    NEXT = 7  # the address of a frame to run the same kernels on afterwards, or zero
    GOES_ON = 8  # zero, or the address of a word that must not be zero for NEXT to be followed
    POOL = 9  # the address of the threads' state while it runs, or zero if it runs alone
    MEMORY = 10  # the temporaries
    THREAD_MEMORY = 11  # where the first thread's or block's scratch is
    THREAD_BYTES = 12
    WORKSPACE = 13  # where a loop's own workspace starts in a thread's scratch
    HEADER = 14


_MEMORY_OFFSET, _HEADER_BYTES, _FINISHED = 8 * Frame.MEMORY, 8 * Frame.HEADER, int(Frame.FINISHED)
address_of = operator.attrgetter("address")


class Slots(NamedTuple):
    """What a schedule's frames hold, whatever its sizes. Arrays are numbered from the header on."""

    arrays: int  # the inputs, and then the results that need memory of their own
    scalars: str  # their formats
    results: list[int]  # the array for each output
    reusable: dict[int, int]  # for an input, the result that may be given its memory


class Places:
    """Where a schedule's buffers are, as seen from its frame."""

    def __init__(self, schedule: Schedule) -> None:
        fresh = [x for x in dict.fromkeys(schedule.outputs) if x.role is Role.OUTPUT]
        self.sizes = [buffer.nbytes for buffer in fresh]  # of the arrays that follow the inputs
        arrays = schedule.inputs + fresh
        number = {buffer: k for k, buffer in enumerate(arrays + schedule.scalars)}
        self._slots = {buffer: Frame.HEADER + k for buffer, k in number.items()}
        self.slots = Slots(
            len(arrays),
            "".join(_FORMATS.get(buffer.dtype, "q") for buffer in schedule.scalars),
            [number[buffer] for buffer in schedule.outputs],
            {number[source]: number[result] for source, result in schedule.reusable.items()},
        )

    def locate(self, buffer: LogicalBuffer) -> tuple[int, int]:
        """A buffer's slot, and its offset from the address in that slot."""
        if buffer.role is Role.SCALAR:
            return Frame.ITSELF, 8 * self._slots[buffer]
        if buffer.role is Role.STATUS:
            return Frame.ITSELF, 8 * Frame.STATUS
        if buffer.role is Role.SCRATCH:
            return Frame.ZERO, buffer.offset
        if buffer.role is Role.TEMPORARY:
            return Frame.MEMORY, buffer.offset
        return self._slots[buffer], 0


class Frames:
    """Makes the frames of one schedule."""

    def __init__(self, slots: Slots) -> None:
        self.arrays, self.results, self.reusable = slots.arrays, slots.results, slots.reusable
        words = Frame.HEADER - Frame.MEMORY + slots.arrays
        self._pack = struct.Struct(f"={words}q{slots.scalars}").pack_into
        refill = struct.Struct(f"={slots.arrays}q{slots.scalars}")
        self._refill, self.nbytes = refill.pack_into, _HEADER_BYTES + refill.size
        self._type = ctypes.c_int64 * (self.nbytes // 8)

    def make(self, memory: Sequence[int], buffers: Sequence[Any], scalars: Sequence[Any]) -> Any:
        """`memory` is the end of the header."""
        frame = self._type()
        self._pack(frame, _MEMORY_OFFSET, *memory, *map(address_of, buffers), *scalars)
        return frame

    def refill(self, frame: Any, addresses: Iterable[int], scalars: Sequence[Any]) -> None:
        """For another run with the same memory, after one that succeeded."""
        frame[_FINISHED] = 0
        self._refill(frame, _HEADER_BYTES, *addresses, *scalars)
