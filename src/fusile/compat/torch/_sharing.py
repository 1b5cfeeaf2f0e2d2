"""Memory that forked processes share, and the sending of tensors that live in it."""

from __future__ import annotations

import mmap
import os
import weakref
from typing import Any

import numpy as np

import fusile as fs
from fusile.compat._common import missing
from fusile.compat.torch._values import Tensor, tensor_of


class _Block(mmap.mmap):
    key: bytes


_blocks: weakref.WeakValueDictionary[bytes, _Block] = weakref.WeakValueDictionary()


def move(x: Tensor) -> None:
    """Put the elements where processes that are forked from now on share them."""
    from multiprocessing.reduction import ForkingPickler  # which is slow to import

    block = _Block(-1, x._t.nbytes)
    block.key = os.urandom(16)
    _blocks[block.key] = block
    array = np.ndarray(x._t.shape, x._t.dtype, block)
    array[...] = x._t
    x._rebind(fs.asarray(array, copy=False))
    ForkingPickler.register(type(x), _sent)


def block_of(array: Any) -> _Block | None:
    while isinstance(array, np.ndarray):
        array = array.base
    return array if isinstance(array, _Block) else None


def _sent(x: Tensor) -> Any:
    from multiprocessing.context import get_spawning_popen

    if x._t.device != "cpu" or (block := block_of(array := x._t.numpy(copy=False))) is None:
        return x.__reduce__()
    if get_spawning_popen() is not None:
        missing.feature("torch.Tensor.share_memory_ for a process that is spawned and not forked")
    offset = array.ctypes.data - np.frombuffer(block, np.uint8).ctypes.data
    return _received, (block.key, offset, array.strides, array)


def _received(key: bytes, offset: int, strides: Any, values: Any) -> Tensor:
    """A process that was forked before the block was made has only the values."""
    if (block := _blocks.get(key)) is not None:
        values = np.ndarray(values.shape, values.dtype, block, offset, strides)
    return tensor_of(fs.asarray(values, copy=block is None))
