"""A function as it is at one call, so that a host's transforms can run it again later."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from fusile._base.dtypes import INEXACT
from fusile._base.errors import error
from fusile._graph.autodiff import watching
from fusile._graph.node import TRACKED, Node, Shape, changed_mode, mode
from fusile._graph.sources import SCALAR, variable
from fusile._graph.template import Template
from fusile._interop.residuals import is_given
from fusile._tensor.examples import Examples
from fusile._tensor.gradients import plain
from fusile._tensor.operands import as_node
from fusile._tensor.storage import hold, read
from fusile._tensor.tensor import Tensor


class Snapshot(NamedTuple):
    """`function(*captured, *tensors)` gives a list of the tensors among the results."""

    function: Callable[..., list[Tensor]]  # equal graphs share one
    captured: list[Any]  # the numbers and the tensors from outside, as they were
    results: list[Any]  # with a node for each tensor
    differentiable: list[bool]  # for each tensor among them


class _Scope(Examples):
    def random_bits(self, draw: Callable[[Shape], Node], shape: Shape) -> Node:
        message = "here the function cannot draw random numbers; pass the noise as an argument"
        raise error(RuntimeError, self.op, message)


def snapshot(op: str, function: Callable[..., Sequence[Any]], args: Sequence[Any]) -> Snapshot:
    """Trace a function that returns a list. The nodes among `args` stand for its tensors."""
    given, inputs = list(args), []
    recording = mode.recording & ~TRACKED
    with _Scope(op, 1).inside(), changed_mode(recording=recording), watching() as flag:
        for k, x in enumerate(args):
            if isinstance(x, Node):
                inputs.append(variable(x, flag) if x.dtype in INEXACT else x)
                given[k] = hold(inputs[-1])
        results = [read(x) if isinstance(x, Tensor) else x for x in function(*given)]
        outputs = [x for x in results if isinstance(x, Node)]
        template = Template(inputs, outputs, lambda x: x.op is not SCALAR and not is_given(x))
    nodes, template.captured = template.captured, []
    captured = [x.attrs if x.op is SCALAR else hold(plain(x)) for x in nodes]
    rebuilt = _rebuilding(op, template, tuple([x.dtype for x in nodes]))
    return Snapshot(rebuilt, captured, results, [bool(x.flags & flag) for x in outputs])


@functools.lru_cache(64)
def _rebuilding(op: str, template: Template, dtypes: tuple[Any, ...]) -> Callable[..., Any]:
    def rebuilt(*args: Any) -> list[Tensor]:
        captured = [as_node(op, x, dtype) for x, dtype in zip(args, dtypes)]
        return list(map(hold, template([*map(read, args[len(dtypes) :]), *captured])))

    return rebuilt
