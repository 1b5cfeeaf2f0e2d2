"""Saves the stable forms of values as they are evaluated. See `stabilise/saved_forms.py`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fusile._backends.memory import Buffer
from fusile._base.dtypes import bool_
from fusile._graph.node import EXPONENTIAL, Node
from fusile._graph.stabilise.saved_forms import SavedForm, SavePlan, fallback_plan, save_plan
from fusile._runtime import plans


class FormSaver:
    """The `SavePlan` of each result, by position, so that it serves any graph built alike."""

    def __init__(self, each: dict[int, SavePlan]) -> None:
        self._each = {k: plan.without_graph() for k, plan in each.items()}
        # A value that is out of range is computed again, so the inputs must not be overwritten.
        self.may_recompute = any(plan.is_safe for plan in each.values())

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> tuple["FormSaver", list[Node]]:
        """The saver for these nodes, and the extra values to compute beside them."""
        found = ((k, save_plan(x)) for k, x in enumerate(nodes) if x.flags & EXPONENTIAL)
        each = {k: plan for k, plan in found if plan}
        return cls(each), [x for plan in each.values() for x in plan.extras]

    def taken_apart(self) -> tuple[Callable[..., "FormSaver"], tuple[Any, ...]]:
        """A function and its arguments, which build it again. `jit` changes the sizes in those."""
        return lambda *each: FormSaver(dict(each)), tuple(self._each.items())

    def outcome(self, extras: Iterator[Buffer]) -> tuple[dict[int, SavedForm], list[int]]:
        """The forms saved from the computed extras, and the nodes that were out of range."""
        saved_forms, unsafe = {}, []
        for k, plan in self._each.items():
            if plan.recipe:
                saved_forms[k] = plan.saved_form(extras)
            if plan.is_safe and not next(extras).item(bool_):
                unsafe.append(k)
        return saved_forms, unsafe

    def saved_forms(self, nodes: Sequence[Node], extras: Iterator[Buffer]) -> dict[int, SavedForm]:
        """Every form, recomputing those out of range. The nodes must still have their inputs."""
        saved_forms, unsafe = self.outcome(extras)
        if unsafe:
            fallbacks = {k: fallback_plan(nodes[k]) for k in unsafe}
            parts = iter(plans.compute([x for plan in fallbacks.values() for x in plan.extras]))
            saved_forms |= {k: plan.saved_form(parts) for k, plan in fallbacks.items()}
        return saved_forms
