"""One call of a function as a graph of primitives, with no effect on any tensor."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from fusile._base.errors import error
from fusile._graph.node import Node, Shape
from fusile._graph.sources import placeholder
from fusile._tensor.gradients import no_grad
from fusile._tensor.operands import as_node, number_kind
from fusile._tensor.storage import hold, read
from fusile._tensor.tensor import Tensor
from fusile._tensor.tracing import follow
from fusile._transforms import trees
from fusile._transforms.jit.inputs import Untraceable, with_saved_forms
from fusile._transforms.jit.python.calls import OnEntry
from fusile._transforms.jit.trace import Trace

OP = "export_onnx"


class Traced(NamedTuple):
    inputs: list[Node]
    outputs: list[Node]
    weights: dict[Node, tuple[str | None, Node]]  # by their stand-ins: a label and a value
    changed: list[str]  # the state that it wrote to, in words


class Call:
    """A function and its example arguments, among which each tensor is an input."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        self._function = function
        self._leaves, self._layout = trees.flatten(arguments)
        self.examples = [x for x in self._leaves if isinstance(x, Tensor)]
        self._labels = _labels(_owner(function))

    def trace(self, shapes: Sequence[Shape], on_entry: OnEntry | None = None) -> Traced:
        inputs = [placeholder(shape, x.dtype) for shape, x in zip(shapes, self.examples)]
        try:
            with (
                _evaluating(_owner(self._function)),
                no_grad(),
                Trace(self._function, (), {}) as trace,
            ):
                trace.python.on_entry = on_entry
                tensors = map(hold, inputs)
                leaves = [next(tensors) if isinstance(x, Tensor) else x for x in self._leaves]
                args, kwargs = trees.unflatten(self._layout, leaves)
                outputs, sources = _outputs(follow(self._function)(*args, **kwargs)), trace.sources
        except Untraceable as reason:
            raise error(ValueError, OP, f"the function cannot be traced: {reason}") from None
        weights: dict[Node, tuple[str | None, Node]] = {}
        for source in sources:  # the operands of its saved form are inputs too
            stand_ins, values = (
                with_saved_forms([source.first]),
                with_saved_forms([read(source.real)]),
            )
            weights |= {x: (None, value) for x, value in zip(stand_ins, values)}
            weights[source.first] = self._labels.get(id(source.real)), values[0]
        changed = [
            repr(self._labels[id(x.real)]) if id(x.real) in self._labels else "a tensor outside it"
            for x in sources  # a parameter may be clipped in any mode, as by `max_norm`
            if x.proxy._node is not x.first and not x.real.requires_grad
        ]
        return Traced(inputs, outputs, weights, changed)


def _owner(function: Any) -> Any:
    """What may be a module: `function` may be its method, or jitted."""
    owner = getattr(function, "__wrapped__", function)
    return getattr(owner, "__self__", owner)


@contextmanager
def _evaluating(owner: Any) -> Iterator[None]:
    """Takes a module out of training meanwhile. Its own `eval` could change more than the flags."""
    is_training = hasattr(owner, "modules") and getattr(owner, "training", False)
    modules = [x for x in owner.modules() if x.training] if is_training else []
    try:
        for module in modules:
            module.training = False
        yield
    finally:
        for module in modules:
            module.training = True


def _labels(owner: Any) -> dict[int, str]:
    """The names of a module's tensors, by identity."""
    if not hasattr(owner, "named_buffers"):
        return {}
    return {id(x): name for name, x in [*owner.named_parameters(), *owner.named_buffers()]}


def _outputs(result: Any) -> list[Node]:
    leaves = trees.flatten(result)[0]
    if not leaves or not all(isinstance(x, Tensor) or number_kind(x) for x in leaves):
        found = ", ".join(type(x).__name__ for x in leaves) or "nothing"
        raise error(TypeError, OP, f"the function must return tensors, got {found}")
    return [as_node(OP, x) for x in leaves]
