"""`backward`, `grad`, and the methods of a Variable that concern them."""

from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile.compat._common import missing
from fusile.compat.torch._methods import extending
from fusile.compat.torch._values import Value, Variable, variable_of
from fusile.compat.torch.autograd import _stochastic


def listed(values: Any) -> list[Any]:
    return [values] if isinstance(values, Value) else list(values)


def _roots(outputs: Any, gradients: Any, create_graph: Any) -> tuple[list[Any], list[Any], bool]:
    """The engine's outputs and their weights. Weights that are Variables ask for a graph."""
    outputs = listed(outputs)
    gradients = [None] * len(outputs) if gradients is None else listed(gradients)
    if len(gradients) != len(outputs):
        raise RuntimeError(f"got {len(gradients)} gradients for {len(outputs)} Variables")
    roots, weights = [], []
    for output, given in zip(outputs, gradients):
        if not isinstance(output, Variable):
            raise TypeError(f"expected Variables, got {type(output).__name__}")
        if output.volatile:
            raise RuntimeError("a volatile Variable has no gradients")
        loss = _stochastic.loss_of(output)
        root = output._t if loss is None else loss
        weight = None if given is None or loss is not None else given._t
        if weight is None and root.size != 1:
            raise RuntimeError(f"a Variable of size {root.shape} needs a gradient argument")
        if weight is not None and weight.shape != root.shape:
            fit = fs.reshape if weight.size == root.size else fs.broadcast_to
            weight = fit(weight, root.shape)
        roots.append(root)
        weights.append(weight)
    if create_graph is None:
        create_graph = any(isinstance(x, Variable) and not x.volatile for x in gradients)
    return roots, weights, bool(create_graph)


def backward(
    variables: Any,
    grad_variables: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool | None = None,
    retain_variables: bool | None = None,
) -> None:
    roots, weights, create_graph = _roots(variables, grad_variables, create_graph)
    pairs = [pair for pair in zip(roots, weights) if len(roots) == 1 or pair[0].requires_grad]
    if not pairs:
        raise RuntimeError("none of the Variables requires a gradient")
    retain = retain_variables if retain_graph is None else retain_graph
    tracked, gradients = zip(*pairs)
    fs.autograd.backward(tracked, gradients, retain, create_graph)


def grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool | None = None,
    only_inputs: bool = True,
    allow_unused: bool = False,
) -> tuple[Variable | None, ...]:
    missing.options("torch.autograd.grad", only_inputs=(only_inputs, True))
    roots, weights, create_graph = _roots(outputs, grad_outputs, create_graph)
    targets = [x._t for x in listed(inputs)]
    found = fs.autograd.grad(roots, targets, weights, retain_graph, create_graph, allow_unused)
    return tuple(None if x is None else variable_of(x) for x in found)


class _Creator:
    """Stands for the operation that made a Variable. The engine's graph cannot be walked."""

    def __getattr__(self, name: str) -> Any:
        return missing.names_of("torch.autograd.Variable.grad_fn")(name)


@extending(Variable)
class _Gradients(Variable):
    is_leaf = property(lambda self: self._t.is_leaf)
    grad_fn = creator = property(lambda self: None if self._t.is_leaf else _Creator())
    reinforce = _stochastic.reinforce

    def backward(self, gradient: Any = None, *args: Any, **kwargs: Any) -> None:
        backward([self], [gradient], *args, **kwargs)

    def detach(self) -> Variable:
        return variable_of(self._t.detach(), self._volatile)

    def detach_(self) -> Variable:
        self._t.detach_()
        self._data = None
        return self

    def retain_grad(self) -> None:
        self._t.retain_grad()
        self._data = None

    def register_hook(self, hook: Callable[[Variable], Any]) -> Any:
        def on_gradient(gradient: fs.Tensor) -> fs.Tensor | None:
            result = hook(variable_of(gradient))
            return None if result is None else result._t

        return self._t.register_hook(on_gradient)
