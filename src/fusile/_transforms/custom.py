"""`custom_vjp`: a function with a gradient rule of the user's own."""

import inspect
import threading
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

from fusile._base.dtypes import INEXACT
from fusile._base.errors import error
from fusile._base.pickling import Wrapper
from fusile._graph.batching import batch_all, example
from fusile._graph.elementwise import conj
from fusile._graph.movement import batch_size, full, sum_to
from fusile._graph.node import HISTORY, Kind, Node, Primitive, mode, topological
from fusile._graph.sources import identity, redirect, results, several
from fusile._tensor.functions.escapes import covered_by_rule
from fusile._tensor.operands import as_node, fitted
from fusile._tensor.storage import hold, read, wrap
from fusile._tensor.tensor import Tensor
from fusile._tensor.tracing import fetch, follow
from fusile._transforms import trees

# From the results' cotangents and the node's inputs, to the inputs' cotangents. None is zero.
Rule: TypeAlias = Callable[[list[Node | None], Sequence[Node]], list[Node | None]]


def _pullback(g: dict[int, Node], node: Node, inputs: Sequence[Node], wanted: Any) -> Any:
    return node.attrs[1]([g.get(k) for k in range(len(node.attrs[0]))], inputs)


def _batch(node: Node, inputs: Sequence[Node], batched: Sequence[bool]) -> Node:
    (types, inner), size = node.attrs, batch_size(inputs, batched)

    def rule(cotangents: list[Node | None], inputs: Sequence[Node]) -> list[Node | None]:
        owner = object()
        operands = [example(x, owner) if marked else x for x, marked in zip(inputs, batched)]
        parts = inner([g and example(g, owner) for g in cotangents], operands)
        found = iter(batch_all([part for part in parts if part], owner, size))
        return [part and sum_to(next(found), x.shape) for part, x in zip(parts, inputs)]

    return several(CUSTOM, inputs, [((size, *shape), dtype) for shape, dtype in types], rule)


# It is never computed: gradients are redirected to it from values that are.
CUSTOM = Primitive("custom_vjp", Kind.HOST, NotImplemented, _pullback, _batch)


class _Split:
    """A tree with its tensors taken out, so that they can be the inputs of a node."""

    def __init__(self, tree: Any) -> None:
        leaves, self.layout = trees.flatten(tree)
        self.is_tensor = [isinstance(x, Tensor) for x in leaves]
        self._others = [None if isinstance(x, Tensor) else x for x in leaves]

    @staticmethod
    def nodes(tree: Any) -> list[Node]:
        return [read(x) for x in trees.flatten(tree)[0] if isinstance(x, Tensor)]

    def filled(self, nodes: Sequence[Node]) -> Any:
        tensors = map(hold, nodes)
        leaves = [next(tensors) if taken else x for x, taken in zip(self._others, self.is_tensor)]
        return trees.unflatten(self.layout, leaves)


class custom_vjp(Wrapper):
    """A function whose gradient is given by `defvjp`.

    The arguments in `nondiff_argnums` get no gradient, and are passed first to the backward rule.
    """

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        super().__init__(function)
        self._fixed = sorted(nondiff_argnums)
        self._rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None
        self._running = threading.local()

    def _recipe(self) -> tuple[Any, ...]:
        return type(self), (self._function, self._fixed), {"_rules": self._rules}

    def defvjp(self, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
        """`forward(*args)` gives `(value, saved)`, and `backward(saved, g)` a tuple of gradients.

        There is one for each argument. None stands for zeros.
        """
        self._rules = forward, backward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            bound = inspect.signature(self._function).bind(*args, **kwargs)
            bound.apply_defaults()
            if bound.kwargs:
                raise error(TypeError, "custom_vjp", "keyword-only arguments are not supported")
            args = bound.args
        function = follow(self._function)
        inputs, arguments = list(map(identity, _Split.nodes(args))), _Split(args)
        if not any(x.flags & HISTORY for x in inputs):
            return function(*args)
        if fetch(attrgetter("_rules"), self) is None:
            raise error(RuntimeError, "custom_vjp", "call defvjp before taking a gradient")
        # The forward rule may call this function. That call needs the rule only for a second
        # derivative, so it runs it then, and the recursion ends.
        is_late = getattr(self._running, "forward", False)
        args = arguments.filled(inputs)
        with covered_by_rule() as escaped:
            value, saved = (function(*args), None) if is_late else self._forward(args)
        leaves, layout = trees.flatten(value)
        values, residuals, count = (
            [as_node("custom_vjp", x) for x in leaves],
            _Split(saved),
            len(inputs),
        )
        _check_closure(values + escaped, inputs)
        is_cut = bool(escaped) and _has_new_floats(saved, inputs)

        def rule(cotangents: list[Node | None], operands: Sequence[Node]) -> list[Node | None]:
            args = arguments.filled(operands[:count])
            with covered_by_rule() as escaped:
                saved = self._forward(args)[1] if is_late else residuals.filled(operands[count:])
            if is_cut or (escaped and _has_new_floats(saved, operands)):
                _check_last_derivative(operands[:count])
            given = [
                hold(conj(g) if g else full(shape, 0, dtype))
                for g, (shape, dtype) in zip(cotangents, types)
            ]
            parts = self._backward(args, saved, trees.unflatten(layout, given))
            return parts + [None] * (len(operands) - count)

        types = [(x.shape, x.dtype) for x in values]
        histories = results(several(CUSTOM, inputs + _Split.nodes(saved), types, rule))
        return trees.unflatten(layout, [wrap(redirect(*pair)) for pair in zip(values, histories)])

    def _forward(self, args: Sequence[Any]) -> tuple[Any, Any]:
        assert self._rules
        before, self._running.forward = getattr(self._running, "forward", False), True
        try:
            result = follow(self._rules[0])(*args)
        finally:
            self._running.forward = before
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise error(TypeError, "custom_vjp", "the forward rule must return (value, saved)")
        return result[0], result[1]

    def _backward(self, args: Sequence[Any], saved: Any, cotangent: Any) -> list[Node | None]:
        """A gradient or None for each tensor among the arguments."""
        assert self._rules
        given = follow(self._rules[1])(*[args[k] for k in self._fixed], saved, cotangent)
        places = [k for k in range(len(args)) if k not in self._fixed]
        given = given if isinstance(given, tuple) else (given,)
        if len(given) != len(places):
            message = f"the backward rule gave {len(given)} gradients for {len(places)} arguments"
            raise error(TypeError, "custom_vjp", message)
        by_place, parts = dict(zip(places, given)), []
        for k, argument in enumerate(args):
            leaves, layout = trees.flatten(argument)
            found = trees.flatten_like("custom_vjp", "a gradient", by_place.get(k), layout, True)
            parts += [_gradient(g, x) for g, x in zip(found, leaves) if isinstance(x, Tensor)]
        return parts


def _gradient(given: Any, argument: Tensor) -> Node | None:
    if given is None or argument.dtype not in INEXACT:
        return None
    node = as_node("custom_vjp", given, argument.dtype)
    if node.shape not in ((), argument.shape):
        message = f"the backward rule gave shape {node.shape} for an argument of {argument.shape}"
        raise error(ValueError, "custom_vjp", message)
    return fitted("custom_vjp", conj(node), argument.shape, argument.dtype)


def _has_new_floats(saved: Any, inputs: Sequence[Node]) -> bool:
    """Whether any saved value could depend on the arguments, without being one of them."""
    return any(
        (isinstance(x, float | complex) or getattr(x, "dtype", None) in INEXACT)
        and not (isinstance(x, Tensor) and read(x) in inputs)
        for x in trees.flatten(saved)[0]
    )


def _check_last_derivative(inputs: Sequence[Node]) -> None:
    if any(x.flags & mode.watching & mode.recording for x in inputs):
        message = (
            "the forward rule saved values from NumPy, which have no gradient for a second "
            "derivative; save the arguments, and use fusile's functions in the backward rule"
        )
        raise error(TypeError, "custom_vjp", message)


def _check_closure(values: list[Node], inputs: list[Node]) -> None:
    flags, given = mode.recording & HISTORY, set(inputs)

    def sources(node: Node) -> list[Node]:
        return [] if node in given else [x for x in node.inputs if x.flags & flags]

    for node in topological([x for x in values if x.flags & flags], sources):
        if node not in given and not sources(node):
            message = "the function uses a tensor that needs a gradient; pass it as an argument"
            raise error(TypeError, "custom_vjp", message)
