"""The methods of Python's containers, on the call's own and on proxies for those from outside."""

from __future__ import annotations

import types
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fusile._tensor.live import Live, LiveSize, current, is_live, plain
from fusile._transforms.jit.python.kinds import CONTAINERS
from fusile._transforms.jit.python.outside import Entries, Items
from fusile._transforms.jit.script import MISSING

if TYPE_CHECKING:
    from fusile._transforms.jit.python.calls import Interpreter

_VIEWS: tuple[type, ...] = type({}.keys()), type({}.values()), type({}.items())
NESTS = (*CONTAINERS, tuple, frozenset, types.MappingProxyType, *_VIEWS)
# These move items about and look at none.
_MOVING = frozenset(
    """__add__ __delitem__ __getitem__ __imul__ __iter__ __len__ __mul__ __reversed__ __rmul__
    __setitem__ append appendleft clear copy insert items keys move_to_end pop popitem popleft
    reverse rotate values""".split()
)
_EXTENDING = "extend", "extendleft", "__iadd__", "__init__"


def is_container(kind: type) -> bool:
    return issubclass(kind, NESTS)


def is_outside_view(p: Interpreter, x: Any) -> bool:
    """Whether it is a dictionary's view from before the call, whose dictionary has no guards."""
    return issubclass(type(x), _VIEWS) and p.state.is_outside(x)


def overrides(kind: type) -> bool:
    """Whether a container's class has Python code that C code might call as it reads the items."""
    names = "__getitem__", "__iter__", "__len__", "__missing__", "keys"
    return any(type(getattr(kind, name, None)) is types.FunctionType for name in names)


def call(p: Interpreter, method: Any, x: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Call a container's method, which is written in C."""
    name, known, is_mapping = method.__name__, p.state.outside(x), isinstance(x, dict)
    if is_outside_view(p, x):
        return p.unfollowed(f"it reads {known.label}, a view of a dict", method, (x, *args), kwargs)
    if is_mapping and name in _BY_KEY:
        return _BY_KEY[name](_Mapping(p, x), *args, **kwargs)
    if not is_mapping and name in _EXTENDING and args:
        items = p.iterate(args[0])
        args = list(map(p.key, items) if isinstance(x, set) else items), *args[1:]
    is_unread = type(known) is Items and known.read is None
    if is_unread and (result := _without_filling(p, known, name, *args)) is not MISSING:
        return result
    if known is not None:
        known.fill()
    if (
        isinstance(x, OrderedDict)
        and overrides(type(x))
        and name not in ("keys", "__iter__", "__len__")
    ):
        return p.unfollowed(f"it calls {name} on a {type(x).__name__}", method, (x, *args), kwargs)
    if name == "sort":
        kwargs["key"] = sort_key(p, kwargs.get("key"))
    elif name in ("__contains__", "index", "count", "remove") and isinstance(
        x, list | tuple | deque
    ):
        p.exposed((x, args), "eq")
    elif is_mapping and name in ("__or__", "__ror__"):
        args = (_whole(p, args[0]),)
    elif name in _MOVING or name in _EXTENDING:
        args = tuple(p.key(y) if is_mapping and not k else y for k, y in enumerate(args))
        if name == "__add__" or (name == "__setitem__" and type(args[0]) is slice):
            args = (*args[:-1], _whole(p, args[-1]))
    elif isinstance(x, set | frozenset) and name in ("add", "discard", "remove", "__contains__"):
        args = (p.key(args[0]),)
    elif name in ("__repr__", "__str__", "__format__"):
        p.exposed(x)
    else:
        args = tuple(list(y) if isinstance(y, types.GeneratorType) else y for y in args)
        p.exposed((x, args), "eq", "hash", "lt", "iter")
    return method(x, *args, **kwargs)


def _whole(p: Interpreter, items: Any) -> Any:
    """Another container, whose items are about to be copied."""
    if (known := p.state.outside(items)) is not None:
        known.fill()
    return items if is_container(type(items)) else p.exposed(items)


def _without_filling(p: Interpreter, known: Items, name: str, *args: Any) -> Any:
    """What needs no guard on all the items, so that a log may grow and a table be long."""
    if known.base is not set and name in ("append", "extend", "__iadd__"):
        known.appended += args if name == "append" else args[0]
        return known.seen if name == "__iadd__" else None
    if name == "__len__" and (known.base is list or not known.appended):
        return p.state.computed(known.base.__len__, known.seen) + len(known.appended)
    if name == "__getitem__" and type(args[0]) in (int, Live, LiveSize):
        if not known.appended and -len(known.real) <= current(args[0]) < len(known.real):
            return p.state.computed(known.base.__getitem__, known.seen, args[0])
        if known.base is list and -len(known.appended) <= args[0] < 0:
            return known.appended[args[0]]
    return MISSING


def sort_key(p: Interpreter, key: Any) -> Callable[[Any], Any]:
    return lambda x: p.exposed(x if key is None else p.call(key, x), "lt", "gt", "eq")


def as_dict(p: Interpreter, source: Any = (), /, **named: Any) -> dict[Any, Any]:
    """What `dict` makes of a mapping or of pairs."""
    if p.call(hasattr, source, "keys"):
        return p.entries(source) | named
    return {p.key(key): value for key, value in map(p.iterate, p.iterate(source))} | named


class _Mapping:
    """A dictionary's methods that need only some of its keys."""

    def __init__(self, p: Interpreter, x: Any) -> None:
        self._p, self._x = p, x
        self._known: Entries | None = p.state.outside(x)

    def _is_by_number(self, key: Any) -> bool:
        """Whether the script can look a live number up, which then need not be specialised."""
        known = self._known
        return is_live(key) and known is not None and not (known.is_filled or known.written)

    def _find(self, key: Any) -> Any:
        if self._is_by_number(key):
            return self._p.state.computed(_value_or_missing, self._x, key)
        key = self._p.key(key)
        return self._known.get(key) if self._known else dict.get(self._x, key, MISSING)

    def get(self, key: Any, default: Any = None) -> Any:
        return default if (value := self._find(key)) is MISSING else value

    def __contains__(self, key: Any) -> bool:
        if self._known is not None and not self._known.is_filled and not self._is_by_number(key):
            return self._known.has(self._p.key(key))
        return self._find(key) is not MISSING

    def __getitem__(self, key: Any) -> Any:
        if (value := self._find(key)) is not MISSING:
            return value
        if self._p.has(self._x, "missing"):
            return self._p.special(self._x, "missing", key)
        raise KeyError(plain(key))

    def __missing__(self, key: Any) -> Any:
        if (factory := self._p.getattr(self._x, "default_factory")) is None:
            raise KeyError(plain(key))
        self._p.special(self._x, "setitem", key, value := self._p.call(factory))
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        if self._known is not None:
            self._known.set(self._p.key(key), value)
        else:
            base = OrderedDict if isinstance(self._x, OrderedDict) else dict
            base.__setitem__(self._x, self._p.key(key), value)

    def _store(self, key: Any, value: Any) -> None:
        if isinstance(self._x, OrderedDict):  # which, unlike a `dict`, asks its subclass
            self._p.special(self._x, "setitem", key, value)
        else:
            self[key] = value

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if (value := self._find(key)) is MISSING:
            self._store(key, value := default)
        return value

    def update(self, /, *args: Any, **kwargs: Any) -> None:
        for key, value in as_dict(self._p, *args, **kwargs).items():
            self._store(key, value)

    def initialise(self, /, *args: Any, **kwargs: Any) -> None:
        if isinstance(self._x, defaultdict) and args:
            self._p.setattr(self._x, "default_factory", args[0])
            args = args[1:]
        self.update(*args, **kwargs)

    def __ior__(self, other: Any) -> Any:
        self.update(other)
        return self._x


def _value_or_missing(mapping: Any, key: Any) -> Any:
    return (dict if isinstance(mapping, dict) else type(mapping)).get(mapping, key, MISSING)


_BY_KEY: dict[str, Callable[..., Any]] = {"__init__": _Mapping.initialise} | {
    name: method
    for name, method in vars(_Mapping).items()
    if hasattr(defaultdict, name) and callable(method) and name != "__init__"
}
