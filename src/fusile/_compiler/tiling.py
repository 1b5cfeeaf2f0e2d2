"""Cuts a kernel into tiles that fit in cache, and the tiles into tasks for threads."""

import math

from fusile._compiler import thresholds
from fusile._compiler.grouping import CommonAxis, Group, grain, most_tasks
from fusile._compiler.ir import GRID_AXES, GridAxis
from fusile._compiler.stage import Slab


def cut(group: Group, scratch: set[Slab]) -> list[tuple[CommonAxis, GridAxis]]:
    """The axes that have more than one tile, outermost first."""
    if group.is_library_product:
        return []
    lead = group.lead
    axes = sorted(group.axes, key=lambda axis: axis.members[lead])
    # The other passes lose their say if it makes tiles too large for any cache.
    for grains in [x.grain(lead) for x in axes], [grain(lead, x.members[lead]) for x in axes]:
        limits = [max(1, axis.extent // shortest) for axis, shortest in zip(axes, grains)]
        if sum(x.nbytes for x in scratch) <= math.prod(limits) * group.machine.matmul_tile_bytes:
            break
    pieces = _pieces(group, scratch)
    if lead.is_matmul:
        counts = _cut_matmul(group, axes, limits, pieces)
    else:
        counts = _cut_loops(group, axes, limits, pieces)
    chosen = [k for k, count in enumerate(counts) if count > 1][:GRID_AXES]
    tiles = [_tile(axes[k].extent, counts[k], grains[k]) for k in chosen]
    axes = [axes[k] for k in chosen]
    counts = [-(-axis.extent // tile) for axis, tile in zip(axes, tiles)]
    return [
        (axis, GridAxis(axis.extent, tile, -(-count // tasks)))
        for axis, tile, count, tasks in zip(axes, tiles, counts, _tasks(group, axes, counts))
        if count > 1
    ]


def _pieces(group: Group, scratch: set[Slab]) -> int:
    """How many tiles to aim for."""
    tiled = [slab for slab in group.slabs if any(slab in axis.dimensions for axis in group.axes)]
    scratch_bytes = sum(slab.nbytes for slab in scratch)
    if group.lead.is_matmul:
        for_cache = scratch_bytes // group.machine.matmul_tile_bytes
        for_work = group.work // group.machine.matmul_tile_work
    else:
        reused = sum(slab.nbytes for slab in tiled) if len(group.passes) > 1 else 0
        for_cache = reused // group.machine.tile_bytes
        for_work = group.work // group.machine.tile_work
    most = max(2, group.work // (len(group.passes) * group.machine.pass_work))
    pieces = min(max(group.wanted_tasks, for_cache, for_work), most)
    return 1 << pieces.bit_length() - 1 if pieces < 4 * group.machine.tasks else pieces


def _cut_loops(group: Group, axes: list[CommonAxis], limits: list[int], pieces: int) -> list[int]:
    """Outer axes first, which keeps a tile contiguous."""
    counts = [1] * len(axes)
    if len(axes) > 1 and axes[-1].members[group.lead] == len(group.lead.extents) - 1:
        is_reused = any(slab not in axes[-2].dimensions for slab in axes[-1].dimensions)
        counts[-1] = max(1, axes[-1].extent // thresholds.REUSED_RUN) if is_reused else 1
    for k, limit in enumerate(limits):
        if math.prod(counts) < pieces:
            counts[k] = min(limit, -(-pieces * counts[k] // math.prod(counts)))
    # An axis that is reduced along may give many tiles and yet few tasks.
    for k in reversed(range(len(axes))):
        lacking = -(-min(pieces, group.wanted_tasks) // math.prod(_tasks(group, axes, counts)))
        if lacking > 1 and not axes[k].partial_bytes:
            counts[k] = min(limits[k], counts[k] * lacking)
    return counts


def _cut_matmul(group: Group, axes: list[CommonAxis], limits: list[int], pieces: int) -> list[int]:
    """Batches first, then whichever side is longer: each tile reads both operands again."""
    counts = [1] * len(axes)
    from_end = [len(group.lead.extents) - axis.members[group.lead] for axis in axes]

    def urgency(k: int) -> tuple[bool, bool, float]:
        # A column tile packs only its own part of the right operand, so it is the cheaper cut.
        length = axes[k].extent / counts[k] * (2 if from_end[k] == 2 else 1)
        return from_end[k] > 3, from_end[k] > 1, length

    while math.prod(counts) < pieces:
        if not (open_axes := [k for k, limit in enumerate(limits) if counts[k] < limit]):
            break
        k = max(open_axes, key=urgency)
        counts[k] = min(limits[k], 2 * counts[k])
    return counts


def _tile(extent: int, count: int, shortest: int) -> int:
    tile = -(-extent // count)
    multiple = thresholds.LANES if tile >= 4 * thresholds.LANES or shortest > 1 else 1
    return tile + -tile % multiple


def _tasks(group: Group, axes: list[CommonAxis], tiles: list[int]) -> list[int]:
    """The number of tasks along each axis."""
    tasks = [1 if axis.partial_bytes else count for axis, count in zip(axes, tiles)]
    copies = 1
    for k, axis in sorted(enumerate(axes), key=lambda item: item[1].partial_bytes):
        if axis.partial_bytes:
            size, lacking = axis.partial_bytes * copies, -(-group.wanted_tasks // math.prod(tasks))
            needed = most_tasks(min(tiles[k], lacking), size, group.work, thresholds.PARTIAL_WORK)
            spare = most_tasks(tiles[k], size, group.work, thresholds.SPARE_PARTIAL_WORK)
            count = max(needed, spare)
            tasks[k] = count if count == tiles[k] else 1 << count.bit_length() - 1
            copies *= tasks[k]
    return tasks
