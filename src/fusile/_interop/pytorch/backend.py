"""The back end of `torch.compile`: cuts Dynamo's graph into segments and calls of PyTorch's own."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from fusile._interop.pytorch.fallbacks import note
from fusile._interop.pytorch.reading import Call, Reader, Unreadable
from fusile._interop.pytorch.segments import Segment
from fusile._interop.pytorch.steps import Formula, Step, Value, leaves, mapped

# Or Dynamo breaks the graph at each recurrent layer.
torch._dynamo.config.allow_rnn = True


def compile_graph(module: Any, inputs: list[Any], mode: str | None = None) -> Callable[..., Any]:
    """Give a function that does what Dynamo's graph does. All of PyTorch's `mode`s are alike."""
    try:
        calls = Reader(module, inputs).calls
    except Unreadable as problem:
        note(problem.args[0])
        return module.forward
    return _Builder(module, calls).built.forward


class _Builder:
    """Writes the new graph. Views and sizes enter it only where PyTorch needs them."""

    def __init__(self, module: Any, calls: list[Call]) -> None:
        self._module, self._graph = module, fx.Graph()
        self._tensors: dict[Value, Any] = {}  # the nodes of the new graph
        self._symbols: dict[str, Any] = {}
        self._objects: dict[Any, Any] = {}  # for each of Dynamo's nodes that PyTorch runs
        self._steps: list[Step] = []  # of the open segment
        self._views: list[Value] = []
        self._line = ""
        self._last_use = {x.base: k for k, call in enumerate(calls) for x in call.uses}
        self._last_write = {x.base: k for k, call in enumerate(calls) for x in call.written}
        for self._position, call in enumerate(calls):
            if call.steps is None:
                self._add_call(call)
            else:
                self._add_steps(call)
        self.built = fx.GraphModule(module, self._graph)

    def _add_steps(self, call: Call) -> None:
        for step in call.steps or ():
            if step.translation is None:
                self._add_in_pytorch(step)
            elif step.results and step.results[0].view is step:
                self._views += step.results
            else:
                self._line = self._line if self._steps else call.line
                self._steps.append(step)
                for constant in [x for x in leaves(step.args, Value) if x.constant is not None]:
                    self._node_for(constant)

    def _add_call(self, call: Call) -> None:
        is_early = call.is_passive and all(map(self._is_current, call.uses))
        if not is_early:
            self._close_segment()
        if call.changes_metadata:  # its views are those of what it is now
            changed = {x.base for x in call.uses}
            for view in [x for x in self._views if x.base in changed]:
                self._node_for(view)
        args, kwargs = mapped(self._node_for, (call.args, call.kwargs))
        old = call.node
        new = self._graph.create_node(old.op, old.target, args, kwargs, old.name)
        self._objects[old] = new
        self._take_results(call.result, new)
        if call.fallback is not None:
            note(call.fallback)

    def _is_current(self, value: Value) -> bool:
        """Whether PyTorch has the value, and the open segment does not change it."""
        written = [x.base for step in self._steps for x in step.written]
        return value in self._tensors and value.base not in written

    def _take_results(self, result: Any, node: Any) -> None:
        if isinstance(result, list | tuple | dict):
            for key in result if isinstance(result, dict) else range(len(result)):
                if leaves(result[key], Value | Formula):
                    self._take_results(result[key], self._call(operator.getitem, node, key))
        elif isinstance(result, Value):
            self._tensors[result] = node
        elif isinstance(result, Formula):
            self._symbols |= {name: node for name in result.names if name not in self._symbols}

    def _close_segment(self) -> None:
        steps, self._steps, now = self._steps, [], self._position
        made = dict.fromkeys([x for step in steps for x in step.results if x.view is None])
        outputs = [x for x in made if x not in self._tensors and self._last_use.get(x, -1) >= now]
        if outputs or any(x.base in self._tensors for step in steps for x in step.written):
            changing = {x for x, position in self._last_write.items() if position >= now}
            segment = Segment(steps, outputs, self._tensors, changing, self._line)
            inputs = map(self._tensors.__getitem__, segment.inputs)
            symbols = map(self._symbols.__getitem__, segment.symbols)
            self._take_results(outputs, self._call(segment.__call__, *inputs, *symbols))

    def _add_in_pytorch(self, step: Step) -> None:
        self._take_results(
            step.results, self._call(step.in_pytorch, *mapped(self._node_for, step.args))
        )

    def _node_for(self, x: Any) -> Any:
        if isinstance(x, fx.Node):
            return self._objects[x]
        if isinstance(x, Formula):
            return self._call(x.function, *map(self._symbols.__getitem__, x.symbols))
        if isinstance(x, Value) and x not in self._tensors:
            if x.view is None:
                self._tensors[x] = self._call(lambda: x.constant)
            else:
                self._add_in_pytorch(x.view)
        return self._tensors[x] if isinstance(x, Value) else x

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        if function is operator.getitem:
            return self._graph.call_function(function, args)
        name = f"fusile_{len(self._graph.nodes)}"
        setattr(self._module, name, _Held(function))
        return self._graph.call_method("function", (self._graph.get_attr(name), *args))


class _Held:
    """A function as an attribute of the graph's module, from which the generated code calls it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
