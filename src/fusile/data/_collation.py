"""From indices to samples, and from samples to a batch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

import fusile as fs
from fusile._base.errors import error
from fusile._base.hosts import role_in_host
from fusile._tensor.functions.joining import collated
from fusile._transforms import trees
from fusile.data._datasets import Subset, TensorDataset

_OP = "default_collate"


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack samples along a new first axis. Tuples and dictionaries are stacked field by field."""
    if not len(batch):
        raise error(ValueError, _OP, "needs at least one sample")
    match first := batch[0]:
        case str() | bytes():
            return batch
        case _ if isinstance(first, int | float | complex) or hasattr(first, "__array__"):
            _check_alike("shapes", [tuple(getattr(x, "shape", ())) for x in batch])
            return collated(batch) if isinstance(first, fs.Tensor) else fs.asarray(np.array(batch))
        case Mapping():
            _check_alike("keys", [x.keys() for x in batch])
            return {key: default_collate([x[key] for x in batch]) for key in first}
        case Sequence():
            _check_alike("lengths", list(map(len, batch)))
            fields = list(map(default_collate, zip(*batch)))
            return type(first)(*fields) if hasattr(first, "_fields") else fields
    raise error(TypeError, _OP, f"cannot stack a {type(first).__name__}; give a collate_fn")


def _check_alike(what: str, found: list[Any]) -> None:
    for k, other in enumerate(found):
        if other != found[0]:
            message = f"samples 0 and {k} of a batch have the {what} {found[0]} and {other}"
            raise error(ValueError, _OP, f"{message}; give a collate_fn that evens them out")


def convert(sample: Any) -> Any:
    """What stands in for collation when there is no batching."""

    def converted(x: Any) -> Any:
        is_numeric = isinstance(x, np.ndarray | np.generic) and x.dtype.kind not in "OSU"
        return fs.asarray(x) if is_numeric or role_in_host(type(x)) in ("tensor", "array") else x

    return trees.map_leaves(converted, sample)


def fetch(dataset: Any, indices: Any, collate: Callable[[Any], Any]) -> Any:
    """One batch. Tensors and arrays are indexed once for all of it."""
    while _indexes_as(dataset, Subset):
        dataset, indices = dataset.dataset, [dataset.indices[k] for k in indices]
    if hasattr(dataset, "__getitems__"):
        return collate(dataset.__getitems__(indices))
    if is_indexed_at_once(dataset, collate):
        rows = np.asarray(indices)
        if rows.ndim == 1 and rows.dtype.kind in "iu":
            is_array = _is_array(dataset)
            return fs.asarray(dataset[rows]) if is_array else list(dataset[fs.asarray(rows)])
    return collate([dataset[k] for k in indices])


def is_indexed_at_once(dataset: Any, collate: Callable[[Any], Any]) -> bool:
    """Whether a batch is just some rows of arrays."""
    while _indexes_as(dataset, Subset):
        dataset = dataset.dataset
    is_rows = _is_array(dataset) or _indexes_as(dataset, TensorDataset)
    return is_rows and collate is default_collate


def _is_array(dataset: Any) -> bool:
    return type(dataset) in (fs.Tensor, np.ndarray) and dataset.dtype.kind not in "OSU"


def _indexes_as(dataset: Any, kind: Any) -> bool:
    """False for a subclass that makes its samples in a way of its own."""
    inherited = getattr(type(dataset), "__getitem__", None) is kind.__getitem__
    return inherited and not hasattr(dataset, "__getitems__")
