"""The forward pass of a function of fusile tensors, on the memory of PyTorch's."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch

from fusile._backends.memory import Buffer, Host, Loan
from fusile._base import settings
from fusile._graph.node import mode
from fusile._interop.forward import Forward, forward
from fusile._interop.pytorch import threads
from fusile._interop.pytorch.tensors import Layout, borrowed, exported, taking
from fusile._lazy.evaluation import evaluate
from fusile._tensor.storage import is_sole_owner
from fusile._tensor.tensor import Tensor
from fusile._transforms.jit.function import Jitted
from fusile._transforms.jit.launch import Launch, Output

LAUNCHES_REMEMBERED = 64  # by each variant

Function = Callable[..., Sequence[Any]]


class Failed(Exception):
    """The function or its kernels raised the cause of this, as opposed to a hook of PyTorch's."""


class Variant:
    """A `Guest`'s function, for one choice of layouts and of the gradients that are wanted."""

    def __init__(
        self,
        function: Function,
        written: Sequence[int],
        is_pure: bool,
        wanted: tuple[int, ...],
        layouts: tuple[tuple[int, Layout], ...],
    ) -> None:
        def on_views(*args: Any) -> Sequence[Any]:
            views = {k: layout.view(args[k]) for k, layout in layouts}
            return function(*[views.get(k, x) for k, x in enumerate(args)])

        def guest(*args: Any) -> tuple[Any, ...]:
            return tuple(forward(on_views, args, wanted))

        self._jitted, self._written, self._is_pure = Jitted(guest), written, is_pure
        self._launches: dict[tuple[Any, ...], Launch | None] = {}

    def __call__(self, args: Sequence[Any]) -> Forward:
        """On contiguous tensors. The results are PyTorch's, as are extras that nothing shares."""
        try:
            with threads.shared:
                launch = self._launch(args) if self._is_pure and mode.trace is None else None
                return self._called(args) if launch is None else _launched(launch, args)
        except MemoryError:
            raise
        except Exception as problem:
            raise Failed from problem

    def _launch(self, args: Sequence[Any]) -> Launch | None:
        sizes = [x.shape if isinstance(x, torch.Tensor) else repr(x) for x in args]
        key = mode.recording, mode.strict, settings.backend, *sizes
        try:
            return self._launches[key]
        except KeyError:
            if len(self._launches) >= LAUNCHES_REMEMBERED:
                self._launches.clear()
        launch = self._launches[key] = self._jitted.launch(*_borrowed(args))
        return launch

    def _called(self, args: Sequence[Any]) -> Forward:
        tensors = _borrowed(args)
        loans = [weakref.ref(x._node.buffer) for x, y in zip(tensors, args) if _is_lent(x, y)]
        try:
            done = Forward(*self._jitted(*tensors))
            made = [*done.results, *done.extras, *[tensors[k] for k in self._written]]
            evaluate([x._node for x in made if isinstance(x, Tensor)])
            done.results[:] = [exported(x) if isinstance(x, Tensor) else x for x in done.results]
            done.extras[:] = [
                exported(x) if isinstance(x, Tensor) and is_sole_owner(x) else x
                for x in done.extras
            ]
            for k, value in [(k, exported(tensors[k])) for k in self._written]:
                with torch.no_grad():
                    args[k].copy_(value)
            return done
        finally:
            del tensors
            for reference in loans:  # the function may have kept an argument, which is not ours
                if (loan := reference()) is not None:
                    loan.end()


def _borrowed(args: Sequence[Any]) -> list[Any]:
    return [borrowed(x) if isinstance(x, torch.Tensor) else x for x in args]


def _is_lent(ours: Any, theirs: Any) -> bool:
    return ours is not theirs and type(ours._node.buffer) is Loan


def _launched(launch: Launch, args: Sequence[Any]) -> Forward:
    inputs = [Buffer.within(args[k], args[k].data_ptr()) for k in launch.reads]
    outputs = launch(inputs)
    taken = {*inputs, *launch.constants}

    def own(output: Output) -> Buffer:
        """Its value, in memory that no argument and no other output has."""
        if (buffer := outputs[output.position]) in taken:
            Host.copy((copy := Buffer(output.nbytes)).address, buffer.address, output.nbytes)
            return copy
        taken.add(buffer)
        return buffer

    *nests, symbols, derivative = launch.result
    results, extras = (
        [taking(own(x), x.shape, x.dtype) if type(x) is Output else x for x in nest]
        for nest in nests
    )
    if written := launch.written:
        targets = [(args[k].data_ptr(), x) for k, x in written.items()]
        moves = [(at, own(x), x.nbytes) for at, x in targets if outputs[x.position].address != at]
        for address, buffer, nbytes in moves:
            Host.copy(address, buffer.address, nbytes)
        torch.autograd.graph.increment_version([args[k] for k in written])
    return Forward(results, extras, symbols, derivative)
