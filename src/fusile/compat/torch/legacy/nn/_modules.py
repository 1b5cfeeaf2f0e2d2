"""The base class, and the containers."""

import functools
from collections.abc import Callable
from typing import Any, Self

import fusile as fs
from fusile.compat.torch._operations import FUNCTIONS
from fusile.compat.torch._values import tensor_of


def mapped(function: Callable[[Any], Any], table: Any) -> Any:
    return (
        [mapped(function, x) for x in table] if isinstance(table, list | tuple) else function(table)
    )


def flat(table: Any) -> list[Any]:
    return [x for part in table for x in flat(part)] if isinstance(table, list | tuple) else [table]


class Module:
    """A subclass defines `updateOutput`, `updateGradInput` and `accGradParameters`."""

    def __init__(self) -> None:
        self.output: Any = tensor_of(fs.zeros(0))
        self.gradInput: Any = tensor_of(fs.zeros(0))
        self.train = True

    def updateOutput(self, input: Any) -> Any:
        return self.output

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        return self.gradInput

    def accGradParameters(self, input: Any, gradOutput: Any, scale: float = 1) -> None:
        """There may be no parameters."""

    def forward(self, input: Any) -> Any:
        return self.updateOutput(input)

    def backward(self, input: Any, gradOutput: Any, scale: float = 1) -> Any:
        self.updateGradInput(input, gradOutput)
        self.accGradParameters(input, gradOutput, scale)
        return self.gradInput

    def parameters(self) -> Any:
        """The parameters and their gradients, or None."""
        names = [x for x in ("weight", "bias") if getattr(self, x, None) is not None]
        gradients = [getattr(self, f"grad{x.title()}") for x in names]
        return ([getattr(self, x) for x in names], gradients) if names else None

    def zeroGradParameters(self) -> None:
        for gradient in (self.parameters() or ([], []))[1]:
            gradient.zero_()

    def updateParameters(self, learningRate: float) -> None:
        for parameter, gradient in zip(*self.parameters() or ()):
            parameter.add_(-learningRate, gradient)

    def flattenParameters(self) -> tuple[Any, ...]:
        """Make the parameters views of one vector, and their gradients views of another."""
        vectors = []
        for tensors in self.parameters() or ():
            vectors.append(FUNCTIONS["cat"]([x.contiguous().view(-1) for x in tensors]))
            start = 0
            for x in tensors:
                x.set_(vectors[-1].narrow(0, start, x.numel()).view_as(x))
                start += x.numel()
        return tuple(vectors)

    def listModules(self) -> list["Module"]:
        return [self, *[x for child in getattr(self, "modules", ()) for x in child.listModules()]]

    def _set_mode(self, train: bool) -> None:
        for module in self.listModules():
            module.train = train

    training = functools.partialmethod(_set_mode, True)
    evaluate = functools.partialmethod(_set_mode, False)

    def type(self, kind: Any) -> Self:
        for module in self.listModules():
            floats = {
                k: x for k, x in vars(module).items() if hasattr(x, "_t") and x._t.dtype.kind == "f"
            }
            vars(module).update({name: x.type(kind) for name, x in floats.items()})
        return self

    float = functools.partialmethod(type, "torch.FloatTensor")
    double = functools.partialmethod(type, "torch.DoubleTensor")
    cuda = functools.partialmethod(type, "torch.cuda.FloatTensor")


class Container(Module):
    def __init__(self) -> None:
        super().__init__()
        self.modules: list[Module] = []

    def add(self, module: Module) -> Self:
        self.modules.append(module)
        return self

    def get(self, index: int) -> Module:
        return self.modules[index]

    def size(self) -> int:
        return len(self.modules)

    def parameters(self) -> Any:
        found = [pair for module in self.modules if (pair := module.parameters())]
        return tuple(map(flat, zip(*found))) or None

    def _routes(self, input: Any, gradOutput: Any) -> Any:
        """Each module with its input and its output's gradient, in the order of going back."""
        raise NotImplementedError(f"{type(self).__name__} has no accGradParameters method")

    def accGradParameters(self, input: Any, gradOutput: Any, scale: Any = 1) -> None:
        for module, x, slope in self._routes(input, gradOutput):
            module.accGradParameters(x, slope, scale)


class Sequential(Container):
    def updateOutput(self, input: Any) -> Any:
        self.output = functools.reduce(lambda x, layer: layer.updateOutput(x), self.modules, input)
        return self.output

    def _routes(self, input: Any, gradOutput: Any) -> Any:
        for module, x in [*zip(self.modules, [input, *[m.output for m in self.modules]])][::-1]:
            yield module, x, gradOutput
            gradOutput = module.gradInput

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        for module, x, slope in self._routes(input, gradOutput):
            self.gradInput = module.updateGradInput(x, slope)
        return self.gradInput


class ParallelTable(Container):
    def updateOutput(self, input: Any) -> Any:
        self.output = [m.updateOutput(x) for m, x, _ in self._routes(input, self.modules)]
        return self.output

    def _routes(self, input: Any, gradOutput: Any) -> Any:
        return zip(self.modules, input, gradOutput)

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        self.gradInput = [m.updateGradInput(x, g) for m, x, g in self._routes(input, gradOutput)]
        return self.gradInput


class ConcatTable(ParallelTable):
    def _routes(self, input: Any, gradOutput: Any) -> Any:
        return super()._routes([input] * len(self.modules), gradOutput)

    def updateGradInput(self, input: Any, gradOutput: Any) -> Any:
        totals = map(sum, zip(*map(flat, super().updateGradInput(input, gradOutput))))
        self.gradInput = mapped(lambda _: next(totals), input)
        return self.gradInput
