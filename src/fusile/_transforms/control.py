"""`cond`, `while_loop` and `fori_loop`: branches and loops that a tensor's value decides."""

import math
from collections.abc import Callable, Iterable
from typing import Any

from fusile._base.dtypes import bool_, int64, uint64
from fusile._base.errors import error
from fusile._graph.conditional import only_if
from fusile._graph.elementwise import RANDOM_BITS, cast, where
from fusile._graph.heuristics import heuristic
from fusile._graph.movement import expand, reshape
from fusile._graph.node import Kind, Node, Shape, topological
from fusile._graph.sources import iota, placeholder, scalar
from fusile._tensor.checks import check
from fusile._tensor.examples import Examples
from fusile._tensor.functions.creation import arange
from fusile._tensor.indexing import shielding
from fusile._tensor.operands import as_node, as_size, number_kind, promoted
from fusile._tensor.storage import hold, wrap
from fusile._tensor.tensor import Tensor
from fusile._tensor.tracing import follow
from fusile._transforms import trees
from fusile._transforms.carries import Carries
from fusile._transforms.host_random import without_host_draws
from fusile._transforms.repetition import close_while
from fusile._transforms.scanning import scan_as

# A branch that computes no more elements than this is quicker to run than to skip.
SMALL_BRANCH = 1 << 14


def _truth(op: str, value: Any) -> Node:
    node = as_node(op, value)
    if node.size != 1:
        raise error(ValueError, op, f"the condition must have one element, got shape {node.shape}")
    return cast(reshape(node, ()), bool_)


class _Once(Examples):
    """A scope that runs once at most. It notes the values that it takes from outside."""

    def __init__(self, op: str) -> None:
        super().__init__(op, 1)
        self._inputs: set[Node] = set()

    def read(self, base: Tensor) -> Node:
        self._inputs.add(node := super().read(base))
        return node

    def random_bits(self, draw: Callable[[Shape], Node], shape: Shape) -> Node:
        with self.outside():
            self._inputs.add(bits := draw(shape))
        return bits


class _Branch(_Once):
    """One side of a `cond`, traced. Its own work is what it makes of the values from outside."""

    def __init__(self, function: Callable[..., Any], operands: tuple[Any, ...]) -> None:
        super().__init__("cond")
        with self.inside():
            self.leaves, self.layout = trees.flatten(follow(function)(*operands))

    def results(self, like: list[Any]) -> list[Node]:
        """Its results, with each Python number in the dtype and shape of its match in `like`."""
        with self.inside():
            return [
                as_node("cond", x) if number_kind(x) is None else _adapted(x, other)
                for x, other in zip(self.leaves, like)
            ]

    def guarded(self, is_taken: Node, outputs: list[Node]) -> list[Node]:
        """The outputs, whose work is skipped unless it `is_taken`, if it is large or may fail."""
        own: dict[Node, None] = {}
        checks = set(self.checks)
        for node in topological(outputs, lambda x: () if x in self._inputs else x.inputs):
            is_reached = any(x in own or x in self._inputs for x in node.inputs)
            if node not in self._inputs and (is_reached or node in checks):
                own[node] = None
        is_small = _is_small(own)
        if not own or (is_small and not checks and all(x.op.kind is not Kind.HOST for x in own)):
            return outputs
        inner = [x for x in dict.fromkeys(outputs) if x in own]
        operands = [x for node in own for x in node.inputs if x not in own]
        found = dict(zip(inner, only_if(is_taken, inner, operands)))
        if checks:
            check(*found.values())
        return [found.get(x, x) for x in outputs]


@heuristic
def _is_small(branch: Iterable[Node]) -> bool:
    return sum(x.size for x in branch) <= SMALL_BRANCH


def _adapted(number: Any, other: Any) -> Node:
    node, like = promoted("cond", number, other)
    return expand(node, like.shape)


def cond(
    pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fun(*operands)` if `pred`, and otherwise `false_fun(*operands)`.

    Both are traced, as under `vmap`, and must give nests of the same shapes and dtypes. The branch
    that is not taken gives no error and adds nothing to a gradient.
    """
    is_true = _truth("cond", pred)
    yes, no = _Branch(true_fun, operands), _Branch(false_fun, operands)
    other = trees.unflatten(no.layout, no.leaves)
    no.leaves = trees.flatten_like("cond", "the result of false_fun", other, yes.layout)
    firsts, seconds = yes.results(no.leaves), no.results(yes.leaves)
    for a, b in zip(firsts, seconds):
        if (a.shape, a.dtype) != (b.shape, b.dtype):
            kinds = [f"{x.dtype}{list(x.shape)}" for x in (a, b)]
            raise error(TypeError, "cond", "the branches give {} and {}".format(*kinds))
    pairs = zip(yes.guarded(is_true, firsts), no.guarded(~is_true, seconds))
    return trees.unflatten(yes.layout, [wrap(where(is_true, *x, shielding())) for x in pairs])


class _Turns(Examples):
    """The scope of a `while_loop`. `count` stands for the number of turns so far."""

    def __init__(self, op: str) -> None:
        super().__init__(op, 1)
        self.count = placeholder((), int64)

    def random_bits(self, draw: Callable[[Shape], Node], shape: Shape) -> Node:
        """Nobody knows how many are needed, so one draw is the key of a stream of their own."""
        with self.outside():
            key, size = draw(()), math.prod(shape)
        places = self.count * scalar(size, int64) + reshape(iota(size), shape)
        return RANDOM_BITS(key, cast(places, uint64))


def while_loop(cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init: Any) -> Any:
    """Repeat `value = body_fun(value)` while `cond_fun(value)`, from `init`, and give the last.

    Both are traced, as under `vmap`. The value may be a nest of tensors, and must keep its shapes
    and dtypes.
    """
    return _while("while_loop", cond_fun, body_fun, init)


def _while(op: str, goes_on: Callable[[Any], Any], body: Callable[[Any], Any], init: Any) -> Any:
    scope, carries = _Turns(op), Carries(op, init)

    def step(value: Any) -> tuple[Any, None]:
        with without_host_draws(op, body):
            return follow(body)(value), None

    def decide(scope: Examples, parts: list[Node]) -> Node:
        with scope.inside(), without_host_draws(op, goes_on):
            return _truth(op, follow(goes_on)(carries.nest(iter(parts))))

    carries.trace(scope, step)
    before = _Once(op)  # the first decision is made once, outside the loop
    first, later = decide(before, carries.start), decide(scope, carries.new)
    found = close_while(carries.start, first, carries.old, scope.count, carries.new, later)
    if scope.checks or before.checks:
        check(*found)
    return carries.nest(iter(found))


def fori_loop(lower: Any, upper: Any, body_fun: Callable[[Tensor, Any], Any], init: Any) -> Any:
    """Repeat `value = body_fun(i, value)` for `i` from `lower` up to `upper`, and give the last.

    `i` is an integer tensor. With numbers as bounds it is a `scan`, and otherwise a `while_loop`.
    """
    op = "fori_loop"

    def step(i: Tensor, value: Any) -> Any:
        with without_host_draws(op, body_fun):
            return follow(body_fun)(i, value)

    if number_kind(lower) and number_kind(upper):
        steps = arange(as_size(op, lower, "lower"), as_size(op, upper, "upper"))
        return scan_as(op, lambda value, i: (step(i, value), None), init, steps)[0]
    start, stop = bounds = [hold(x) for x in promoted(op, lower, upper)]
    if any(x.shape or x.dtype.kind not in "iu" for x in bounds):
        got = f"{start.dtype}{list(start.shape)} and {list(stop.shape)}"
        raise error(TypeError, op, f"the bounds must be single integers, got {got}")
    return _while(op, lambda x: x[0] < stop, lambda x: (x[0] + 1, step(*x)), (start, init))[1]
