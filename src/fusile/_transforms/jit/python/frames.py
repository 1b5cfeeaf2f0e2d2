"""One call of a Python function, run an instruction at a time.

A function that has an instruction which is not in `instructions.py` is not run here at all.
"""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Callable, Generator
from types import CellType, CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple

from fusile._base.errors import TraceError
from fusile._transforms.jit.python.instructions import ACTIONS, NULL, VERSION, YIELD, Action
from fusile._transforms.jit.python.layers import is_fusiles

if TYPE_CHECKING:
    from fusile._transforms.jit.python.calls import Interpreter

_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


class Decoded(NamedTuple):
    action: Action
    instruction: dis.Instruction
    at_line: Callable[..., Any]  # calls the action from the instruction's file and line
    handler: Any  # the entry of the exception table that covers it, or None


@functools.lru_cache(4096)
def _decoded(code: CodeType, file: str) -> tuple[list[Decoded], dict[int, int]] | str:
    """The steps and the position of each offset among them, or the name of what is unknown."""
    if code.co_flags & _ASYNCHRONOUS or VERSION > (3, 14):
        return "async" if code.co_flags & _ASYNCHRONOUS else "a newer Python's bytecode"
    listing: Any = dis.Bytecode(code)
    handlers = {at: x for x in listing.exception_entries for at in range(x.start, x.end)}
    relay = (lambda action, frame, instruction: action(frame, instruction)).__code__
    relay = relay.replace(co_filename=file, co_name=code.co_name)
    at_line = functools.cache(lambda line: FunctionType(relay.replace(co_firstlineno=line), {}))
    steps = []
    for x in listing:
        if x.opname not in ACTIONS:
            return f"the instruction {x.opname}"
        line = x.positions.lineno or code.co_firstlineno
        steps.append(Decoded(ACTIONS[x.opname], x, at_line(line), handlers.get(x.offset)))
    return steps, {step.instruction.offset: k for k, step in enumerate(steps)}


def obstacle(code: CodeType) -> str | None:
    """What keeps a frame from running this code, if anything does."""
    found = _decoded(code, code.co_filename)
    return found if isinstance(found, str) else None


class Frame:
    """One call of a Python function. `variables` begins with the values of its parameters."""

    def __init__(self, python: Interpreter, function: FunctionType, variables: list[Any]) -> None:
        self.python, self.function, self.code = python, function, (code := function.__code__)
        decoded = _decoded(code, code.co_filename)
        assert not isinstance(decoded, str), "see `obstacle` first"
        self._steps, self._positions = decoded
        unbound = len({*code.co_varnames, *code.co_cellvars}) - len(variables)
        self.variables = [*variables, *[NULL] * unbound, *python.state.cells_of(function)]
        self.stack: list[Any] = []
        self.keywords: tuple[str, ...] = ()
        self._next = 0

    def call(self) -> Any:
        if self.code.co_flags & inspect.CO_GENERATOR:
            return self._generate()
        self._run()
        return self.stack.pop()

    def _generate(self) -> Generator[Any, Any, Any]:
        thrown = None
        while self._run(thrown) is YIELD:
            try:
                self.stack.append((yield self.stack.pop()))
                thrown = None
            except (Exception, GeneratorExit) as problem:
                if not self.python.trace.is_open:
                    raise
                is_delegating = self._steps[self._next - 2].instruction.opname == "SEND"
                if is_delegating and not isinstance(problem, GeneratorExit):
                    self.python.trace.refuse("it throws an exception through `yield from`")
                thrown = problem
        return self.stack.pop()

    def _run(self, thrown: BaseException | None = None) -> Any:
        """Go on until the function yields or returns. The value is left on the stack."""
        while True:
            try:
                if thrown is not None:
                    raise thrown
                while True:
                    action, instruction, at_line, _ = self._steps[self._next]
                    self._next += 1
                    self.python.site = self.code, instruction.offset
                    if (outcome := at_line(action, self, instruction)) is not None:
                        return outcome
            except (Exception, GeneratorExit) as problem:
                thrown, handler = None, self._steps[self._next - 1].handler
                # Plain code would not have raised it, and only fusile's own code expects it.
                if isinstance(problem, TraceError) and not is_fusiles(self.code):
                    self.python.trace.refuse("it needs a tensor's value", problem)
                if handler is None:
                    raise
                self.python.vet(problem)
                self.stack[handler.depth :] = [None] * handler.lasti + [problem]
                self.jump(handler.target)

    def jump(self, offset: int) -> None:
        self._next = self._positions[offset]

    def push(self, *values: Any) -> None:
        self.stack += values

    def pop(self, count: int) -> list[Any]:
        values = self.stack[len(self.stack) - count :]
        del self.stack[len(self.stack) - count :]
        return values

    def variable(self, position: int) -> Any:
        if self.variables[position] is NULL:
            raise UnboundLocalError("a local variable is used before it is assigned")
        return self.variables[position]

    def make_call(self, args: list[Any], kwargs: dict[str, Any]) -> None:
        function, *bound = [x for x in self.pop(2) if x is not NULL]
        if function is super and not args:
            owner = self.variables[self.code.co_freevars.index("__class__") - self._free_count]
            first = self.variables[0]
            is_cell = self.code.co_varnames[0] in self.code.co_cellvars
            args = [owner.cell_contents, self.python.contents(first, "self") if is_cell else first]
        is_locals = function is locals and not args
        self.push(
            self.locals() if is_locals else self.python.call(function, *bound, *args, **kwargs)
        )

    def locals(self) -> dict[str, Any]:
        code = self.code
        names = dict.fromkeys([*code.co_varnames, *code.co_cellvars, *code.co_freevars])
        return {
            name: self.python.contents(x, name) if type(x) is CellType else x
            for name, x in zip(names, self.variables)
            if x is not NULL and not (type(x) is CellType and _is_empty(x))
        }

    @property
    def _free_count(self) -> int:
        return len(self.code.co_freevars)


def _is_empty(cell: CellType) -> bool:
    return cell.__eq__(CellType()) is True  # an empty cell is compared without its contents
