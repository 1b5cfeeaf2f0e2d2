"""The calls to code that is written in C which can be followed, and how each is."""

from __future__ import annotations

import abc
import bisect
import cmath
import functools
import itertools
import math
import operator
import threading
import types
import weakref
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fusile._tensor.functions.sizes import Size
from fusile._tensor.live import LIVE, Live, is_live, plain
from fusile._tensor.tensor import Tensor
from fusile._transforms.jit.python import arrays, containers
from fusile._transforms.jit.python.kinds import CONTAINERS, UNIQUE, VALUES, is_number
from fusile._transforms.jit.python.objects import ARITHMETIC, COMPARISONS, is_python, type_of
from fusile._transforms.jit.python.state import as_it_is_now
from fusile._transforms.jit.script import MISSING

if TYPE_CHECKING:
    from fusile._transforms.jit.python.calls import Interpreter

# Their methods change nothing, or only an object that the call has made.
_SELF_CONTAINED = (
    *VALUES,
    *(bool, int, float, slice, types.NoneType, types.GeneratorType, types.UnionType, BaseException),
    *(np.ndarray, np.generic, np.finfo, np.iinfo, operator.itemgetter),
)
_GENERIC = object, type, types.ModuleType, types.SimpleNamespace, threading.local

_Rule = Callable[..., Any]  # takes the interpreter, and then the call's own arguments
_rules: dict[Any, _Rule] = {}


def call(p: Interpreter, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function, a method or a class that is written in C."""
    name, owner = function.__name__, getattr(function, "__objclass__", None)
    if type(function) is types.BuiltinFunctionType and isinstance(function.__self__, type):
        if name == "__new__":
            return _new(p, function, *args, **kwargs)
        if name == "fromkeys" and function.__self__ in CONTAINERS:
            return function(map(p.key, p.iterate(args[0])), *args[1:])
    if rule := _rules.get(function):
        return rule(p, *args, **kwargs)
    if owner is not None and name in _ATTRIBUTE_RULES and _has_generic_attributes(owner):
        return _ATTRIBUTE_RULES[name](p, *args, **kwargs)
    if owner is not None and (result := _call_method(p, function, args, kwargs)) is not MISSING:
        return result
    if isinstance(function, type) and issubclass(function, BaseException):
        return function(*args, **kwargs)
    if arrays.is_pure(function, args, kwargs):
        return _pure(function, p, *args, **kwargs)
    title = f"{owner.__name__}.{name}" if owner else name
    return p.unfollowed(f"it calls {title}", function, args, kwargs)


def _has_generic_attributes(owner: Any) -> bool:
    """False for the classes, such as weak proxies, whose C code finds attributes its own way."""
    return owner in _GENERIC or owner.__module__ in (
        "builtins",
        "collections",
        "functools",
        "numpy",
    )


def _call_method(p: Interpreter, function: Any, args: Any, kwargs: Any) -> Any:
    owner, name, is_outside = function.__objclass__, function.__name__, p.state.is_outside(args[0])
    if containers.is_container(owner):
        return containers.call(p, function, *args, **kwargs)
    if owner is object and name in ("__eq__", "__hash__", "__init__", "__lt__", "__gt__"):
        return NotImplemented if name in ("__lt__", "__gt__") else _of_object(function, *args)
    if owner is object and name == "__ne__":
        result = p.special(args[0], "eq", args[1])
        return result if result is NotImplemented else not p.truth(result)
    if (is_outside and owner not in (int, float)) or name in ("tofile", "dump"):
        return MISSING
    if name in ("__iter__", "__next__", "send", "throw", "close") or issubclass(
        owner, BaseException
    ):
        return (
            function(*args, **kwargs) if isinstance(args[0], Iterable | BaseException) else MISSING
        )
    if function is str.join:
        return function(args[0], p.iterate(args[1]))
    if issubclass(owner, _SELF_CONTAINED) or owner is type:
        if issubclass(owner, np.ndarray) and not arrays.only_reads(name, args, kwargs):
            return function(*p.exposed(args), **p.exposed(kwargs))
        if name in ("__eq__", "__ne__") and not issubclass(type(args[1]), (*_SELF_CONTAINED, Live)):
            return NotImplemented if owner is not np.ndarray else MISSING
        return _pure(function, p, *args, **kwargs)
    return MISSING


def _of_object(function: Any, x: Any, *others: Any) -> Any:
    return function(x) if function is object.__init__ else function(x, *others)


def _new(p: Interpreter, function: Any, kind: type, /, *args: Any, **kwargs: Any) -> Any:
    base = function.__self__
    if base in (object, types.SimpleNamespace, *CONTAINERS) or issubclass(base, BaseException):
        return p.state.own(function(kind))
    if base is tuple:
        return function(kind, *map(p.iterate, args))
    return p.unfollowed(f"it makes a {kind.__name__}", function, (kind, *args), kwargs)


def _follows(*functions: Any) -> Callable[[_Rule], _Rule]:
    def register(rule: _Rule) -> _Rule:
        _rules.update(dict.fromkeys(functions, rule))
        return rule

    return register


def _for_each(functions: Iterable[Any], rule: _Rule) -> None:
    """`rule` takes the function first."""
    _rules.update({function: functools.partial(rule, function) for function in functions})


# Functions of values


def _pure(function: Any, p: Interpreter, /, *args: Any, **kwargs: Any) -> Any:
    """The script calls it anew if it is given what may change, and no tensor."""
    args = tuple(
        list(x) if isinstance(x, Iterator) and not p.state.is_outside(x) else x for x in args
    )
    kinds = set(map(type, _leaves(p.exposed([*args, *kwargs.values()]))))
    is_redone = all(k in (*LIVE, slice, np.ndarray) or _is_constant(k) for k in kinds)
    if is_redone and kinds.intersection(LIVE):
        return p.state.computed(function, *map(as_it_is_now, args), **kwargs)
    return function(*args, **kwargs)


def _is_constant(kind: type) -> bool:
    return is_number(kind) or issubclass(kind, (*UNIQUE, *VALUES, Size))


def _leaves(x: Any) -> Iterator[Any]:
    if type(x) in (tuple, list):
        for item in x:
            yield from _leaves(item)
    else:
        yield x


def _conversion(function: Any, p: Interpreter, /, *args: Any, **kwargs: Any) -> Any:
    """A function such as `float`, which leaves the work to a special method if there is one."""
    name = function.__name__
    if args and is_python(p.lookup(type(args[0]), f"__{name}__")):
        return p.special(args[0], name, *args[1:] or [""] * (function is format), *kwargs.values())
    if function in (str, repr, format) and any(isinstance(x, Tensor) for x in _leaves(list(args))):
        return p.unfollowed("it prints a tensor", function, args, kwargs)
    return _pure(function, p, *args, **kwargs)


_MATH = [x for module in (math, cmath) for x in vars(module).values() if callable(x)]
_for_each([x for x in _MATH if not isinstance(x, type)], _pure)
_for_each([bisect.bisect_left, bisect.bisect_right, divmod, pow, chr, ord, bin, hex, ascii], _pure)
_for_each([abs, complex, float, format, int, repr, round, str, operator.index], _conversion)
_for_each([range], lambda f, p, *args: f(*map(plain, p.exposed(args))))
_for_each([slice, object, super, property, staticmethod, classmethod], lambda f, p, *x: f(*x))
_for_each([operator.itemgetter], lambda f, p, *keys: lambda x: _items_of(p, x, keys))
_for_each([types.MethodType, itertools.repeat, itertools.count], lambda f, p, *x: f(*x))


def _items_of(p: Interpreter, x: Any, keys: tuple[Any, ...]) -> Any:
    return p.getitem(x, keys[0]) if len(keys) == 1 else tuple(p.getitem(x, key) for key in keys)


for _symbol, _name in (ARITHMETIC | COMPARISONS).items():
    _rules[getattr(operator, f"__{_name}__")] = functools.partial(
        lambda symbol, p, a, b: p.operate(symbol, a, b), _symbol
    )
_rules |= {
    operator.getitem: lambda p, x, key: p.getitem(x, key),
    operator.neg: lambda p, x: p.special(x, "neg"),
    operator.is_: lambda p, a, b: p.is_same(a, b),
    bool: lambda p, x=False: p.truth(x),
    len: lambda p, x: p.special(x, "len"),
    hash: lambda p, x: hash(p.key(x)),
    callable: lambda p, x: p.lookup(type_of(x), "__call__") is not MISSING,
    setattr: lambda p, x, name, value: p.setattr(x, name, value),
    delattr: lambda p, x, name: p.delattr(x, name),
    vars: lambda p, x: p.getattr(x, "__dict__"),
    id: lambda p, x: p.state.identity(x),
    type.__call__: lambda p, kind, /, *args, **kwargs: p.construct(kind, *args, **kwargs),
    functools.partial: lambda p, f, /, *x, **named: p.state.own(functools.partial(f, *x, **named)),
    types.SimpleNamespace: lambda p, /, **named: p.state.own(types.SimpleNamespace(**named)),
    weakref.ref: lambda p, x: weakref.ref(x),
    weakref.ref.__call__: lambda p, reference: (
        p.state.computed(weakref.ref.__call__, reference)
        if p.state.is_outside(reference)
        else reference()
    ),
}
_ATTRIBUTE_RULES: dict[str, _Rule] = {
    "__getattribute__": lambda p, x, name: p.find_attribute(x, name),
    "__setattr__": lambda p, x, name, value: p.store_attribute(x, name, value),
    "__delattr__": lambda p, x, name: p.remove_attribute(x, name),
}


@_follows(type)
def _type(p: Interpreter, x: Any, *definition: Any) -> type:
    return (
        p.unfollowed("it makes a class", type, (x, *definition), {}) if definition else type_of(x)
    )


def _is_among(function: Any, p: Interpreter, x: Any, kinds: Any) -> bool:
    """`isinstance` or `issubclass`, to which a metaclass may give a meaning of its own."""
    if type(kinds) in (tuple, types.UnionType):
        each = kinds if type(kinds) is tuple else kinds.__args__
        return any(_is_among(function, p, x, kind) for kind in each)
    check = p.lookup(type(kinds), f"__{function.__name__.removeprefix('is')}check__")
    if is_python(check) and check not in vars(abc.ABCMeta).values():
        return (function is isinstance and type_of(x) is kinds) or p.truth(p.call(check, kinds, x))
    if function is isinstance and type(p.lookup(type_of(x), "__class__")) is property:
        return issubclass(type_of(x), kinds) or issubclass(p.getattr(x, "__class__"), kinds)
    return issubclass(type_of(x) if function is isinstance else x, kinds)


_for_each([isinstance, issubclass], _is_among)
_rules[type.__instancecheck__] = lambda p, kind, x: kind in type_of(x).__mro__


@_follows(getattr)
def _getattr(p: Interpreter, x: Any, name: str, *default: Any) -> Any:
    try:
        return p.getattr(x, name)
    except AttributeError as problem:
        p.vet(problem)
        if not default:
            raise
        return default[0]


_rules[hasattr] = lambda p, x, name: _getattr(p, x, name, MISSING) is not MISSING

# Iteration


def _of_iterables(
    count: int | None, function: Any, p: Interpreter, /, *args: Any, **kwargs: Any
) -> Any:
    """Its first `count` arguments, or all, are iterables whose items it only passes on."""
    iterators = list(map(p.iterate, args[:count]))
    return function(*iterators, *map(plain, args[len(iterators) :]), **kwargs)


def _with_function(function: Any, p: Interpreter, action: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Its first argument is a function, which it calls on the items of iterables."""

    def called(*items: Any) -> Any:
        result = items[0] if action is None else p.call(action, *items)
        return result if function in (map, functools.reduce, itertools.starmap) else p.truth(result)

    count = 1 if function is functools.reduce else None
    return _of_iterables(count, functools.partial(function, called), p, *args, **kwargs)


_for_each(
    [zip, itertools.chain, itertools.product, itertools.zip_longest],
    functools.partial(_of_iterables, None),
)
_for_each(
    [list, tuple, enumerate, itertools.islice, itertools.pairwise, itertools.cycle],
    functools.partial(_of_iterables, 1),
)
_for_each(
    [deque, itertools.combinations, itertools.permutations], functools.partial(_of_iterables, 1)
)
_for_each([map, filter, functools.reduce, itertools.takewhile, itertools.dropwhile], _with_function)
_for_each([set, frozenset], lambda f, p, items=(): f(map(p.key, p.iterate(items))))
_for_each([any, all], lambda f, p, items: f(map(p.truth, p.iterate(items))))
_rules |= {
    iter: lambda p, x: p.iterate(x),
    itertools.chain.from_iterable: lambda p, x: itertools.chain.from_iterable(
        map(p.iterate, p.iterate(x))
    ),
    itertools.accumulate: lambda p, x, func=operator.add, **named: itertools.accumulate(
        p.iterate(x), functools.partial(p.call, func), **named
    ),
    sum: lambda p, items, start=0: _sum(p, list(p.iterate(items)), start),
    types.MappingProxyType: lambda p, x: types.MappingProxyType(p.filled(x)),
    defaultdict: lambda p, factory=None, /, *x, **named: defaultdict(
        factory, containers.as_dict(p, *x, **named)
    ),
}
_for_each([dict, OrderedDict], lambda f, p, /, *x, **named: f(containers.as_dict(p, *x, **named)))


def _sum(p: Interpreter, items: list[Any], start: Any) -> Any:
    if all(is_live(x) or is_number(type(x)) for x in items):  # which it adds up with care
        return _pure(sum, p, items, start)
    return functools.reduce(functools.partial(p.operate, "+"), items, start)


@_follows(next)
def _next(p: Interpreter, iterator: Any, *default: Any) -> Any:
    try:
        return p.special(iterator, "next")
    except StopIteration:
        if not default:
            raise
        return default[0]


@_follows(reversed)
def _reversed(p: Interpreter, x: Any) -> Iterator[Any]:
    return p.special(x, "reversed") if p.has(x, "reversed") else reversed(list(p.iterate(x)))


@_follows(sorted)
def _sorted(p: Interpreter, items: Any, **options: Any) -> list[Any]:
    p.call(list.sort, result := list(p.iterate(items)), **options)
    return result


def _extreme(function: Any, p: Interpreter, /, *args: Any, key: Any = None, **default: Any) -> Any:
    items = list(p.iterate(args[0]) if len(args) == 1 else args)
    if key is None and items and all(is_live(x) or is_number(type(x)) for x in items):
        return _pure(function, p, items)
    return function(items, key=containers.sort_key(p, key), **default)


_for_each([min, max], _extreme)
