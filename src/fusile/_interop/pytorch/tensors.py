"""Takes tensors between PyTorch and fusile without copying their elements."""

from typing import Any, NamedTuple

import numpy as np
import torch

from fusile._backends.memory import Buffer, Host, Loan
from fusile._base import dtypes
from fusile._base.devices import CPU
from fusile._base.errors import error
from fusile._graph.node import Shape
from fusile._graph.sources import data
from fusile._lazy.evaluation import evaluate
from fusile._tensor.functions.creation import from_dlpack
from fusile._tensor.functions.manipulation import broadcast_to
from fusile._tensor.storage import hold, is_sole_owner, permuted
from fusile._tensor.tensor import Tensor

DTYPES = {getattr(torch, dtype.name): dtype for dtype in dtypes.ALL}
TORCH_DTYPES = {ours: theirs for theirs, ours in DTYPES.items()}
DEVICES = "cpu", "cuda"
_PLAIN = torch.Tensor, torch.nn.Parameter


def obstacle(x: Any) -> str | None:
    """Why fusile cannot work on a tensor, if it cannot."""
    if x.layout is not torch.strided or x.is_nested:
        return "a sparse or nested tensor"
    if x.dtype not in DTYPES:
        return f"a tensor of {x.dtype}"
    return None if x.device.type in DEVICES else f"a tensor on {x.device}"


def borrowed(x: Any) -> Tensor:
    """A tensor on the memory of a contiguous one, which must not change while it is in use."""
    if not x.is_cpu:
        return from_dlpack(x.detach(), copy=False)
    buffer = Loan(x, x.data_ptr(), x.nbytes)
    return hold(data(buffer, tuple(x.shape), DTYPES[x.dtype], CPU))


def exported(x: Tensor) -> Any:
    """A PyTorch tensor that takes over a base's memory, or has a copy if others share that."""
    if x._node.buffer is None:
        evaluate([x._node])
    is_alone, node = is_sole_owner(x), x._node
    if node.buffer.device is not CPU:
        return torch.from_dlpack(x.__dlpack__(copy=not is_alone))
    if type(node.buffer) is Loan or not is_alone:
        buffer = Buffer(node.nbytes)
        Host.copy(buffer.address, node.buffer.address, node.nbytes)
    else:
        buffer = node.buffer
    return taking(buffer, node.shape, node.dtype)


def taking(buffer: Buffer, shape: Shape, dtype: dtypes.DType) -> Any:
    """A PyTorch tensor on memory that nothing else will use."""
    if 0 in shape:
        return torch.empty(shape, dtype=TORCH_DTYPES[dtype], device="cpu")
    if dtype is dtypes.bfloat16:
        bits = torch.from_numpy(buffer.array(shape, np.dtype(np.uint16), writable=True))
        return bits.view(torch.bfloat16).detach()
    return torch.from_numpy(buffer.array(shape, dtype, writable=True))


class Layout(NamedTuple):
    """How a tensor is a view of a contiguous one: its axes are put in `order`, and broadcast."""

    order: tuple[int, ...]
    broadcast: tuple[tuple[int, int], ...]  # axes, and their lengths

    def view(self, x: Tensor) -> Tensor:
        x, lengths = permuted(x, self.order), dict(self.broadcast)
        if not lengths:
            return x
        return broadcast_to(x, tuple([lengths.get(a, n) for a, n in enumerate(x.shape)]))


def memory_order(shape: Any, strides: Any) -> list[int]:
    """The axes, from the one with the longest stride to the shortest."""
    return sorted(range(len(shape)), key=lambda a: (-strides[a], shape[a] == 1))


def inverse(order: Any) -> tuple[int, ...]:
    return tuple(map(list(order).index, range(len(order))))


def dense(op: str, x: Any) -> tuple[Any, Layout | None]:
    """A contiguous tensor, and how `x` is a view of it. It is a copy only if `x` has gaps."""
    if (reason := obstacle(x)) is not None:
        raise error(TypeError, op, f"cannot take {reason}")
    if type(x).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise error(
            TypeError, op, f"cannot take a {type(x).__name__}, whose elements are not plain"
        )
    x = x.clone() if x._is_zerotensor() else x.resolve_conj().resolve_neg()
    if x.numel() and not x.untyped_storage().nbytes():
        raise error(ValueError, op, "cannot take a tensor whose memory has been freed")
    if x.is_contiguous():
        return x, None
    broadcast = []
    if not x.requires_grad:  # or each copy of an element has a gradient of its own
        broadcast = [(a, n) for a, n in enumerate(x.shape) if n > 1 and not x.stride(a)]
    for axis, _ in broadcast:
        x = x.narrow(axis, 0, 1)
    order = memory_order(x.shape, x.stride())
    return x.permute(order).contiguous(), Layout(inverse(order), tuple(broadcast))


def is_ready(x: Any) -> bool:
    """Whether it is plainly one that `borrowed` takes as it is. Others go through `dense`."""
    is_plain = type(x) in _PLAIN and x.is_cpu and x.dtype in DTYPES and x.layout is torch.strided
    return is_plain and x.is_contiguous() and x.data_ptr() and not (x.is_neg() or x.is_conj())
