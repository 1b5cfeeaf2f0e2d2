"""What the cells of `gluon.rnn` and of `rnn` share: gates, and sequences as lists of steps."""

from collections.abc import Callable, Sequence
from typing import Any

from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet import symbol as sym
from fusile.compat.mxnet.name import NameManager

Step = tuple[Any, list[Any]]  # an output, and the new states

GATES = {
    "rnn_relu": [""],
    "rnn_tanh": [""],
    "lstm": ["_i", "_f", "_c", "_o"],
    "gru": ["_r", "_z", "_o"],
}


def namespace(x: Any) -> Any:
    return sym if isinstance(x[0] if isinstance(x, list | tuple) else x, sym.Symbol) else nd


def activated(x: Any, how: Any, **options: Any) -> Any:
    """`how` is a name or a function."""
    return namespace(x).Activation(x, act_type=how, **options) if isinstance(how, str) else how(x)


def named(step: Step, start: str) -> Step:
    """Programs look for a step's results among a symbol's internals."""
    y, states = step
    if isinstance(y, sym.Symbol):
        for x, role in zip([y, *states[1:]], ["out", "state"]):
            x._only()[0].name = NameManager.current.get(start + role, role)
    return step


def plain(i2h: Any, h2h: Any, states: Sequence[Any], squash: Any) -> Step:
    h = activated(i2h + h2h, squash)
    return h, [h]


def lstm(i2h: Any, h2h: Any, states: Sequence[Any], squash: Any, gate: Any = "sigmoid") -> Step:
    admit, keep, news, show = (i2h + h2h).split(num_outputs=4, axis=1)
    c = activated(keep, gate) * states[1] + activated(admit, gate) * activated(news, squash)
    h = activated(show, gate) * activated(c, squash)
    return h, [h, c]


def gru(i2h: Any, h2h: Any, states: Sequence[Any], squash: Any) -> Step:
    reset, keep, news = zip(*(x.split(num_outputs=3, axis=1) for x in (i2h, h2h)))
    r, z = (activated(a + b, "sigmoid") for a, b in (reset, keep))
    h = (1 - z) * activated(news[0] + r * news[1], squash) + z * states[0]
    return h, [h]


def joined(there: Sequence[Any], back: Sequence[Any], prefix: str) -> list[Any]:
    """The outputs of both directions, at each step."""
    pairs = enumerate(zip(there, back))
    return [namespace(there).concat(*pair, dim=1, name=f"{prefix}t{k}") for k, pair in pairs]


def zoned_out(new: Any, old: Any, chance: float) -> Any:
    """In training, each element keeps its old value with this chance."""
    F = namespace(new)
    if not chance:
        return new
    return F.where(F.Dropout(F.ones_like(new), p=chance), new, new * 0 if old is None else old)


def as_steps(sequence: Any, length: int, layout: str) -> list[Any]:
    axis = layout.index("T")
    if isinstance(sequence, nd.NDArray | list | tuple):
        found = sequence.shape[axis] if isinstance(sequence, nd.NDArray) else len(sequence)
        if length not in (None, found):
            raise AssertionError(f"the length is given as {length}, and there are {found} steps")
        length = found
    if isinstance(sequence, list | tuple):
        return list(sequence)
    steps = sequence.split(num_outputs=length, axis=axis, squeeze_axis=True)
    return list(steps) if length > 1 else [steps]


def as_asked(sequence: Any, length: int, layout: str, merge: bool | None) -> Any:
    """One array, a list of steps or, for None, whichever it is."""
    if merge and isinstance(sequence, list | tuple):
        return namespace(sequence).stack(*sequence, axis=layout.index("T"))
    return sequence if merge or merge is None else as_steps(sequence, length, layout)


def plus_inputs(outputs: Any, inputs: Any, length: int, layout: str) -> Any:
    """In the form that the outputs have."""
    if isinstance(outputs, list | tuple):
        return [y + x for y, x in zip(outputs, as_steps(inputs, length, layout))]
    return outputs + as_asked(inputs, length, layout, True)


def shared_out(cells: Sequence[Any], states: Sequence[Any], count: Callable[[Any], int]) -> Any:
    """Each cell with its part of a flat list of states."""
    rest = iter(states)
    return [(cell, [next(rest) for _ in range(count(cell))]) for cell in cells]
