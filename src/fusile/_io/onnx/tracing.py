"""One call of a function as a graph of primitives, with no effect on any tensor."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from fusile._base.errors import error
from fusile._graph.elementwise import cast
from fusile._graph.node import Node, changed_mode, mode, topological
from fusile._graph.sources import placeholder
from fusile._io.onnx.axes import OP, Layout
from fusile._io.onnx.guards import FreeSizes, Guard, check_squeezed
from fusile._io.onnx.numbers import SizeDependence
from fusile._tensor.gradients import no_grad
from fusile._tensor.live import Live
from fusile._tensor.operands import as_node, number_kind
from fusile._tensor.storage import hold, read
from fusile._tensor.tensor import Tensor
from fusile._tensor.tracing import follow
from fusile._transforms import trees
from fusile._transforms.jit.inputs import Untraceable, with_saved_forms
from fusile._transforms.jit.script import Origin
from fusile._transforms.jit.trace import Trace


class Traced(NamedTuple):
    inputs: list[Node]
    outputs: list[Node]
    weights: dict[Node, tuple[str | None, Node]]  # by their stand-ins: a label and a value
    changed: list[str]  # the state that it wrote to, in words
    # For each symbol, by its atom's number: an input and its axis, or a node that computes it.
    symbols: dict[int, tuple[Node, int | None]]
    definitions: dict[Node, Node]  # for the numbers and arrays that Python made from sizes
    checks: list[Guard]


class Call:
    """A function and its example arguments, among which each tensor is an input."""

    def __init__(self, function: Callable[..., Any], arguments: Any) -> None:
        self._function = function
        self._leaves, self._layout = trees.flatten(arguments)
        self.examples = [x for x in self._leaves if isinstance(x, Tensor)]
        self._labels = _labels(_owner(function))

    def trace(self, layouts: Sequence[Layout], lengths: dict[str, int]) -> Traced:
        """A graph for all lengths of the free axes, from a trace at these, or `SizeDependence`."""
        with self._tracing() as sizes:
            inputs, outputs = self._run(sizes, layouts, lengths)
            traced = self._described(sizes, inputs, outputs)
        if sizes.refusal is not None:
            raise SizeDependence(*sizes.refusal)
        for k, guard in enumerate(traced.checks):
            if guard.may_branch and not self._raises_unless(k, layouts, lengths):
                reason = "the function does other ops at other lengths"
                raise SizeDependence(reason, guard.site)
        return traced

    @contextmanager
    def _tracing(self, flipped: int | None = None) -> Iterator[FreeSizes]:
        function = self._function
        try:
            with _evaluating(_owner(function)), no_grad(), Trace(function, (), {}) as trace:
                trace.sizes = sizes = FreeSizes(trace, flipped)
                yield sizes
        except Untraceable as reason:
            raise error(ValueError, OP, f"the function cannot be traced: {reason}") from None

    def _run(
        self, sizes: FreeSizes, layouts: Sequence[Layout], lengths: dict[str, int]
    ) -> tuple[list[Node], list[Node]]:
        """The inputs and the outputs."""
        free: dict[Any, Any] = {name: sizes.free_axis(name, n) for name, n in lengths.items()}
        shapes = [tuple([free.get(n, n) for n in layout]) for layout in layouts]
        inputs = [placeholder(shape, x.dtype) for shape, x in zip(shapes, self.examples)]
        tensors = map(hold, inputs)
        leaves = [next(tensors) if isinstance(x, Tensor) else x for x in self._leaves]
        args, kwargs = trees.unflatten(self._layout, leaves)
        return inputs, _outputs(follow(self._function)(*args, **kwargs))

    def _raises_unless(self, guard: int, layouts: Sequence[Layout], lengths: Any) -> bool:
        """Whether the function raises, with no further op, if a guard does not hold."""
        try:
            with self._tracing(guard) as sizes:
                self._run(sizes, layouts, lengths)
        except SizeDependence:
            return False
        except Exception:
            return sizes.flipped_at == mode.clock
        return False

    def _described(self, sizes: FreeSizes, inputs: list[Node], outputs: list[Node]) -> Traced:
        trace, numbers = sizes.trace, sizes.numbers
        weights: dict[Node, tuple[str | None, Node]] = {}
        definitions: dict[Node, Node] = {}
        for source in trace.sources:
            if Origin.SIZES in trace.script.origin(source.name):
                definitions[source.first] = numbers.node_for(source.name)
                continue
            with changed_mode(trace=None):
                values = with_saved_forms([read(source.real)])
            stand_ins = with_saved_forms([source.first])
            weights |= {x: (None, value) for x, value in zip(stand_ins, values)}
            weights[source.first] = self._labels.get(id(source.real)), values[0]
        order = topological(outputs, lambda x: x.inputs if x.buffer is None else ())
        check_squeezed(trace.squeezed, order)
        sites = {x: node.site for node in order for x in node.inputs}
        for x in order:
            if type(x.attrs) is Live:
                definitions[x] = cast(numbers.node_for(x.attrs.name, sites.get(x)), x.dtype)
        axes = {id(n): (x, a) for x in inputs[::-1] for a, n in enumerate(x.shape)}
        symbols: dict[int, Any] = {
            k: axes.get(id(sizes.named(name))) or (numbers.node_for(name), None)
            for k, atom in enumerate(sizes.atoms)
            if atom.function is None
            for name in atom.operands
        }
        changed = [
            repr(self._labels[id(x.real)]) if id(x.real) in self._labels else "a tensor outside it"
            for x in trace.sources  # a parameter may be clipped in any mode, as by `max_norm`
            if x.proxy._node is not x.first
            and not x.real.requires_grad
            and x.first not in definitions
        ]
        return Traced(inputs, outputs, weights, changed, symbols, definitions, sizes.guards)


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
