"""Communicators for a world of one process, so that data-parallel programs run as they are."""

import os
from collections.abc import Sequence
from typing import Any

from fusile.compat._common import missing
from fusile.compat.nnabla._graph.array import NdArray

_WORLD_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"  # as MPI's launchers give it


class Communicator:
    """Among one process, a reduction or a broadcast changes nothing, and a gather copies."""

    rank = local_rank = 0
    size = 1

    def __init__(self, ctx: Any = None) -> None:
        self.name, self._groups = type(self).__name__, {"world": [0]}

    def init(self) -> None:
        if any(os.environ.get(name, "1") != "1" for name in _WORLD_SIZES):
            missing.feature("nnabla.communicators with several processes")

    def _unchanged(self, *args: Any, **kwargs: Any) -> None:
        """Each process has the result already."""

    barrier = bcast = reduce = all_reduce = allreduce = all_reduce_callback = _unchanged
    add_context_and_parameters = clear_context_parameters = _unchanged

    def all_gather(
        self, ndarray: NdArray, ndarray_list: Sequence[NdArray], group: Any = ""
    ) -> None:
        (only,) = ndarray_list
        only.copy_from(ndarray)

    def reduce_scatter(
        self, ndarray_list: Sequence[NdArray], ndarray: NdArray, division: Any = 0, group: Any = ""
    ) -> None:
        (only,) = ndarray_list
        ndarray.copy_from(only)

    def new_group(self, name_ranks: tuple[str, Sequence[int]]) -> str:
        name, ranks = name_ranks
        if list(ranks) != [0]:
            raise ValueError(f"the only rank is 0, got {ranks}")
        self._groups[name] = [0]
        return name

    def list_groups(self) -> dict[str, list[int]]:
        return dict(self._groups)

    def find_group(self, group: str) -> list[int]:
        return self._groups.get(group, [])

    def abort(self) -> None:
        raise SystemExit(1)


MultiProcessCommunicator = MultiProcessDataParallelCommunicator = Communicator
MultiProcessDataParalellCommunicator = Communicator  # as early programs spell it
