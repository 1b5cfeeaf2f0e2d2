"""The function that `jit` returns."""

import operator
import threading
import types
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import numpy as np

from fusile._base import settings
from fusile._base.errors import error
from fusile._base.pickling import Wrapper
from fusile._graph.node import SYMBOLIC, Node, changed_mode, mode
from fusile._tensor.functions.creation import asarray
from fusile._tensor.storage import view_of
from fusile._tensor.tensor import Tensor
from fusile._tensor.views import Strided
from fusile._transforms import trees
from fusile._transforms.jit.effects import Effects
from fusile._transforms.jit.inputs import Untraceable, current_nodes, with_keepsakes
from fusile._transforms.jit.replay import Replay
from fusile._transforms.jit.trace import Trace, is_live

_F = TypeVar("_F", bound=Callable[..., Any])

KINDS_OF_CALL = 256  # that one function remembers
REPLAYS_PER_KIND = 16


def jit(function: _F) -> _F:
    """Run a function without its Python, from the second call with the same shapes on.

    It may read and change tensors that it captured, call `backward()` and step an optimizer.
    Numbers among its arguments, in its modules and in `param_groups` may change freely. Other
    Python values, and side effects, count only while it is traced.
    """
    if not callable(function):
        raise error(TypeError, "jit", f"expected a function, got {type(function).__name__}")
    return cast(_F, Jitted(function))


class _Same:
    """Lets an object that has no hash be part of a key."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.value is self.value


def _kind(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf.shape, leaf.dtype
    if is_live(type(leaf)):
        return type(leaf)
    try:
        hash(leaf)
    except TypeError:
        return _Same(leaf)
    return type(leaf), leaf


@dataclass
class _Known:
    """What has been learnt about one kind of call."""

    replays: list[Replay] = field(default_factory=list)
    by_identity: set[Hashable] = field(default_factory=set)
    has_leaked: bool = False
    is_untraceable: bool = False


class Jitted(Wrapper):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._known: dict[Hashable, _Known] = {}
        self._lock = threading.Lock()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def _recipe(self) -> tuple[Any, ...]:
        return jit, (self._function,)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if mode.trace is None and not mode.watching:  # or it is part of a larger graph
            given, layout = trees.flatten((args, kwargs))
            leaves = list(map(_as_argument, given))
            known = self._lookup((layout, mode.recording, settings.backend, *map(_kind, leaves)))
            try:
                if not known.is_untraceable:
                    return self._call(known, given, leaves, layout)
            except Untraceable as reason:
                settings.log(f"jit runs {self._name} as it is: {reason}")
        return self._function(*args, **kwargs)

    def _lookup(self, key: tuple[Any, ...]) -> _Known:
        known = self._known.get(key)
        if known is None:
            with self._lock:
                if self._known:
                    settings.log(
                        f"jit sees {self._name} {_novelty(next(reversed(self._known)), key)}"
                    )
                if len(self._known) >= KINDS_OF_CALL:
                    del self._known[next(iter(self._known))]
                known = self._known[key] = _Known()
        return known

    def _call(
        self, known: _Known, given: list[Any], leaves: list[Any], layout: trees.Layout
    ) -> Any:
        reasons: list[Any] = []
        for replay in known.replays:
            found = replay.fetch(leaves)
            nodes = found if type(found) is str else replay.inputs(found[0])
            if type(nodes) is list:
                if reasons:
                    known.replays = [replay, *[x for x in known.replays if x is not replay]]
                return replay.run(found[0], nodes, found[1], found[2])
            reasons.append(nodes)
        current_nodes([x for x in leaves if isinstance(x, Tensor)])
        settings.log(f"jit traces {self._name}" + (f" again: {reasons[0]}" if reasons else ""))
        try:
            trace, effects = _trace(self._function, known, given, leaves, layout)
        except Untraceable:
            known.is_untraceable = True
            raise
        return self._first_run(known, trace, effects)

    def _first_run(self, known: _Known, trace: Trace, effects: Effects) -> Any:
        """Tensors that outlive the trace in Python's own variables get their values too."""
        survivors = trace.survivors()
        made = [x for x, real in survivors if real is None]
        symbolic = [x for x in made if x._node.flags & SYMBOLIC]
        replay = Replay(trace, effects, [x._node for x in symbolic])
        tensors, numbers, values = ([trace.script.values[name] for name in x] for x in replay.names)
        trace.forget()
        nodes = with_keepsakes(current_nodes(tensors))
        done: list[Any] = []
        if symbolic:
            for x, node in zip(
                symbolic, replay.rebuilt([x._node for x in symbolic], nodes, numbers, done)
            ):
                x._node = node
            del node
        for proxy, real in survivors:
            if real is not None:
                view = view_of(real, Strided.whole(real.shape))
                proxy._base, proxy._view = view._base, view._view
        # They may be state that is made on first use, which the next call has to find.
        if not made or (known.has_leaked and not effects.has_objects):
            known.replays = [replay, *known.replays[: REPLAYS_PER_KIND - 1]]
        elif known.has_leaked:
            known.is_untraceable = True
            settings.log(f"jit runs {self._name} as it is: it returns tensors inside objects")
        known.has_leaked |= bool(made)
        replay.check_apart(tensors)
        return replay.run(tensors, nodes, numbers, values, done)


def _trace(
    function: Callable[..., Any],
    known: _Known,
    given: list[Any],
    leaves: list[Any],
    layout: trees.Layout,
) -> tuple[Trace, Effects]:
    trace = Trace(known.by_identity)
    try:
        with changed_mode(trace=trace):
            seen = [trace.argument(k, leaf) for k, leaf in enumerate(leaves)]
            args, kwargs = trees.unflatten(layout, seen)
            effects = Effects(trace, function(*args, **kwargs))
    finally:
        trace.is_open = False
    after, after_layout = trees.flatten((args, kwargs))
    if after_layout != layout or not all(map(operator.is_, after, seen)):
        raise Untraceable("it changes a list or a dictionary among its arguments")
    written = {trace.sources[x.source].place for x in effects.outputs if x.source is not None}
    if any(given[k] is not leaves[k] for k in written if type(k) is int):
        raise Untraceable("it writes into a NumPy array")
    if (shared := trace.shared_places()) and (effects.changes_inputs or effects.stores):
        known.by_identity = known.by_identity | shared
        return _trace(function, known, given, leaves, layout)
    return trace, effects


def traced_outputs(function: Callable[..., Any], args: Any, kwargs: Any) -> list[Node]:
    """All that one call would compute."""
    given, layout = trees.flatten((args, kwargs))
    _, effects = _trace(function, _Known(), given, list(map(_as_argument, given)), layout)
    return [output.node for output in effects.outputs]


def _as_argument(x: Any) -> Any:
    return asarray(x) if type(x) is np.ndarray and x.dtype.kind not in "OSUMm" else x


def _novelty(old: Any, new: tuple[Any, ...]) -> str:
    if old[0] != new[0]:
        return "with arguments that are nested in another way"
    if old[1:3] != new[1:3]:
        return "in another mode, such as no_grad or strict"
    position, before, now = next(
        (k, *x) for k, x in enumerate(zip(old[3:], new[3:])) if x[0] != x[1]
    )
    return f"with argument {position} changed from {_in_words(before)} to {_in_words(now)}"


def _in_words(kind: Any) -> str:
    if type(kind) is tuple:
        return f"{kind[1]}{list(kind[0])}" if type(kind[0]) is tuple else repr(kind[1])
    return f"one {type(kind.value).__name__}" if type(kind) is _Same else f"a {kind.__name__}"
