"""What each instruction of CPython 3.11 to 3.14 does to a frame.

An instruction only moves values between the variables and the stack. Whatever touches an object is
asked of the `Interpreter`.
"""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Callable
from types import CellType, FunctionType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fusile._transforms.jit.python.frames import Frame

NULL: Any = object()  # an unbound variable, or the unused half of a call's two slots
YIELD, RETURN = object(), object()
VERSION = sys.version_info[:2]
_CONVERSIONS = None, str, repr, ascii
_FUNCTION_PARTS = {8: "__closure__", 4: None, 2: "__kwdefaults__", 1: "__defaults__"}

Action = Callable[["Frame", dis.Instruction], Any]
ACTIONS: dict[str, Action] = {}


def _does(names: str) -> Callable[[Action], Action]:
    def register(action: Action) -> Action:
        ACTIONS.update(dict.fromkeys(names.split(), action))
        return action

    return register


def _gives(names: str, count: int | None, function: Callable[..., Any]) -> None:
    """Instructions that replace `count` values, or as many as their argument says, with one."""
    _does(names)(
        lambda f, x: f.push(function(f.python, x, *f.pop(x.arg or 0 if count is None else count)))
    )


def _takes(names: str, count: int, function: Callable[..., Any]) -> None:
    """Instructions that use up `count` values."""

    @_does(names)
    def action(f: Frame, x: Any) -> None:
        function(f, x, *f.pop(count))


# The stack and variables

_does("NOP RESUME EXTENDED_ARG PRECALL NOT_TAKEN COPY_FREE_VARS")(lambda f, x: None)
_takes("POP_TOP POP_ITER", 1, lambda f, x, value: None)
_takes("END_FOR", 2 if VERSION == (3, 12) else 1, lambda f, x, *values: None)
_gives("PUSH_NULL", 0, lambda p, x: NULL)
_gives("LOAD_CONST LOAD_SMALL_INT", 0, lambda p, x: x.argval)
_gives("LOAD_ASSERTION_ERROR", 0, lambda p, x: AssertionError)
_gives("LOAD_COMMON_CONSTANT", 0, lambda p, x: vars(dis)["_common_constants"][x.arg])
_takes("COPY", 0, lambda f, x: f.push(f.stack[-x.arg]))
_takes(
    "LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_CLOSURE",
    0,
    lambda f, x: f.push(f.variable(x.arg)),
)
_takes(
    "LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW",
    0,
    lambda f, x: f.push(*map(f.variable, divmod(x.arg, 16))),
)
_takes("STORE_FAST", 1, lambda f, x, value: f.variables.__setitem__(x.arg, value))
_takes("DELETE_FAST", 0, lambda f, x: f.variables.__setitem__(x.arg, NULL))
_takes("LOAD_DEREF", 0, lambda f, x: f.push(f.python.contents(f.variables[x.arg], x.argval)))
_takes("STORE_DEREF", 1, lambda f, x, v: f.python.setattr(f.variables[x.arg], "cell_contents", v))
_takes("DELETE_DEREF", 0, lambda f, x: f.python.delattr(f.variables[x.arg], "cell_contents"))
_takes("STORE_GLOBAL", 1, lambda f, x, v: f.python.state.globals_of(f.function).set(x.argval, v))


@_does("SWAP")
def _swap(f: Frame, x: Any) -> None:
    f.stack[-1], f.stack[-x.arg] = f.stack[-x.arg], f.stack[-1]


@_does("LOAD_FAST_AND_CLEAR")
def _load_and_clear(f: Frame, x: Any) -> None:
    f.push(f.variables[x.arg])
    f.variables[x.arg] = NULL


@_does("STORE_FAST_LOAD_FAST")
def _store_and_load(f: Frame, x: Any) -> None:
    f.variables[x.arg >> 4] = f.stack.pop()
    f.push(f.variable(x.arg & 15))


@_does("STORE_FAST_STORE_FAST")
def _store_two(f: Frame, x: Any) -> None:
    f.variables[x.arg >> 4] = f.stack.pop()
    f.variables[x.arg & 15] = f.stack.pop()


@_does("MAKE_CELL")
def _make_cell(f: Frame, x: Any) -> None:
    value = f.variables[x.arg]
    f.variables[x.arg] = f.python.state.own(CellType() if value is NULL else CellType(value))


@_does("LOAD_GLOBAL")
def _load_global(f: Frame, x: Any) -> None:
    f.push(*[NULL] * (x.arg & 1), f.python.state.global_value(f.function, x.argval))


@_does("IMPORT_NAME")
def _import(f: Frame, x: Any) -> None:
    level, names = f.pop(2)
    package = {"__package__": f.function.__globals__.get("__package__")}
    module = functools.partial(__import__, x.argval, package, None, names, level)
    f.push(f.python.once_cached(module))


_takes("IMPORT_FROM", 0, lambda f, x: f.push(f.python.getattr(f.stack[-1], x.argval)))

# Attributes, items and operators

_takes("STORE_ATTR", 2, lambda f, x, value, owner: f.python.setattr(owner, x.argval, value))
_takes("DELETE_ATTR", 1, lambda f, x, owner: f.python.delattr(owner, x.argval))
_gives("BINARY_SUBSCR", 2, lambda p, x, owner, key: p.getitem(owner, key))
_gives("BINARY_SLICE", 3, lambda p, x, owner, *ends: p.getitem(owner, slice(*ends)))
_takes("STORE_SUBSCR", 3, lambda f, x, v, owner, key: f.python.special(owner, "setitem", key, v))
_takes(
    "STORE_SLICE", 4, lambda f, x, v, to, *ends: f.python.special(to, "setitem", slice(*ends), v)
)
_takes("DELETE_SUBSCR", 2, lambda f, x, owner, key: f.python.special(owner, "delitem", key))
_gives("UNARY_NEGATIVE", 1, lambda p, x, value: p.special(value, "neg"))
_gives("UNARY_POSITIVE", 1, lambda p, x, value: p.special(value, "pos"))
_gives("UNARY_INVERT", 1, lambda p, x, value: p.special(value, "invert"))
_gives("UNARY_NOT", 1, lambda p, x, value: not p.truth(value))
_gives("TO_BOOL", 1, lambda p, x, value: p.truth(value))
_gives("IS_OP", 2, lambda p, x, a, b: p.is_same(a, b) != x.arg)
_gives("CONTAINS_OP", 2, lambda p, x, item, owner: p.contains(owner, item) != x.arg)
_gives("BINARY_OP", 2, lambda p, x, a, b: p.operate(x.argrepr, a, b))


@_does("COMPARE_OP")
def _compare(f: Frame, x: Any) -> None:
    result = f.python.operate(x.argval, *f.pop(2))
    f.push(f.python.truth(result) if x.argrepr.startswith("bool") else result)


@_does("LOAD_ATTR LOAD_METHOD")
def _load_attribute(f: Frame, x: Any) -> None:
    value = f.python.getattr(f.stack.pop(), x.argval)
    f.push(*[NULL] * dis.stack_effect(x.opcode, x.arg), value)


@_does("LOAD_SUPER_ATTR")
def _load_inherited(f: Frame, x: Any) -> None:
    owner = f.python.call(*f.pop(3))
    f.push(*[NULL] * (x.arg & 1), f.python.getattr(owner, x.argval))


# Building and taking apart

_gives("BUILD_TUPLE", None, lambda p, x, *items: items)
_gives("BUILD_LIST", None, lambda p, x, *items: list(items))
_gives("BUILD_SET", None, lambda p, x, *items: set(map(p.key, items)))
_gives("BUILD_SLICE", None, lambda p, x, *parts: slice(*parts))
_gives("BUILD_STRING", None, lambda p, x, *parts: "".join(parts))
_gives("LIST_TO_TUPLE", 1, lambda p, x, items: tuple(items))
_gives("CONVERT_VALUE", 1, lambda p, x, value: p.call(_CONVERSIONS[x.arg], value))
_gives("FORMAT_SIMPLE", 1, lambda p, x, value: p.call(format, value))
_gives("FORMAT_WITH_SPEC", 2, lambda p, x, value, spec: p.call(format, value, spec))
_takes("LIST_APPEND", 1, lambda f, x, item: f.stack[-x.arg].append(item))
_takes("LIST_EXTEND", 1, lambda f, x, items: f.stack[-x.arg].extend(f.python.iterate(items)))
_takes("SET_ADD", 1, lambda f, x, item: f.stack[-x.arg].add(f.python.key(item)))
_takes("SET_UPDATE", 1, lambda f, x, items: f.python.call(set.update, f.stack[-x.arg], items))
_takes("MAP_ADD", 2, lambda f, x, key, v: f.stack[-x.arg].__setitem__(f.python.key(key), v))
_takes("DICT_UPDATE", 1, lambda f, x, other: f.stack[-x.arg].update(f.python.entries(other)))


@_does("BUILD_MAP")
def _build_map(f: Frame, x: Any) -> None:
    items = f.pop(2 * x.arg)
    f.push(dict(zip(map(f.python.key, items[::2]), items[1::2])))


@_does("BUILD_CONST_KEY_MAP")
def _build_keyed_map(f: Frame, x: Any) -> None:
    *values, keys = f.pop(x.arg + 1)
    f.push(dict(zip(keys, values)))


@_does("DICT_MERGE")
def _merge_keywords(f: Frame, x: Any) -> None:
    others = f.python.entries(f.stack.pop())
    f.stack[-x.arg] = dict(**f.stack[-x.arg], **others)  # which refuses a repeated keyword


@_does("UNPACK_SEQUENCE UNPACK_EX")
def _unpack(f: Frame, x: Any) -> None:
    items = list(f.python.iterate(f.stack.pop()))
    count = dis.stack_effect(x.opcode, x.arg) + 1
    if x.opname == "UNPACK_EX" and len(items) >= count - 1:
        starred = slice(x.arg & 255, len(items) - (x.arg >> 8))
        items[starred] = [items[starred]]
    elif x.opname == "UNPACK_EX" or len(items) != count:
        raise ValueError(f"cannot unpack {len(items)} values into {count} variables")
    f.push(*reversed(items))


@_does("FORMAT_VALUE")
def _format(f: Frame, x: Any) -> None:
    value, *spec = f.pop(2 if x.arg & 4 else 1)
    conversion = _CONVERSIONS[x.arg & 3]
    f.push(f.python.call(format, f.python.call(conversion, value) if conversion else value, *spec))


@_does("CALL_INTRINSIC_1")
def _intrinsic(f: Frame, x: Any) -> None:
    if x.argrepr == "INTRINSIC_LIST_TO_TUPLE":
        f.push(tuple(f.stack.pop()))
    elif x.argrepr == "INTRINSIC_UNARY_POSITIVE":
        f.push(f.python.special(f.stack.pop(), "pos"))
    elif x.argrepr != "INTRINSIC_STOPITERATION_ERROR":  # which the real generator sees to
        f.python.trace.refuse(f"it uses the instruction {x.argrepr}")


# Jumps and loops

_takes("JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT", 0, lambda f, x: f.jump(x.argval))
_gives("GET_ITER GET_YIELD_FROM_ITER", 1, lambda p, x, items: p.iterate(items))
_gives("END_SEND", 2, lambda p, x, source, value: value)


def _branch(f: Frame, x: Any) -> None:
    value, test = f.stack.pop(), x.opname.partition("IF_")[2]
    if test.endswith("NONE"):
        is_taken = (value is None) == (test == "NONE")
    else:
        is_taken = f.python.truth(value) == test.startswith("TRUE")
    if is_taken:
        f.push(*[value] * test.endswith("OR_POP"))
        f.jump(x.argval)


_does(" ".join(name for name in dis.opmap if "JUMP" in name and "_IF_" in name))(_branch)


@_does("FOR_ITER")
def _next_item(f: Frame, x: Any) -> None:
    f.push(item := next(f.stack[-1], NULL))
    if item is NULL:
        f.pop(2 if VERSION == (3, 11) else 0)  # later versions jump to what pops these
        f.jump(x.argval)


@_does("SEND")
def _send(f: Frame, x: Any) -> None:
    value = f.stack.pop()
    try:
        f.push(next(f.stack[-1]) if value is None else f.stack[-1].send(value))
    except StopIteration as end:
        f.pop(1 if VERSION == (3, 11) else 0)
        f.push(end.value)
        f.jump(x.argval)


# Calls

_gives("RETURN_GENERATOR", 0, lambda p, x: None)
_does("YIELD_VALUE")(lambda f, x: YIELD)
_does("RETURN_VALUE")(lambda f, x: RETURN)
_takes("KW_NAMES", 0, lambda f, x: setattr(f, "keywords", f.code.co_consts[x.arg]))


@_does("RETURN_CONST")
def _return_constant(f: Frame, x: Any) -> Any:
    f.push(x.argval)
    return RETURN


@_does("CALL CALL_KW")
def _call(f: Frame, x: Any) -> None:
    names, f.keywords = f.stack.pop() if x.opname == "CALL_KW" else f.keywords, ()
    kwargs = dict(zip(names, f.pop(len(names))))
    f.make_call(f.pop(x.arg - len(names)), kwargs)


@_does("CALL_FUNCTION_EX")
def _call_unpacked(f: Frame, x: Any) -> None:
    kwargs = f.stack.pop() if x.arg is None or x.arg & 1 else NULL
    args = list(f.python.iterate(f.stack.pop()))
    f.make_call(args, {} if kwargs is NULL else f.python.entries(kwargs))


@_does("MAKE_FUNCTION")
def _make_function(f: Frame, x: Any) -> None:
    code = f.stack.pop()
    blanks = tuple(CellType() for _ in code.co_freevars)
    function = f.python.state.own(FunctionType(code, f.function.__globals__, closure=blanks))
    for flag in _FUNCTION_PARTS:
        if (x.arg or 0) & flag:
            function = _with_part(f, function, flag, f.stack.pop())
    f.push(function)


@_does("SET_FUNCTION_ATTRIBUTE")
def _set_function_part(f: Frame, x: Any) -> None:
    value, function = f.pop(2)
    f.push(_with_part(f, function, x.arg, value))


def _with_part(f: Frame, function: FunctionType, flag: int, value: Any) -> FunctionType:
    if (part := _FUNCTION_PARTS.get(flag)) == "__closure__":  # which cannot be assigned
        return f.python.state.own(
            FunctionType(function.__code__, function.__globals__, closure=value)
        )
    if part is not None:
        setattr(function, part, value)
    return function


# Exceptions and `with`

_takes("POP_EXCEPT", 1, lambda f, x, earlier: setattr(f.python, "handling", earlier))
_takes("CHECK_EXC_MATCH", 1, lambda f, x, kinds: f.push(isinstance(f.stack[-1], kinds)))


@_does("PUSH_EXC_INFO")
def _begin_handling(f: Frame, x: Any) -> None:
    f.stack.insert(-1, f.python.handling)
    f.python.handling = f.stack[-1]


@_does("RERAISE CLEANUP_THROW")
def _reraise(f: Frame, x: Any) -> None:
    raise f.stack.pop()


@_does("RAISE_VARARGS")
def _raise(f: Frame, x: Any) -> None:
    problem: Any = f.pop(x.arg)[0] if x.arg else f.python.handling
    if f.python.state.is_outside(problem):
        f.python.trace.refuse("it raises an exception that was made before the call")
    raise f.python.call(problem) if isinstance(problem, type) else problem


@_does("BEFORE_WITH")
def _enter(f: Frame, x: Any) -> None:
    manager = f.stack.pop()
    f.push(f.python.method(manager, "__exit__"), f.python.special(manager, "enter"))


@_does("LOAD_SPECIAL")
def _load_special(f: Frame, x: Any) -> None:
    f.push(f.python.method(f.stack.pop(), x.argrepr), NULL)


@_does("WITH_EXCEPT_START")
def _exit(f: Frame, x: Any) -> None:
    problem, leave = f.stack[-1], f.stack[-5 if VERSION >= (3, 14) else -4]
    f.push(f.python.call(leave, type(problem), problem, problem.__traceback__))
