"""The compiler from end to end."""

from fusile._compiler.ir import Schedule
from fusile._compiler.kernels import Kernels
from fusile._compiler.lowering import Lowering
from fusile._compiler.memory import pack
from fusile._compiler.placement import place, under_reshapes
from fusile._compiler.simplify import simplify, without_units
from fusile._compiler.stage import Expressions, Role, Slab
from fusile._compiler.streaming import fuse
from fusile._compiler.thresholds import CPU, Machine
from fusile._graph.growth import kept_outputs, streamed_nodes
from fusile._graph.indexing import CHECK_INDEX
from fusile._graph.node import Kind, Node, changed_mode
from fusile._graph.program import Program


def schedule(program: Program, machine: Machine = CPU) -> Schedule:
    kept = kept_outputs(program)
    with changed_mode(recording=0):
        roots = simplify(program.required + [x for x, keep in zip(program.optional, kept) if keep])
    outputs = [under_reshapes(node) for node in roots]
    inputs = {x: Slab(without_units(x.shape), x.dtype, Role.INPUT, node=x) for x in program.inputs}
    scalars = {x: Slab((), x.dtype, Role.SCALAR, node=x) for x in program.scalars}
    inlined: set[Node] = set()
    while True:
        placement, expressions = place(roots, inlined), Expressions()
        # An input is overwritten only if nothing can fail halfway, and nothing still wants it.
        can_fail = any(x.op is CHECK_INDEX or x.op.kind is Kind.HOST for x in placement.order)
        donated = set() if can_fail or not all(kept) else set(program.donated)
        protected = {*outputs, *scalars, *inputs} - (donated - set(outputs))
        lowering = Lowering(placement, expressions, inputs | scalars, protected, machine)
        results = [lowering.homes[node] for node in outputs]
        for slab in results:
            slab.role = Role.OUTPUT if slab.role is Role.TEMPORARY else slab.role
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
    steps = kernels.steps
    temporaries = [[s for s in x.reads + x.writes if s.role is Role.TEMPORARY] for x in steps]
    return Schedule(
        steps,
        list(inputs.values()),
        list(scalars.values()),
        results,
        kept,
        pack(temporaries),
        kernels.scratch_bytes,
        any(slab.role is Role.INPUT for step in steps for slab in step.writes),
        kernels.spare_loops(),
    )
