"""A function with its plan, which reads and writes arrays that are given by address."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from fusile._backends.memory import Buffer, Host
from fusile._base.devices import CPU, DeviceError
from fusile._base.errors import error
from fusile._graph.capture import Capture
from fusile._graph.elementwise import CAST
from fusile._graph.node import SYMBOLIC, Kind, Node, changed_mode, mode, topological
from fusile._graph.sources import placeholder
from fusile._interop.jax.function import OP, Function, tracing
from fusile._interop.residuals import operands
from fusile._runtime import plans
from fusile._runtime.devices import device_for
from fusile._transforms.loop import LOOP, looped

_NOWHERE = Buffer(0)  # stands for an empty array, whose own address may be null


class Executable:
    """It `reads` only some of the function's inputs: the rest matter to derivatives alone."""

    def __init__(self, function: Function) -> None:
        with tracing([]), changed_mode(recording=SYMBOLIC):
            inputs = [placeholder(*x) for x in function.inputs]
            outputs, checks = function(inputs), mode.trace.checks
            nodes = _without_unread_stacks([*outputs, *checks])
            # Each is written straight to its own place, even if it is an input or is repeated.
            apart = [Node(CAST, (x,), x.shape, x.dtype, k) for k, x in enumerate(nodes)]
        self._capture = capture = Capture(apart)
        if (device := device_for(capture)) is not CPU:
            message = f"the function uses a tensor on {device!r}, and only the CPU is supported"
            raise error(DeviceError, OP, message)
        self._plan = plans.plan_for(capture.graph(apart), CPU, is_hot=True) if apart else None
        places = {x: k for k, x in enumerate(inputs)}
        self.reads = [places[x] for x in capture.inputs if x in places]
        self._constants = [x.buffer for x in capture.inputs]  # or None for an input
        self._scalars = [x.attrs for x in capture.scalars]
        self._check_sizes = [x.nbytes for x in checks]

    def __call__(self, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """On the addresses of the inputs that it reads, and of all the outputs, in C order."""
        if self._plan is not None:
            given, spare = iter(inputs), list(map(Buffer, self._check_sizes))
            row = [next(given) if x is None else x.address for x in self._constants]
            row += [*outputs, *[x.address for x in spare]]
            turns = np.array([[at or _NOWHERE.address for at in row]], np.int64)
            plans.repeat(self._plan, self._capture, Host, turns, self._scalars)


def _without_unread_stacks(outputs: list[Node]) -> list[Node]:
    """The values again, from loops that do not save each step for a gradient that nobody takes."""
    order = topological(outputs, operands)
    read: defaultdict[Node, list[Node]] = defaultdict(list)
    for node in order:
        if node.op.kind is Kind.RESULT and node.buffer is None:
            read[node.inputs[0]].append(node)
    saving = {x for x in read if x.op is LOOP and x.buffer is None and x.attrs[1].saved is not None}
    if not saving:
        return outputs
    new: dict[Node, Node] = {}
    for node in order:
        if node in saving:
            found = _stacking(node, [new[x] for x in node.inputs], {x.attrs for x in read[node]})
            new |= {x: found[x.attrs] for x in read[node]}
        elif node not in new:
            inputs = [new[x] for x in operands(node)]
            if inputs and node.op.kind is Kind.ALIAS:
                new[node] = inputs[0]
            else:
                new[node] = node.with_inputs(inputs) if inputs else node
    return [new[x] for x in outputs]


def _stacking(loop: Node, inputs: list[Node], wanted: set[int]) -> dict[int, Node]:
    """The loop on other inputs. It gives its carries and the wanted results, by position."""
    body = loop.attrs[1]
    initial, arrays, constants = body.split(inputs)
    places = sorted({*range(body.carries), *wanted})

    def step(carries: list[Node], pick: Callable[[Node], Node]) -> list[Node]:
        found = body.graph([*carries, *map(pick, arrays), *constants])
        return _without_unread_stacks([found[k] for k in places])

    return dict(zip(places, looped(step, initial, body.steps)))
