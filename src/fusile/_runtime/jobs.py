"""What to compute, keep and overwrite for a pending graph. Graphs with one fingerprint share it."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from fusile._backends.plan import Plan
from fusile._graph.growth import SMALLEST_STREAMED, kept_outputs
from fusile._graph.node import EXPONENTIAL, TRACKED, Node, mode
from fusile._graph.program import Outline, Program
from fusile._graph.sources import Several, is_leaf, results
from fusile._graph.stabilise.traits import traits_of
from fusile._runtime import plans
from fusile._runtime.devices import device_for
from fusile._runtime.fingerprints import UNREFERENCED
from fusile._runtime.form_saving import FormSaver
from fusile._runtime.liveness import survey

# The budget's clock ticks once for each op, and once for this many bytes of new arrays.
BYTES_PER_TICK = 1 << 17


class Job:
    """Its lists of numbers are positions among a fingerprint's nodes."""

    def __init__(
        self, nodes: list[Node], pending: list[Node], counts: Sequence[int], required: int
    ) -> None:
        """The first `required` nodes have to be stored. `nodes` gains any others that it reads."""
        self.roots = required or 1
        self.outline: Any = Outline(nodes[: self.roots])
        outline, roots = self.outline, nodes[:required]
        references = {node: n - UNREFERENCED for node, n in zip(pending, counts)}
        held, uses, overwritten = survey(list(outline.position), references)
        asked = set(roots)
        kept = [node for node in held if node not in asked and type(node.attrs) is not Several]
        groups = [node for node in held if type(node.attrs) is Several]
        tracked = [x for x in outline.position if x.flags & TRACKED and x.inputs and not is_leaf(x)]
        guarded = [*roots, *_losing_inputs(outline, kept, bool(required))]
        self.form_saver, extras = FormSaver.of(guarded)
        optional = kept + [part for group in groups for part in results(group)]
        self._bare = outline.structure(roots, optional)
        self._bare_counts = len(outline.inputs), len(outline.scalars)
        self._full = outline.structure(roots + extras, optional) if extras else self._bare
        self._device = device_for(outline)
        self._plans: dict[tuple[int, ...], Plan] = {}
        self.plan = self._plans[()] = plans.plan_for(self._full, self._device)

        known = len(nodes)
        numbers = dict(zip(nodes, range(known)))
        nodes += [x for x in outline.inputs + outline.scalars if x not in numbers]
        numbers.update(zip(nodes[known:], range(known, len(nodes))))

        def numbered(some: Sequence[Node]) -> list[int]:
            return [numbers[x] for x in some]

        self.inputs, self.scalars = numbered(outline.inputs), numbered(outline.scalars)
        self.stored = numbered([*roots, *compress(kept, self.plan.kept)])
        self.ticks = sum(nodes[k].nbytes // BYTES_PER_TICK for k in self.stored)
        self.nbytes = sum(nodes[k].nbytes for k in self.stored)
        self.groups, self.tracked = numbered(groups), numbered(tracked)
        self.guarded, self.extras = numbered(guarded), slice(required, required + len(extras))
        self.overwritable = {numbers[x]: uses[x] for x in overwritten}
        self._positions = {numbers[x]: outline.position[x] for x in overwritten}
        # Each is a position among the plan's inputs, then among the nodes, and a count.
        spare = () if self.form_saver.may_recompute else self.plan.reusable
        reusable = [(k, outline.inputs[k]) for k in spare]
        self.reusable = [(k, numbers[x], uses[x]) for k, x in reusable if x in uses]
        # Saving a stable form may look behind an input.
        looks_behind = any(x.flags & EXPONENTIAL for x in guarded) and any(
            x.flags & EXPONENTIAL and x.inputs for x in outline.inputs
        )
        self.is_general = len(nodes) == known and not looks_behind

    def overwriting(self, dead: tuple[int, ...]) -> tuple[Plan, list[int], list[int]]:
        """A plan without the extras, and its inputs and scalars."""
        if dead not in self._plans:
            donated = tuple([self._positions[k] for k in dead])
            self._plans[dead] = plans.plan_for(self._bare._replace(donated=donated), self._device)
        inputs, scalars = self._bare_counts
        return self._plans[dead], self.inputs[:inputs], self.scalars[:scalars]


def _losing_inputs(outline: Outline, kept: list[Node], is_read: bool) -> list[Node]:
    """The exponentials among `kept` that will be stored, and then have no history."""

    def is_losing(node: Node) -> bool:
        if not node.flags & TRACKED:
            return True
        traits = traits_of(node)  # `backward()` releases it later, and a read must change nothing
        return is_read and (traits is None or traits.is_concentrated)

    found = [x for x in kept if x.flags & (EXPONENTIAL | mode.watching) == EXPONENTIAL]
    found = list(filter(is_losing, found))
    if all(node.size < SMALLEST_STREAMED for node in found):
        return found
    return list(compress(found, kept_outputs(Program.of(outline.structure([], found)))))
