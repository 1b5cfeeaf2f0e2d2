"""The layers. `forward` records a formula, and `backward` differentiates the record."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile.compat.torch import nn
from fusile.compat.torch._operations import FUNCTIONS
from fusile.compat.torch._values import Variable, tensor_of
from fusile.compat.torch.legacy.nn._modules import Module, flat, mapped


def as_leaf(tensor: Any) -> Variable:
    return Variable(tensor.clone(), requires_grad=True)


class _Formula(Module):
    """Runs a function of Variables, or a layer of `torch.nn` whose tensors it takes over."""

    def __init__(self, formula: Any) -> None:
        super().__init__()
        self._formula = formula
        self._names = [name for name, _ in getattr(formula, "named_parameters", tuple)()]
        self._buffers = list(getattr(formula, "_buffers", ()))
        for name in self._names:
            setattr(self, name, getattr(formula, name).data.clone())
            setattr(self, f"grad{name.title()}", getattr(self, name).clone().zero_())
        vars(self).update(getattr(formula, "_buffers", {}))

    def updateOutput(self, input: Any) -> Any:
        formula, inputs = self._formula, mapped(as_leaf, input)
        weights = {name: as_leaf(getattr(self, name)) for name in self._names}
        if isinstance(formula, nn.Module):
            formula.train(self.train)._parameters.update(weights)
            formula._buffers.update({name: getattr(self, name) for name in self._buffers})
        self._record = inputs, weights, formula(inputs)
        self.output = mapped(lambda x: x.data, self._record[2])
        return self.output

    def _slopes(self, leaves: list[Variable], gradOutput: Any) -> list[Any]:
        outputs, tracked = flat(self._record[2]), [x._t for x in leaves if x.requires_grad]
        weights = [g._t.reshape(y._t.shape) for y, g in zip(outputs, flat(gradOutput))]
        found = (
            fs.autograd.grad([y._t for y in outputs], tracked, weights, True, False, True)
            if tracked
            else ()
        )
        by_leaf = {x: g for x, g in zip(tracked, found) if g is not None}
        return [tensor_of(by_leaf.get(x._t, fs.zeros_like(x._t))) for x in leaves]

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        slopes = iter(self._slopes(flat(self._record[0]), gradOutput))
        self.gradInput = mapped(lambda _: next(slopes), self._record[0])
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: Any = 1) -> None:
        weights = self._record[1]
        for name, slope in zip(weights, self._slopes(list(weights.values()), gradOutput)):
            getattr(self, f"grad{name.title()}").add_(scale, slope)


def _convolution(
    inputs: int,
    outputs: int,
    kW: int,
    kH: int,
    dW: int = 1,
    dH: int = 1,
    padW: int = 0,
    padH: Any = None,
) -> Any:
    return nn.Conv2d(inputs, outputs, (kH, kW), (dH, dW), (padW if padH is None else padH, padW))


def _pooling(kind: Any, stride: int | None) -> Callable[..., Any]:
    def make(
        kW: int, kH: int, dW: Any = stride, dH: Any = stride, padW: int = 0, padH: int = 0
    ) -> Any:
        return kind((kH, kW), (dH or kH, dW or kW), (padH, padW))

    return make


def _view(*size: Any) -> Callable[[Any], Any]:
    """An input with more elements is a batch."""
    shape = tuple(flat(size))
    count = functools.reduce(operator.mul, shape)
    return lambda x: x.contiguous().view(*[-1] * (0 < count < x.numel()), *shape)


def _turned(x: Any, is_turned: bool) -> Any:
    return x.transpose(-2, -1) if is_turned else x


_SAME = "Linear ReLU ReLU6 LeakyReLU ELU Tanh Sigmoid LogSigmoid Dropout"
_LAYERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(nn, name) for name in _SAME.split()},
    **{name: getattr(nn, name.title()) for name in ("SoftMax", "SoftPlus", "SoftSign", "HardTanh")},
    "LogSoftMax": nn.LogSoftmax,
    "LookupTable": lambda nIndex, nOutput: nn.Embedding(nIndex, nOutput),
    "BatchNormalization": nn.BatchNorm1d,
    "SpatialBatchNormalization": nn.BatchNorm2d,
    "SpatialConvolution": _convolution,
    "SpatialMaxPooling": _pooling(nn.MaxPool2d, None),
    "SpatialAveragePooling": _pooling(nn.AvgPool2d, 1),
    "View": _view,
    "Reshape": _view,
    "MM": lambda transA=False, transB=False: (
        lambda xs: _turned(xs[0], transA).matmul(_turned(xs[1], transB))
    ),
    "MV": lambda trans=False: (
        lambda xs: _turned(xs[0], trans).matmul(xs[1].unsqueeze(-1)).squeeze(-1)
    ),
    "Identity": lambda: lambda x: x,
    "CAddTable": lambda inplace=False: sum,
    "CMulTable": lambda: lambda xs: functools.reduce(operator.mul, xs),
    "JoinTable": lambda dimension: lambda xs: FUNCTIONS["cat"](xs, dimension),
}


def _layer(name: str, make: Callable[..., Any]) -> type:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        formula = make(*args, **kwargs)
        if getattr(formula, "inplace", False):  # the input is the leaf that is differentiated
            formula.inplace = False
        _Formula.__init__(self, formula)

    return type(name, (_Formula,), {"__init__": __init__, "__module__": __name__})


LAYERS = {name: _layer(name, make) for name, make in _LAYERS.items()}
