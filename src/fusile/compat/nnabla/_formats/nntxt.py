"""The text form of protocol buffers, with no schema.

A message is a dictionary with a list of values for each field. When writing, one value may stand
for a list.
"""

import codecs
import re
from collections.abc import Iterator
from typing import Any

from fusile.compat._common.arguments import listed

Message = dict[str, Any]

_DEEPEST = 32
_FIELD = re.compile(
    r"""(?: \s | \#[^\n]*+ | [,;] )*+
    (?: (?P<end> \} | \Z )
      | (?P<name> \w++ ) \s*+ (?: :?\s*+ (?P<open> \{ )
                                | :\s*+ (?P<value> "(?:[^"\\\n]|\\.)*+" | [\w.+-]++ ) ) )""",
    re.VERBOSE | re.ASCII,
)


def _scalar(word: str) -> Any:
    if word[0] == '"':
        return codecs.escape_decode(word[1:-1].encode())[0].decode()
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    for kind in (int, float):
        try:
            return kind(word)
        except ValueError:
            continue
    return word


def parse(text: str) -> Message:
    stack: list[Message] = [{}]
    position = 0
    while (found := _FIELD.match(text, position)) and len(stack) <= _DEEPEST:
        position = found.end()
        if found["end"] is None:
            value = {} if found["open"] else _scalar(found["value"])
            stack[-1].setdefault(found["name"], []).append(value)
            if found["open"]:
                stack.append(value)
        elif bool(found["end"]) != (len(stack) > 1):
            break
        elif found["end"]:
            stack.pop()
        else:
            return stack[0]
    line = text.count("\n", 0, position) + 1
    raise ValueError(f"its text is malformed or cut short after line {line}")


def _word(value: Any) -> str:
    if isinstance(value, str):
        plain = (
            chr(x) if 32 <= x < 127 and x not in b'"\\' else f"\\{x:03o}" for x in value.encode()
        )
        return f'"{"".join(plain)}"'
    return str(value).lower()


def lines(message: Message, indent: str = "") -> Iterator[str]:
    for name, values in message.items():
        for value in listed(values):
            if isinstance(value, dict):
                yield f"{indent}{name} {{\n"
                yield from lines(value, indent + "  ")
                yield f"{indent}}}\n"
            elif value is not None:
                yield f"{indent}{name}: {_word(value)}\n"
