"""The preprocessor. Each token remembers where the user wrote it."""

import re
from collections.abc import Callable
from typing import NamedTuple

from fusile._kernels.builder import DEEPEST
from fusile._kernels.errors import Position

MOST_CHARACTERS = 200_000
MOST_TOKENS = 20_000  # after macros are expanded

_TOKEN = re.compile(
    r"""(?P<skip> [ \t\f\v]+ | //[^\n]* | /\*.*?\*/ ) | \n
    | [A-Za-z_]\w* | \.?\d(?:[eEpP][+-]|[\w.])*
    | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' | <<=? | >>=? | -> | :: | \+\+ | -- | && | \|\|
    | /\* | \#\# | [-+*/%&|^<>=!]= | .""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CONTINUATION = re.compile(r"\\[ \t]*\n")


class Token(NamedTuple):
    text: str
    position: Position
    hidden: frozenset[str] = frozenset()  # the macros that it came from
    is_spaced: bool = True

    @property
    def is_name(self) -> bool:
        return self.text.isascii() and self.text.isidentifier()


class _Macro(NamedTuple):
    parameters: list[str] | None
    body: list[Token]


class Preprocessor:
    """Splits C into tokens and expands macros, which last from one part to the next."""

    def __init__(self, kernel: str, evaluate: Callable[[list[Token]], bool]) -> None:
        self._kernel, self._evaluate = kernel, evaluate
        self._macros: dict[str, _Macro] = {}
        self._spent = 0

    def _fail(self, token: Token, message: str) -> Exception:
        return token.position.error(self._kernel, message)

    def tokens(self, part: str, text: str) -> list[Token]:
        found: list[Token] = []
        pending: list[Token] = []
        conditions: list[tuple[Token, bool, bool]] = []  # whether each is taken, and has been
        for line in self._lines(part, re.sub("\r\n?", "\n", text.removeprefix("\ufeff"))):
            if line[0].text == "#":
                found, pending = found + self._expanded(pending), []
                self._directive(line, conditions)
            elif all(taken for _, taken, _ in conditions):
                pending += line
        if conditions:
            raise self._fail(conditions[-1][0], "this has no #endif")
        return found + self._expanded(pending)

    def _lines(self, part: str, text: str) -> list[list[Token]]:
        if len(text) > MOST_CHARACTERS:
            message = f"the source is too long: the limit is {MOST_CHARACTERS} characters"
            raise Position(part, text, MOST_CHARACTERS).error(self._kernel, message)
        removed = {k for match in _CONTINUATION.finditer(text) for k in range(*match.span())}
        offsets = [k for k in range(len(text)) if k not in removed]
        lines: list[list[Token]] = [[]]
        is_spaced = True
        for match in _TOKEN.finditer(_CONTINUATION.sub("", text)):
            token = Token(
                match[0], Position(part, text, offsets[match.start()]), is_spaced=is_spaced
            )
            is_spaced = bool(match["skip"])
            if token.text == "/*":
                raise self._fail(token, "this comment has no end")
            if token.text == "\n":
                lines.append([])
            elif not is_spaced:
                lines[-1].append(token)
        return [line for line in lines if line]

    def _directive(self, line: list[Token], conditions: list[tuple[Token, bool, bool]]) -> None:
        if len(line) == 1:
            return
        word, rest = line[1], line[2:]
        if word.text in ("if", "ifdef", "ifndef"):
            is_skipped = not all(taken for _, taken, _ in conditions)
            taken = not is_skipped and self._holds(word, rest)
            conditions.append((word, taken, taken or is_skipped))
        elif word.text in ("elif", "else", "endif"):
            if not conditions:
                raise self._fail(word, "this has no #if")
            first, _, is_done = conditions.pop()
            if word.text != "endif":
                taken = not is_done and (word.text == "else" or self._holds(word, rest))
                conditions.append((first, taken, taken or is_done))
        elif not all(taken for _, taken, _ in conditions) or word.text in ("include", "pragma"):
            return
        elif word.text not in ("define", "undef"):
            raise self._fail(word, f"#{word.text} is not supported")
        elif not rest or not rest[0].is_name:
            raise self._fail(word, "a macro needs a name")
        elif word.text == "undef":
            self._macros.pop(rest[0].text, None)
        else:
            self._macros[rest[0].text] = self._macro(rest[1:])

    def _macro(self, tokens: list[Token]) -> _Macro:
        if not tokens or tokens[0].text != "(" or tokens[0].is_spaced:
            return _Macro(None, tokens)
        stack = tokens[::-1]
        parameters = [x for x in self._arguments(stack) if x]
        if not all(len(x) == 1 and x[0].is_name for x in parameters):
            raise self._fail(tokens[0], "a macro's parameters must be plain names")
        return _Macro([x[0].text for x in parameters], stack[::-1])

    def _holds(self, word: Token, tokens: list[Token]) -> bool:
        if not tokens:
            raise self._fail(word, "this needs a condition")
        if word.text in ("ifdef", "ifndef"):
            return (tokens[0].text in self._macros) == (word.text == "ifdef")
        known, is_asked = [], False
        for token in tokens:
            if token.text == "defined":
                is_asked = True
            elif is_asked and token.is_name:
                known.append(token._replace(text=str(int(token.text in self._macros))))
                is_asked = False
            else:
                known.append(token)
        return self._evaluate(
            [x._replace(text="0") if x.is_name else x for x in self._expanded(known)]
        )

    def _arguments(self, stack: list[Token]) -> list[list[Token]]:
        """Takes a list in brackets off the stack."""
        opening, depth = stack.pop(), 0
        arguments: list[list[Token]] = [[]]
        while stack:
            token = stack.pop()
            depth += (token.text == "(") - (token.text == ")")
            if depth < 0:
                return arguments
            if token.text == "," and not depth:
                arguments.append([])
            else:
                arguments[-1].append(token)
        raise self._fail(opening, "this bracket is never closed")

    def _expanded(self, tokens: list[Token], depth: int = 0) -> list[Token]:
        stack, found = tokens[::-1], []
        while stack:
            token = stack.pop()
            macro = None if token.text in token.hidden else self._macros.get(token.text)
            is_called = bool(stack) and stack[-1].text == "("
            self._spend(token, 1)
            if macro is None or (macro.parameters is not None and not is_called):
                found.append(token)
            elif depth + len(token.hidden) > DEEPEST:
                raise self._fail(token, f"macros are nested too deeply: the limit is {DEEPEST}")
            else:
                arguments = [] if macro.parameters is None else self._arguments(stack)
                stack += self._substituted(token, macro, arguments, depth)[::-1]
        return found

    def _spend(self, token: Token, count: int) -> None:
        self._spent += count
        if self._spent > MOST_TOKENS:
            raise self._fail(token, f"the source is too long: the limit is {MOST_TOKENS} tokens")

    def _substituted(
        self, use: Token, macro: _Macro, arguments: list[list[Token]], depth: int
    ) -> list[Token]:
        names, body = macro.parameters or [], macro.body
        if len(arguments) != len(names) and (names or any(arguments)):
            raise self._fail(use, f"{use.text} takes {len(names)} arguments, got {len(arguments)}")
        given, hidden = dict(zip(names, arguments)), use.hidden | {use.text}
        found: list[Token] = []
        for k, token in enumerate(body):
            follows, precedes = (
                0 <= j < len(body) and body[j].text == "##" for j in (k - 1, k + 1)
            )
            parts = given.get(token.text, [token] * (token.text != "##"))
            if token.text in given and not follows and not precedes:
                parts = self._expanded(parts, depth + 1)
            if follows and found and parts:
                parts = [found[-1]._replace(text=found.pop().text + parts[0].text), *parts[1:]]
            self._spend(use, len(parts) + sum(len(x.text) for x in parts) // 64)
            found += parts
        return [token._replace(hidden=token.hidden | hidden) for token in found]
