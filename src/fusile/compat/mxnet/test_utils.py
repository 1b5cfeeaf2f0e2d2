"""The original's helpers that ordinary programs use."""

import os
from typing import Any

import numpy as np

from fusile.compat.mxnet import _datasets, context, io
from fusile.compat.mxnet.gluon import utils

default_context = context.current_context


def list_gpus() -> range:
    return range(context.num_gpus())


def download(
    url: str, fname: Any = None, dirname: Any = None, overwrite: bool = False, retries: int = 5
) -> str:
    path = os.path.join(dirname or "", fname or url.rpartition("/")[2])
    return utils.download(url, path, overwrite, retries=retries)


def get_mnist(path: str = "data") -> dict[str, Any]:
    """From the four files in this folder."""
    found = {}
    for part in "train", "test":
        pictures, labels = _datasets.read_mnist(path, part == "train")
        found[f"{part}_data"] = pictures[:, None] / np.float32(255)
        found[f"{part}_label"] = labels.astype(np.int8)
    return found


def get_mnist_iterator(
    batch_size: int, input_shape: Any, num_parts: int = 1, part_index: int = 0, path: str = "data"
) -> tuple[Any, ...]:
    options: Any = batch_size, True, len(input_shape) != 3, num_parts, part_index
    return tuple(
        io.MNISTIter(*_datasets.mnist_paths(path, train), *options) for train in (True, False)
    )


def same(a: Any, b: Any) -> bool:
    return np.array_equal(a, b)


def _tolerances(rtol: Any, atol: Any) -> tuple[Any, Any]:
    return 1e-5 if rtol is None else rtol, 1e-20 if atol is None else atol


def almost_equal(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, equal_nan: bool = False
) -> bool:
    return np.allclose(np.asarray(a), np.asarray(b), *_tolerances(rtol, atol), equal_nan)


def assert_almost_equal(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, names: Any = (), equal_nan: bool = False
) -> None:
    np.testing.assert_allclose(np.asarray(a), np.asarray(b), *_tolerances(rtol, atol), equal_nan)
