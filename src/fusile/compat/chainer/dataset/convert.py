"""From a list of examples to a batch of arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusile.compat.chainer import backend


class Converter:
    """It is given a `Device`, where any other converter is given the device's number."""

    def __call__(self, batch: Any, device: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no __call__")


class _Decorated(Converter):
    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    def __call__(self, batch: Any, device: Any = None, *args: Any, **options: Any) -> Any:
        return self._function(batch, device_or_none(device), *args, **options)


def converter() -> Any:
    return _Decorated


def device_or_none(device: Any) -> Any:
    return None if device is None else backend.get_device(device)


def _call_converter(converter: Any, batch: Any, device: Any) -> Any:
    is_wanted = device is None or isinstance(converter, Converter)
    return converter(batch, device if is_wanted else int(device))


def called_with(function: Callable[..., Any], arrays: Any) -> Any:
    """Call a model with what a converter gave."""
    if isinstance(arrays, dict):
        return function(**arrays)
    return function(*arrays) if isinstance(arrays, tuple) else function(arrays)


def to_device(device: Any, x: Any) -> Any:
    return x if device is None else backend.get_device(device).send(x)


def concat_examples(batch: Sequence[Any], device: Any = None, padding: Any = None) -> Any:
    if not len(batch):
        raise ValueError("the batch is empty")
    first = batch[0]
    if not isinstance(first, tuple | dict):
        return to_device(device, _concat_arrays(batch, padding))

    def field(key: Any) -> Any:
        fill = padding[key] if isinstance(padding, tuple | dict) else padding
        return to_device(device, _concat_arrays([example[key] for example in batch], fill))

    if isinstance(first, dict):
        return {key: field(key) for key in first}
    return tuple(map(field, range(len(first))))


def _concat_arrays(arrays: Sequence[Any], padding: Any) -> Any:
    xp = backend.get_array_module(arrays[0])
    if padding is None or not isinstance(arrays[0], xp.ndarray):
        return xp.array(arrays)
    return _concat_arrays_with_padding(arrays, padding)


def _concat_arrays_with_padding(arrays: Sequence[Any], padding: Any) -> Any:
    xp = backend.get_array_module(arrays[0])
    shape = np.max([x.shape for x in arrays], axis=0).astype(int).tolist()
    batch = xp.full((len(arrays), *shape), padding, arrays[0].dtype)
    for row, x in enumerate(arrays):
        batch[(row, *map(slice, x.shape))] = x
    return batch


class ConcatWithAsyncTransfer:
    def __init__(self, stream: Any = None, compute_stream: Any = None) -> None:
        pass

    __call__ = staticmethod(concat_examples)
