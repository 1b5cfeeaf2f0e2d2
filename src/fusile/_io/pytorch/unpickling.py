"""Interprets a pickle. Python's own unpickler would call whatever class it was allowed to find."""

import pickletools
from collections.abc import Callable
from typing import IO, Any

from fusile._io.pytorch.vocabulary import Vocabulary, checked_key
from fusile._io.refusals import Unreadable

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False}
_EMPTY = {"EMPTY_LIST": list, "EMPTY_DICT": dict, "EMPTY_SET": set}
_TUPLES = {"EMPTY_TUPLE": 0, "TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERALS = frozenset(
    [
        "INT",
        "BININT",
        "BININT1",
        "BININT2",
        "LONG",
        "LONG1",
        "LONG4",
        "FLOAT",
        "BINFLOAT",
        "STRING",
        "BINSTRING",
        "SHORT_BINSTRING",
        "BINBYTES",
        "SHORT_BINBYTES",
        "BINBYTES8",
        "BYTEARRAY8",
        "UNICODE",
        "BINUNICODE",
        "SHORT_BINUNICODE",
        "BINUNICODE8",
    ]
)
# How many items each adds to the object below them, or None for all since the mark.
_FILLERS = {
    "APPEND": 1,
    "APPENDS": None,
    "SETITEM": 2,
    "SETITEMS": None,
    "ADDITEMS": None,
}


def unpickle(
    file: IO[bytes],
    vocabulary: Vocabulary,
    persistent: Callable[[Any], Any] | None = None,
    skim: bool = False,
) -> Any:
    """One pickle. With `skim` its names and persistent ids are visited, and nothing is built."""
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[int, Any] = {}

    def take(count: int | None) -> list[Any]:
        start = marks.pop() if count is None else len(stack) - count
        if not 0 <= start <= len(stack):
            raise Unreadable("a pickle in it is damaged")
        items, stack[start:] = stack[start:], []
        return items

    value: Any
    for opcode, value, _ in pickletools.genops(file):
        name = opcode.name
        if name in _LITERALS:
            stack.append(value)
        elif name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            memo[len(memo) if value is None else value] = stack[-1]
        elif name in ("BINGET", "LONG_BINGET", "GET"):
            stack.append(memo[value])
        elif name in _CONSTANTS:
            stack.append(_CONSTANTS[name])
        elif name in _EMPTY:
            stack.append(_EMPTY[name]())
        elif name in _TUPLES or name == "TUPLE":
            stack.append(tuple(take(_TUPLES.get(name))))
        elif name == "FROZENSET":
            stack.append(frozenset(map(checked_key, take(None))))
        elif name == "MARK":
            marks.append(len(stack))
        elif name in ("POP", "POP_MARK"):
            take(1 if name == "POP" else None)
        elif name in ("GLOBAL", "STACK_GLOBAL"):
            stack.append(vocabulary.find(*value.split(" ", 1) if name == "GLOBAL" else take(2)))
        elif name == "BINPERSID" and persistent is not None:
            stack.append(persistent(stack.pop()))
        elif name in ("REDUCE", "NEWOBJ"):
            maker, arguments = take(2)
            stack.append(None if skim else vocabulary.make(maker, arguments, name == "NEWOBJ"))
        elif name == "BUILD":
            state = stack.pop()
            if not skim:
                vocabulary.restore(stack[-1], state)
        elif name in _FILLERS:
            items = take(_FILLERS[name])
            if not skim:
                _fill(name, stack[-1], items)
        elif name not in ("PROTO", "FRAME", "STOP"):
            raise Unreadable(f"it is not a checkpoint, since it uses pickle's {name}")
    return stack.pop()


def _fill(name: str, target: Any, items: list[Any]) -> None:
    if name.startswith("APPEND") and type(target) is list:
        target.extend(items)
    elif name.startswith("SETITEM") and isinstance(target, dict):
        for key, value in zip(items[::2], items[1::2], strict=True):
            target[checked_key(key)] = value
    elif name == "ADDITEMS" and type(target) is set:
        target.update(map(checked_key, items))
    else:
        raise Unreadable("a pickle in it is damaged")
