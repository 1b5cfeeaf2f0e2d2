"""Computes pending nodes: when they are read, and when too much work has piled up."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._base import locks, settings
from fusile._base.caches import QuickCache
from fusile._base.collector import paused_collector
from fusile._base.devices import CPU, in_use
from fusile._base.dtypes import DType
from fusile._base.errors import TraceError, error
from fusile._graph.capture import Capture
from fusile._graph.failures import Failure
from fusile._graph.movement import RESHAPE
from fusile._graph.node import EXPONENTIAL, NEVER, SPENT, SYMBOLIC, TRACKED, Kind, Node, mode
from fusile._graph.sources import SCALAR, TWINNED, data, is_leaf
from fusile._graph.stabilise.traits import traits_of
from fusile._lazy.fingerprints import fingerprint
from fusile._lazy.form_saving import FormSaver
from fusile._lazy.jobs import BYTES_PER_TICK, Job, Survey
from fusile._lazy.liveness import is_unshared, references_at
from fusile._runtime import plans
from fusile._runtime.devices import moved

# Work that has been pending for this many ticks is evaluated. It depends on the program alone, and
# a step that starts from evaluated tensors starts afresh, so each step is cut in the same places.
BUDGET = 2048
# Writes are evaluated sooner: a loop of them then repeats one small plan.
WRITE_BUDGET = 128
WORTH_DONATING = 1 << 20  # in bytes, where a write in place costs a plan of its own

_ALIAS = Kind.ALIAS
_surveys = QuickCache(plans.CACHED_NODES)  # by the part of a fingerprint that has no sizes
_jobs = QuickCache(plans.CACHED_SIZED_NODES)  # by survey, and the other part


def from_array(array: Any, dtype: DType) -> Node:
    """A snapshot."""
    mode.clock += array.nbytes // BYTES_PER_TICK
    mode.allocated += array.nbytes
    return data(Buffer.copy_of(array, dtype), array.shape, dtype)


def to_array(node: Node) -> Any:
    """The value, as a read-only NumPy array that will never change."""
    if node.buffer is None:
        evaluate([node])
    return node.buffer.array(node.shape, node.dtype)


def to_number(node: Node) -> Any:
    """Its one element."""
    if node.buffer is None:
        evaluate([node])
    return node.buffer.item(node.dtype)


def account(node: Node, budget: int = BUDGET) -> None:
    """Count an op that the user asked for, and evaluate it if its work is overdue."""
    mode.clock = now = mode.clock + 1
    if node.born > now:
        node.born = now
    elif now - node.born > budget and not node.flags & SYMBOLIC:
        if mode.trace is not None and mode.trace.jit is not None:  # its sizes may be symbolic
            return
        _evaluate([node], 0)


def forget_plans() -> None:
    """Empty the caches in memory, so that the next graphs are planned as if they were the first."""
    with locks.graph:
        _surveys.clear()
        _jobs.clear()
        plans.forget()


def evaluate(nodes: Iterable[Node]) -> None:
    required = []
    for node in nodes:
        if mode.trace is not None and mode.trace.jit is not None and not node.flags & SYMBOLIC:
            mode.trace.jit.specialise_behind(node)
        if node.buffer is None and not _borrow_buffer(node):
            required.append(node)
            if node.flags & SYMBOLIC:
                message = (
                    "this tensor has no value while jit, vmap or scan is tracing, so Python cannot "
                    "print it, branch on it or take a shape from it; use fs.where, or return it"
                )
                raise error(TraceError, "read", message)
    if len(required) > 1:
        required = list(dict.fromkeys(required))
    if in_use:  # each device's results are computed there
        for device in dict.fromkeys(node.device or CPU for node in required):
            if own := [x for x in required if (x.device or CPU) is device and x.buffer is None]:
                _evaluate(own, len(own))
    elif required:
        _evaluate(required, len(required))


def _borrow_buffer(node: Node) -> bool:
    """Give a node its value without a plan, if it is a number or has an evaluated node's bytes."""
    source = node
    while source.op is RESHAPE or source.op.kind is _ALIAS:
        inputs = source.inputs
        if source.buffer is not None or source.op is TWINNED:
            break
        source = inputs[0]
    buffer = source.buffer
    if buffer is None and source.op is SCALAR and not node.flags & SYMBOLIC:
        buffer = Buffer.copy_of(np.asarray(source.attrs, source.dtype), source.dtype)
    if buffer is None or (node.flags & EXPONENTIAL and (source.inputs or source.saved_form)):
        return False
    traits_of(node)
    settle(node, buffer)
    return True


def _evaluate(roots: Sequence[Node], required: int) -> None:
    """All of the roots are required, or there is one, which is kept unless it is streamed."""
    with locks.graph:
        nodes, pending, words, sizes = fingerprint(roots)
        if (survey := _surveys.get(key := (required, *words))) is None:
            with paused_collector():
                survey = Survey(nodes, pending, words[len(words) - len(pending) :], required)
            _surveys.put(key, survey, len(nodes))
        job, capture = _jobs.get(key := (survey, settings.backend, *sizes)), None
        if job is None or mode.observer is not None:
            job = Job(survey, nodes)
            capture, job.capture = job.capture, None
            if job.is_general:
                _jobs.put(key, job, len(nodes))
            if mode.observer is None:
                capture = None  # or its nodes would look as if they were still wanted
        plan, inputs, scalars, saved_forms = job.plan, job.inputs, job.scalars, None
        if job.overwritable:
            dead, saved_forms = _dead_inputs(job, nodes, capture)
            if dead:
                plan, inputs, scalars = job.overwriting(dead)
        spare = _spare_inputs(job, nodes) if job.reusable and plan is job.plan else []
        given = [nodes[k].buffer for k in inputs], [nodes[k].attrs for k in scalars], spare
        if spare or plan is not job.plan:  # no other thread may reach what is being overwritten
            return _run(job, plan, nodes, given, capture, saved_forms)
    _run(job, plan, nodes, given, capture, saved_forms)


def _run(
    job: Job, plan: Plan, nodes: list[Node], given: Any, capture: Any, saved_forms: Any
) -> None:
    (arrays, numbers, spare), extras = given, job.extras
    outputs: list[Buffer] = []
    try:
        if capture is None:
            plan.run(arrays, numbers, outputs, None, spare)
        else:
            plans.run(plan, capture, outputs, arrays, numbers)
    except Failure as failure:
        raise failure.at(plans.sites(Capture(nodes[: job.roots]))[failure.position]) from None
    finally:
        if outputs or not job.stored:
            with locks.graph:
                if extras.stop > extras.start and plan is job.plan:
                    guarded = [nodes[k] for k in job.guarded]
                    saved_forms = job.form_saver.saved_forms(guarded, iter(outputs[extras]))
                    del outputs[extras]
                _take_results(job, nodes, outputs, saved_forms)


def _dead_inputs(job: Job, nodes: list[Node], capture: Any) -> tuple[tuple[int, ...], Any]:
    """The inputs that may be overwritten, and the forms that must be saved before they are."""
    own = 0 if capture is None else 2  # a capture's references to an input
    dead = [k for k, uses in job.overwritable.items() if references_at(nodes, k) == uses + own]
    dead = [k for k in dead if is_unshared(nodes[k])]
    if job.extras.start == job.extras.stop:
        return tuple(dead), None
    if sum(nodes[k].nbytes for k in dead) < WORTH_DONATING:
        return (), None
    guarded = [nodes[k] for k in job.guarded]
    form_saver, extras = FormSaver.of(guarded)
    saved_forms = form_saver.saved_forms(guarded, iter(plans.compute(extras)))
    return tuple([k for k in dead if is_unshared(nodes[k])]), saved_forms


def _spare_inputs(job: Job, nodes: list[Node]) -> list[int]:
    """The plan's inputs whose memory its results may have."""
    dead = [(place, k) for place, k, uses in job.reusable if references_at(nodes, k) == uses]
    return [place for place, k in dead if is_unshared(nodes[k])]


def _take_results(job: Job, nodes: list[Node], outputs: list[Buffer], saved_forms: Any) -> None:
    for k in saved_forms or ():
        nodes[job.guarded[k]].saved_form = saved_forms[k]
    for k in job.tracked:  # notice what no longer leads to a tensor that wants a gradient
        behind = 0
        for source in nodes[k].inputs:
            behind |= source.flags
        if not behind & TRACKED:
            spend(nodes[k], behind & SPENT)
    for k, buffer in zip(job.stored, outputs):
        settle(nodes[k], buffer)
    mode.allocated += job.nbytes
    if job.ticks:
        mode.clock += job.ticks
    if job.groups and outputs:
        buffers = iter(outputs[len(job.stored) :])
        for k in job.groups:
            settle(nodes[k], tuple([next(buffers) for _ in nodes[k].attrs[0]]))


def spend(node: Node, mark: int = SPENT) -> None:
    """Release a node's history, as far as its value allows. Without the mark it is a constant."""
    node.flags = node.flags & ~(TRACKED | SPENT) | mark
    node.written = None
    if node.buffer is not None and not node.flags & mode.watching:
        node.inputs = ()


def settle(node: Node, buffer: Any) -> None:
    node.buffer = moved(buffer, node) if in_use else buffer
    node.born = NEVER
    flags = node.flags
    if not flags or (not flags & mode.watching and (not flags & TRACKED or is_leaf(node))):
        node.inputs = ()
