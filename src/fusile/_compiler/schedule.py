"""The compiler from end to end."""

from fusile._compiler.ir import Schedule
from fusile._compiler.kernels import Kernels
from fusile._compiler.lowering import Lowering
from fusile._compiler.memory import pack
from fusile._compiler.overwriting import first_safe_step, reusable_inputs
from fusile._compiler.pairs import without_complex
from fusile._compiler.placement import place, under_reshapes
from fusile._compiler.simplify import simplify, without_units
from fusile._compiler.stage import Expressions, Role, Slab
from fusile._compiler.streaming import fuse
from fusile._compiler.thresholds import Machine
from fusile._graph.growth import streamed_nodes
from fusile._graph.node import Node, changed_mode
from fusile._graph.program import Program


def schedule(program: Program, machine: Machine) -> Schedule:
    program = without_complex(program)
    with changed_mode(recording=0):
        roots = simplify(program.outputs, machine)
    # An input is overwritten only if nothing can fail after that.
    found = _schedule(program, machine, roots, set(program.donated)) if program.donated else None
    return found or _schedule(program, machine, roots, set())  # type: ignore[return-value]


def _schedule(
    program: Program, machine: Machine, roots: list[Node], donated: set[Node]
) -> Schedule | None:
    outputs = [under_reshapes(node) for node in roots]
    inputs = {x: Slab(without_units(x.shape), x.dtype, Role.INPUT, node=x) for x in program.inputs}
    scalars = {x: Slab((), x.dtype, Role.SCALAR, node=x) for x in program.scalars}
    protected = {*outputs, *scalars, *inputs} - (donated - set(outputs))
    inlined: set[Node] = set()
    while True:
        placement, expressions = place(roots, inlined, checks_first=bool(donated)), Expressions()
        lowering = Lowering(placement, expressions, inputs | scalars, protected, machine)
        results = [lowering.homes[node] for node in outputs]
        for slab in results:
            slab.role = Role.OUTPUT if slab.role is Role.TEMPORARY else slab.role
        for stage in lowering.stages if donated else ():
            stage.is_fenced = stage.can_fail
            stage.alone |= stage.can_fail
        streamed = {
            x for x in streamed_nodes(placement.order) if x.nbytes >= machine.streamed_bytes
        }
        groups, spilled = fuse(lowering.stages, streamed, expressions, machine)
        # A huge value that no tiling keeps in scratch is better not stored at all.
        regretted = {slab.node for slab in spilled if slab.node in placement.by_choice}
        if not regretted:
            break
        inlined |= regretted
    kernels = Kernels(groups)
    steps, safe = kernels.steps, first_safe_step(kernels.stages)
    overwriting = [k for k, x in enumerate(steps) if any(s.role is Role.INPUT for s in x.writes)]
    if overwriting and safe and (overwriting[0] < safe or machine.runs_on_after_failure):
        return None
    reusable, first = reusable_inputs(steps, kernels.stages, results)
    temporaries = [[s for s in x.reads + x.writes if s.role is Role.TEMPORARY] for x in steps]
    return Schedule(
        steps,
        list(inputs.values()),
        list(scalars.values()),
        results,
        pack(temporaries),
        kernels.scratch_bytes,
        reusable,
        min([first, *overwriting]),
        kernels.spare_loops(),
    )
