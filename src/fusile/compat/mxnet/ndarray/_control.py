"""The loops and the branch of `nd.contrib`, which are Python's own."""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from fusile.compat._common.arguments import listed


def add_to(contrib: ModuleType, nd: Any) -> None:
    def stacked(steps: Sequence[Any], length: int) -> Any:
        """Each step gave an array or a list of them. Zeros stand for the steps not taken."""
        columns = zip(*map(listed, steps))
        found = [nd.stack(*x, *[nd.zeros_like(x[0])] * (length - len(x))) for x in columns]
        return found if not steps or isinstance(steps[0], list | tuple) else found[0]

    def foreach(body: Callable[..., Any], data: Any, init_states: Any, name: str = "") -> Any:
        steps, states = [], init_states
        for row in map(list, zip(*data)) if isinstance(data, list | tuple) else data:
            output, states = body(row, states)
            steps.append(output)
        return stacked(steps, len(steps)), states

    def while_loop(
        cond: Callable[..., Any], func: Callable[..., Any], loop_vars: Any, max_iterations: int
    ) -> Any:
        steps: list[Any] = []
        while len(steps) < max_iterations and cond(*listed(loop_vars)):
            output, loop_vars = func(*listed(loop_vars))
            steps.append([] if output is None else output)
        return stacked(steps, max_iterations), loop_vars

    def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any]) -> Any:
        return then_func() if pred else else_func()

    vars(contrib).update(foreach=foreach, while_loop=while_loop, cond=cond)
