"""Derivatives of functions, with JAX's names and conventions."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from fusile._base.dtypes import COMPLEXES, FLOATS, INEXACT
from fusile._base.errors import error
from fusile._graph.elementwise import conj
from fusile._graph.movement import full
from fusile._graph.node import HISTORY, Node, mode
from fusile._graph.sources import identity
from fusile._tensor.backward import check_gradients
from fusile._tensor.operands import as_int, as_node
from fusile._tensor.storage import hold, read
from fusile._tensor.tensor import Tensor
from fusile._tensor.tracing import follow
from fusile._transforms import trees
from fusile._transforms.linearisation import Linearisation

Function: TypeAlias = Callable[..., Any]
Argnums: TypeAlias = int | Sequence[int]


class _Call:
    """One call of a user's function of one tree, ready to be differentiated."""

    def __init__(self, op: str, function: Function, primal: Any, has_aux: bool) -> None:
        self._op, self._function, self._has_aux = op, function, has_aux
        leaves, self.input_layout = trees.flatten(primal)
        self.linear = Linearisation(self._run, [self._differentiable(x) for x in leaves])
        self.value = self.as_outputs(self.linear.outputs)
        self.aux = [trees.map_leaves(_released, x) for x in self._aux]  # one tree or none

    def _differentiable(self, leaf: Any) -> Node:
        node = as_node(self._op, leaf)
        if node.dtype not in INEXACT:
            message = f"only floats have gradients, got an argument of {node.dtype}"
            raise error(TypeError, self._op, message)
        return node

    def _run(self, variables: list[Node]) -> list[Node]:
        result, self._aux = self._function(self.as_inputs(variables)), []
        if self._has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                raise error(TypeError, self._op, "with has_aux, the function must return a pair")
            result, *self._aux = result
        leaves, self.output_layout = trees.flatten(result)
        return [as_node(self._op, x) for x in leaves]

    def as_inputs(self, nodes: Sequence[Node]) -> Any:
        return trees.unflatten(self.input_layout, map(hold, nodes))

    def pulled(self, cotangents: Sequence[Node | None]) -> Any:
        """JAX's complex cotangents are the conjugates of the graph's, which are PyTorch's."""
        found = self.linear.pull([g and conj(g) for g in cotangents])
        check_gradients(self.linear.tape, found)
        return self.as_inputs(list(map(conj, found)))

    def as_outputs(self, nodes: Sequence[Node]) -> Any:
        return trees.unflatten(self.output_layout, map(hold, nodes))

    def matching(
        self, what: str, tree: Any, layout: trees.Layout, nodes: list[Node]
    ) -> list[Node | None]:
        """A tangent or cotangent for each of `nodes`."""
        found: list[Node | None] = []
        for leaf, like in zip(trees.flatten_like(self._op, what, tree, layout), nodes):
            is_zero = leaf is None or like.dtype not in INEXACT
            found.append(node := None if is_zero else as_node(self._op, leaf, like.dtype))
            if node and node.shape != like.shape:
                message = f"{what} has shape {node.shape} where {like.shape} is needed"
                raise error(ValueError, self._op, message)
        return found


def _released(leaf: Any) -> Any:
    """Without the history of a differentiation that is over."""
    if isinstance(leaf, Tensor) and (node := read(leaf)).flags & HISTORY & ~mode.recording:
        return hold(identity(node))
    return leaf


def _of_arguments(
    op: str, function: Function, argnums: Argnums, has_aux: bool, finish: Callable[[_Call], Any]
) -> Function:
    """A function that calls `function`, watching the arguments that `argnums` names."""
    if not callable(function):
        raise error(TypeError, op, f"expected a function, got {type(function).__name__}")
    is_single = not isinstance(argnums, tuple | list | range)
    numbers = [as_int(op, k, "argnums") for k in ([argnums] if is_single else argnums)]  # type: ignore[union-attr]

    @functools.wraps(function, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        places = [k % len(args) for k in numbers if -len(args) <= k < len(args)]
        if len(set(places)) < len(numbers):
            message = f"argnums {argnums} must name different ones of {len(args)} arguments"
            raise error(TypeError, op, message)

        def partial(chosen: Any) -> Any:
            replaced = dict(zip(places, [chosen] if is_single else chosen))
            return follow(function)(*[replaced.get(k, x) for k, x in enumerate(args)], **kwargs)

        primals = tuple([args[k] for k in places])
        return finish(_Call(op, partial, primals[0] if is_single else primals, has_aux))

    return derivative


def _gradient(op: str, call: _Call) -> Any:
    outputs = call.linear.outputs
    if call.output_layout is not None or outputs[0].size != 1 or outputs[0].dtype not in FLOATS:
        got = trees.describe(call.output_layout)
        got = f"{outputs[0].dtype}{list(outputs[0].shape)}" if got == "*" else got
        message = f"the function must return one float, got {got}; sum it, or see has_aux"
        raise error(TypeError, op, message)
    return call.pulled([full(outputs[0].shape, 1, outputs[0].dtype)])


def _with_aux(result: Any, call: _Call) -> Any:
    return (result, *call.aux) if call.aux else result


def grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """The gradient of a function that returns one float, for the arguments in `argnums`.

    With `has_aux`, the function returns `(value, aux)`, and the new one `(gradient, aux)`.
    """
    op = "grad"
    return _of_arguments(op, function, argnums, has_aux, lambda c: _with_aux(_gradient(op, c), c))


def value_and_grad(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """Like `grad`, but gives `(value, gradient)`, or `((value, aux), gradient)`."""
    op = "value_and_grad"
    return _of_arguments(
        op, function, argnums, has_aux, lambda c: (_with_aux(c.value, c), _gradient(op, c))
    )


def vjp(function: Function, *primals: Any, has_aux: bool = False) -> tuple[Any, ...]:
    """The value, and a function from its cotangent to a tuple with one for each primal."""
    call = _Call("vjp", lambda args: follow(function)(*args), primals, has_aux)

    def pullback(cotangent: Any) -> Any:
        seeds = call.matching("the cotangent", cotangent, call.output_layout, call.linear.outputs)
        return call.pulled(seeds)

    return call.value, pullback, *call.aux


def jvp(
    function: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """The value at `primals`, and the derivative in the direction of `tangents`."""
    if not isinstance(primals, tuple | list):
        raise error(TypeError, "jvp", "primals and tangents must be tuples, one item per argument")
    call = _Call("jvp", lambda args: follow(function)(*args), primals, has_aux)
    seeds = call.matching("the tangent", tangents, call.input_layout, call.linear.inputs)
    return call.value, call.as_outputs(call.linear.push(seeds)), *call.aux


def _jacobian(call: _Call) -> Any:
    if any(x.dtype in COMPLEXES for x in [*call.linear.inputs, *call.linear.outputs]):
        raise error(TypeError, "jacobian", "expected real arguments and results; see jvp and vjp")
    rows = map(call.as_inputs, call.linear.jacobians())
    return _with_aux(trees.unflatten(call.output_layout, rows), call)


def jacobian(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """All first derivatives: the axes of the result, then those of the argument."""
    return _of_arguments("jacobian", function, argnums, has_aux, _jacobian)


def hessian(function: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """All second derivatives: the axes of the result, then those of the argument twice."""
    return jacobian(jacobian(function, argnums, has_aux), argnums, has_aux)
