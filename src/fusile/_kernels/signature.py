"""Reads the parameter lists of kernels in C, and binds arguments to them."""

import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from fusile._base.dtypes import DType, int64
from fusile._base.errors import error
from fusile._graph.node import Node
from fusile._kernels.builder import Place
from fusile._kernels.c import types
from fusile._kernels.c.meanings import PointerVariable, Raw
from fusile._kernels.c.statements import Translator
from fusile._kernels.errors import Position
from fusile._tensor.operands import as_node, number_kind
from fusile._tensor.tensor import Tensor

MOST_PARAMETERS = 200
_RESERVED = ("i", "_i", "_j", "_ind", "_in_ind", "_out_ind")


class Parameter(NamedTuple):
    name: str
    type: DType | str  # or a letter that stands for one
    is_raw: bool
    is_output: bool
    is_pointer: bool = False


def has_pointers(text: Any) -> bool:
    """Whether this is a C parameter list, as in the older form of kernels."""
    return isinstance(text, str) and "*" in _without_comments(text)


def _without_comments(text: str) -> str:
    pattern = r"//[^\n]*|/\*.*?(?:\*/|\Z)|\\(?=[ \t]*\r?\n)"
    return re.sub(pattern, lambda match: " " * len(match[0]), text, flags=re.DOTALL)


def parse(kernel: str, *lists: str) -> list[Parameter]:
    """The parameters in a kernel's list of inputs and, if there is one, its list of outputs."""
    found: list[Parameter] = []
    for text, part in zip(lists, ("inputs", "outputs")):
        if not isinstance(text, str):
            raise error(
                TypeError, kernel, f"the {part} must be a string, got {type(text).__name__}"
            )
        for item in re.finditer(r"[^,\s][^,]*", _without_comments(text)):
            words = re.findall(r"\w+|\S", item[0], re.ASCII)
            parameter = _parameter(words, part == "outputs", has_pointers(lists[0]))
            if isinstance(parameter, Parameter) and parameter.name in [x.name for x in found]:
                parameter = f"{parameter.name!r} is declared twice"
            if len(found) == MOST_PARAMETERS:
                parameter = f"there are too many parameters: the limit is {MOST_PARAMETERS}"
            if isinstance(parameter, str):
                raise Position(part, text, item.start()).error(kernel, parameter)
            found.append(parameter)
    return found


def _parameter(words: list[str], is_output: bool, is_c: bool) -> Parameter | str:
    """The parameter that these words declare, or a message that says what is wrong."""
    name, is_pointer = words[-1], words.count("*") == 1
    spelling = [
        x for x in words[:-1] if x not in ("raw", "const", "__restrict__", "*" * is_pointer)
    ]
    if not spelling or not (name.isascii() and name.isidentifier()):
        return "a parameter is written as a type and a name"
    if name in _RESERVED:
        return f"the name {name!r} is reserved"
    dtype: Any = types.builtin(spelling)
    if dtype is None and len(spelling) == 1 and re.fullmatch("[A-Za-z]", spelling[0]):
        dtype = spelling[0]
    if dtype is None:
        return f"unknown type {' '.join(spelling)!r}"
    is_output = is_pointer and "const" not in words[: words.index("*")] if is_c else is_output
    return Parameter(name, dtype, is_pointer or "raw" in words[:-1], is_output, is_pointer)


def letters_of(parameters: Sequence[Parameter]) -> list[str]:
    return [x.type for x in parameters if isinstance(x.type, str)]


class Types(NamedTuple):
    """The dtypes and ranks of one call's arguments, for which a kernel is translated."""

    letters: tuple[tuple[str, DType], ...]
    ranks: tuple[int, ...]  # of the raw parameters

    def of(self, parameter: Parameter) -> DType:
        kind = parameter.type
        return dict(self.letters)[kind] if isinstance(kind, str) else kind


class Binding:
    """The arguments of one call, matched to a kernel's parameters. `nodes` has them by name."""

    def __init__(self, kernel: str, parameters: Sequence[Parameter], args: Sequence[Any]) -> None:
        inputs = sum(not x.is_output or x.is_pointer for x in parameters)
        if len(args) not in (inputs, len(parameters)):
            counts = " or ".join(map(str, dict.fromkeys([inputs, len(parameters)])))
            raise error(TypeError, kernel, f"expected {counts} arguments, got {len(args)}")
        self.nodes: dict[Hashable, Node] = {}
        self.outputs = {x.name: arg for x, arg in zip(parameters, args) if x.is_output}
        self.arrays = [x for x, arg in zip(parameters, args) if number_kind(arg) is None]
        letters: dict[str, tuple[DType, str]] = {}
        for x, arg in zip(parameters, args):
            if x.is_output and not x.is_pointer and not isinstance(arg, Tensor):
                message = f"the output {x.name!r} must be a tensor, got {type(arg).__name__}"
                raise error(TypeError, kernel, message)
            if x in self.arrays:
                self.nodes[x.name] = node = as_node(kernel, arg)
                want, source = x.type, "its declaration"
                if isinstance(x.type, str):
                    want, source = letters.setdefault(
                        x.type, (node.dtype, f"{x.type} of {x.name!r}")
                    )
                if node.dtype is not want:
                    message = f"{x.name!r} is {node.dtype}, but {source} is {want}"
                    raise error(TypeError, kernel, message)
        bound = {letter: dtype for letter, (dtype, _) in letters.items()}
        for x, arg in zip(parameters, args):
            if x not in self.arrays:
                if isinstance(x.type, str) and x.type not in bound:
                    bound[x.type] = as_node(kernel, arg).dtype
                self.nodes[x.name] = as_node(kernel, arg, bound.get(x.type, x.type))  # type: ignore[arg-type]
        for x in parameters:
            if isinstance(x.type, str) and x.type not in bound:
                message = f"no argument gives {x.type}, the type of {x.name!r}; pass it in"
                raise error(TypeError, kernel, message)
        ranks = [
            self.nodes[x.name].ndim if x.name in self.nodes else 1 for x in parameters if x.is_raw
        ]
        self.types = Types(tuple(bound.items()), tuple(ranks))


def declare(
    translator: Translator,
    parameters: Sequence[Parameter],
    kinds: Types,
    shown: Sequence[Parameter],
) -> list[Place]:
    """Put the `shown` parameters in scope. Returns the outputs that are not raw."""
    code, results = translator.code, []
    ranks = dict(zip([x.name for x in parameters if x.is_raw], kinds.ranks))
    for x in shown:
        dtype = kinds.of(x)
        meaning: Any
        if x.is_raw:
            array = code.array(dtype, key=x.name)
            translator.read_only |= set() if x.is_output else {array}
            meaning = Raw(array, x.name, ranks[x.name])
            if x.is_pointer:
                meaning = PointerVariable(dtype, code.variable(int64, code.zero), array)
        else:
            meaning = code.variable(dtype, code.given(x.name, dtype))
            results += [meaning] * x.is_output
        translator.names[x.name] = meaning
    return results
