"""The ways to run a loop on the CPU in which its inner loops never go back to Python.

A small body is one kernel, and the plans of larger ones are linked. Neither can say which op
failed, so after a failure the caller runs the loop in the ordinary way, which can.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fusile._backends.memory import Host
from fusile._base.devices import CPU
from fusile._base.dtypes import int64
from fusile._graph.conditional import CONDITIONAL
from fusile._graph.node import Node
from fusile._graph.sources import SCALAR
from fusile._runtime import plans
from fusile._transforms.scalar_code import ENDLESS
from fusile._transforms.scalar_loops import Marks, as_one_kernel, control_in, start_numbers

if TYPE_CHECKING:
    from fusile._backends.cpu.nesting import Repetition
    from fusile._transforms.loop import Body

_LEAST_TURNS = 2  # a conditional is a loop of one turn, and gains nothing
_FIRST_TURNS = 1024  # of a `while_loop`, which are taken before it gets a thread for Ctrl-C


def ran_natively(body: Body, inputs: Sequence[int], outputs: Sequence[int]) -> bool:
    """Run a loop on these addresses, if there is such a way."""
    if not body.may_stop and body.steps.number < _LEAST_TURNS:
        return False
    try:
        if body.origin is not None and _ran_each_example(body, inputs, outputs):
            return True
        if _Scalar.single(body).ran(inputs, outputs):
            return True
    except (IndexError, ValueError):
        return False
    if not control_in(body):
        return False
    from fusile._backends.cpu import nesting  # which keeps the compiler out of `import fusile`

    loop = _turn_by_turn(body, _numbers(body, inputs))
    return nesting.run(loop, inputs, outputs, functools.partial(_inner_loop, body))


def _numbers(body: Body, inputs: Sequence[Any]) -> dict[int, Any]:
    """The value of each input that is a Python number, by position."""
    return {k: Host.within(None, inputs[k]).item(x.dtype) for k, x in body.numbers.items()}


def _arrays(body: Body) -> list[int]:
    return [k for k, x in enumerate(body.stand_ins) if x.op is not SCALAR]


class _Scalar(NamedTuple):
    """A loop as scalar code, for some examples."""

    body: Body
    marks: Marks
    examples: int

    @staticmethod
    def single(body: Body) -> _Scalar:
        return _Scalar(body, (False,) * len(body.stand_ins), 1)

    @staticmethod
    def each_example(batched: Body) -> _Scalar:
        assert batched.origin
        return _Scalar(*batched.origin, batched.outputs[0].shape[0])

    def kernel(self, numbers: dict[int, Any], turns: int | None) -> tuple[Any, ...] | None:
        """Its plan, capture and scalars, for up to so many turns, if the body is small enough."""
        body, steps = self.body, self.body.steps.positions
        starts = tuple([(k, numbers[k]) for k in start_numbers(body)])
        if (found := as_one_kernel(body, starts, self.marks, self.examples, turns)) is None:
            return None
        scalars = [*[numbers[k] for k in body.numbers], steps.start, steps.step]
        return plans.plan_for(found[1], CPU), found[0], [*scalars, turns or ENDLESS, self.examples]

    def ran(self, inputs: Sequence[int], outputs: Sequence[int]) -> bool:
        body, numbers = self.body, _numbers(self.body, inputs)
        addresses = [inputs[k] for k in _arrays(body)]
        for turns in (_FIRST_TURNS, None) if body.may_stop else (body.steps.number,):
            if (found := self.kernel(numbers, turns)) is None:
                return False
            plan, capture, scalars = found
            plans.repeat(plan, capture, Host, np.array([[*addresses, *outputs]], np.int64), scalars)
            if body.may_stop and not _integers(outputs[-1], self.examples).any():
                break
            addresses[: body.carries] = outputs[: body.carries]
        return True


def _integers(address: int, count: int = 1) -> Any:
    return Host.within(None, address).array((count,), int64, writable=True)


def _ran_each_example(body: Body, inputs: Sequence[int], outputs: Sequence[int]) -> bool:
    each = _Scalar.each_example(body)
    if not body.may_stop:
        return each.ran(inputs, outputs)
    # The batch has a count of turns and a flag, after those of its examples.
    if not each.ran([*inputs[: each.body.carries], *inputs[body.carries :]], outputs[:-2]):
        return False
    _integers(outputs[-2])[0] = _integers(outputs[-4], each.examples).max()
    _integers(outputs[-1])[0] = 0
    return True


def _turn_by_turn(body: Body, numbers: dict[int, Any]) -> Repetition:
    from fusile._backends.cpu.nesting import Repetition

    steps, arrays = body.steps.positions, _arrays(body)
    carries, walked, constants = body.split([body.stand_ins[k].nbytes for k in arrays])
    stacked = [x.nbytes for x in body.outputs[body.carries :]]
    paces = [0] * len(carries) + walked + [0] * len(constants + carries) + stacked
    walks = [(n * steps.start, n * steps.step) for n in paces]
    plan, turns = (
        plans.plan_for(body.structure, CPU, is_hot=True),
        ENDLESS if body.may_stop else len(steps),
    )
    return Repetition(plan, [*numbers.values()], arrays, turns, carries, walks, body.may_stop)


def _inner_loop(outer: Body, node: Node, addresses: list[int | None]) -> Repetition | None:
    from fusile._backends.cpu.nesting import Repetition

    skipped = int(node.op is CONDITIONAL)
    body, addresses = outer.inside(node), addresses[skipped:]
    if body is None or any(addresses[k] is None for k in body.numbers):
        return None
    numbers = _numbers(body, addresses)
    if body.may_stop or body.steps.number >= _LEAST_TURNS:
        ways = [_Scalar.each_example(body)] if body.origin and not body.may_stop else []
        for way in [*ways, _Scalar.single(body)]:
            if found := way.kernel(numbers, None if body.may_stop else body.steps.number):
                return Repetition(found[0], found[2], _arrays(way.body))
    loop = _turn_by_turn(body, numbers)
    return loop._replace(inputs=[k + skipped for k in loop.inputs], is_conditional=bool(skipped))
