"""Runs each call of Dynamo's graph on fake tensors, and gives it to fusile or to PyTorch."""

import operator
import re
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import fx
from torch._guards import TracingContext, detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from fusile._interop.pytorch.fallbacks import Fallback
from fusile._interop.pytorch.recording import Recorder
from fusile._interop.pytorch.steps import SYMBOLIC, Formula, Step, Value, leaves, mapped, tensors_in

# The modules whose functions do nothing but call ops. Others may add hooks, for all we know.
_PLAIN_MODULES = {"torch", "_operator", "operator", "builtins", "math", "einops"}
# Calls that do more to a tensor than its ops show.
_EFFECTS = {"register_hook", "retain_grad", "requires_grad_", "detach_", "setattr", "backward"}
_MODE_SWITCH = re.compile("_set_grad_enabled|.*autocast.*")
# Inside these, tensors are wrappers that cannot be handed from one call to another.
_TRANSFORM = re.compile(".*_increment_nesting|_enter_dual_level|enter_dual_level")
_DATA = int, float, bool, complex, torch.dtype, torch.device, torch.Tensor, *SYMBOLIC


class Unreadable(Exception):
    """PyTorch has to run the whole graph. The argument is the `Fallback`."""


@dataclass
class Call:
    """One of Dynamo's nodes. It has `steps` if fusile runs it."""

    node: Any
    args: Any  # with values, formulas, and the nodes of any other objects that the graph makes
    kwargs: Any
    result: Any = None
    steps: list[Step] | None = None
    written: list[Value] = field(default_factory=list)
    fallback: Fallback | None = None
    is_passive: bool = False  # whether it may run before the steps that come just before it
    changes_metadata: bool = False

    @property
    def uses(self) -> list[Value]:
        nest = (self.args, self.kwargs) if self.steps is None else [x.args for x in self.steps]
        return leaves(nest, Value)

    @property
    def line(self) -> str:
        found = re.findall(r'File "(.*)", line (\d+)', self.node.meta.get("stack_trace") or "")
        return ":".join(found[-1]) if found else "an unknown line"

    @property
    def name(self) -> str:
        return getattr(self.node.target, "__name__", str(self.node.target))


class Reader:
    def __init__(self, module: Any, inputs: list[Any]) -> None:
        self._module, self._inputs = module, iter(inputs)
        self._fake_mode = detect_fake_mode(inputs) or FakeTensorMode()
        self._interpreter, self._recorder = fx.Interpreter(module), Recorder()
        self._fakes: dict[Any, Any] = {}  # by node
        self._described: dict[Any, Any] = {}
        self.calls: list[Call] = []
        for node in module.graph.nodes:
            call = Call(node, (), {})
            if _TRANSFORM.fullmatch(call.name):
                raise Unreadable(Fallback(call.name, "it is a transform of torch.func", call.line))
        with torch.set_grad_enabled(torch.is_grad_enabled()):
            for node in module.graph.nodes:
                self._read(node)

    def _read(self, node: Any) -> None:
        fakes = fx.map_arg((node.args, node.kwargs), self._fakes.__getitem__)
        self.calls.append(call := Call(node, *fx.map_arg((node.args, node.kwargs), self._argument)))
        if node.op == "output":
            return
        if node.op in ("placeholder", "get_attr"):
            is_input = node.op == "placeholder"
            real = next(self._inputs) if is_input else self._interpreter.fetch_attr(node.target)
            call.is_passive = True
            return self._left_to_pytorch(call, self._fake_input(call, real))
        if (reason := _why_opaque(call, fakes)) is not None:
            call.is_passive = call.name == "item"
            is_number = call.is_passive and call.node.args[0].op == "placeholder"
            call.fallback = None if is_number else Fallback(call.name, reason, call.line)
            call.written = [] if call.is_passive else call.uses
            return self._left_to_pytorch(call, self._like_example(node))
        recorder, run = self._recorder, getattr(self._interpreter, node.op)
        if _MODE_SWITCH.fullmatch(call.name):
            call.is_passive = True
            return self._left_to_pytorch(call, run(node.target, *fakes))
        try:
            with self._fake_mode:
                result = recorder.record(lambda: run(node.target, *fakes))
        except Exception as problem:
            reason = f"it cannot be run on fake tensors: {type(problem).__name__}: {problem}"
            if recorder.changes_metadata or not tensors_in(fakes):
                raise Unreadable(Fallback(call.name, reason, call.line)) from None
            recorder.obstacle = recorder.obstacle or (call.name, reason)
            result = self._like_example(node)
        call.written, call.changes_metadata = recorder.written, recorder.changes_metadata
        is_data = result is not None and all(isinstance(x, _DATA) for x in leaves(result))
        if recorder.obstacle is None and (recorder.steps or is_data):
            call.steps, self._fakes[node] = recorder.steps, result
            self._described[node] = recorder.described(result)
            for step in call.steps:
                step.is_explicit = call.name == step.op._opname
            return
        if recorder.obstacle and not recorder.obstacle[0].startswith("fusile."):  # see `to_torch`
            call.fallback = Fallback(*recorder.obstacle, call.line)
        self._left_to_pytorch(call, result)

    def _argument(self, node: Any) -> Any:
        """A tensor's value is looked up anew, since PyTorch may have changed its shape since."""
        if node not in self._described:
            return node
        return self._recorder.described(self._fakes[node])

    def _left_to_pytorch(self, call: Call, result: Any) -> None:
        recorder = self._recorder

        def described(x: Any) -> Any:
            is_changed = call.changes_metadata or not recorder.knows(x)
            return (
                recorder.new_value(x)
                if torch.is_tensor(x) and is_changed
                else recorder.described(x)
            )

        call.result, self._fakes[call.node] = mapped(described, result), result
        if torch.is_tensor(result):
            self._described[call.node] = call.result
        for formula in leaves(call.result, Formula):
            recorder.symbols.update(formula.names)

    def _fake_input(self, call: Call, real: Any) -> Any:
        if not torch.is_tensor(real):
            return real
        if type(real) not in (torch.Tensor, torch.nn.Parameter):
            reason = f"an input is a {type(real).__name__}"
            raise Unreadable(Fallback("a graph", reason, call.line))
        context = TracingContext.try_get()
        symbolic = context.tensor_to_context.get(real) if context else None
        fake = self._fake_mode.from_tensor(
            real,
            static_shapes=symbolic is None,
            symbolic_context=symbolic,
            source=getattr(symbolic, "tensor_source", None),
        )
        with self._fake_mode:
            return fake.detach()

    def _like_example(self, node: Any) -> Any:
        """Fresh fakes, like those that Dynamo got from the node."""

        def like(x: Any) -> Any:
            if not torch.is_tensor(x):
                return x
            if x.layout is not torch.strided or x.is_nested:
                raise Unreadable(Fallback(node.name, "it gives a sparse tensor", "an unknown line"))
            with self._fake_mode:
                return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)

        return mapped(like, node.meta.get("example_value"))


def _why_opaque(call: Call, fakes: Any) -> str | None:
    """Why a call must not be judged by its ops, if it must not."""
    target, example = call.node.target, call.node.meta.get("example_value")
    if target is operator.getitem and not torch.is_tensor(fakes[0][0]):
        return None
    if call.name == "item" or free_unbacked_symbols(leaves(example, (torch.Tensor, *SYMBOLIC))):
        return "its result depends on the data"
    if isinstance(target, torch._ops.HigherOrderOperator):
        return "it has graphs of its own"
    if call.name in _EFFECTS:
        return "it works on PyTorch's autograd"
    package = (getattr(target, "__module__", None) or "torch").partition(".")[0]
    if call.node.op == "call_module" or (tensors_in(fakes) and package not in _PLAIN_MODULES):
        return "Dynamo does not look inside it"
    return None
