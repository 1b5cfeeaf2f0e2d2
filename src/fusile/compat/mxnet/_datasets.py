"""Finds the files that the original would download, and reads those of MNIST."""

import gzip
import os
import zlib
from typing import Any

import numpy as np

from fusile.compat._common import files


def folder(root: Any, *usual: str) -> str:
    """`root`, or else the place for such files in MXNet's home."""
    return os.path.expanduser(
        root or os.path.join(os.environ.get("MXNET_HOME", "~/.mxnet"), *usual)
    )


def located(root: str, *names: str) -> str:
    """The first of these files that is there."""
    for name in names:
        if os.path.isfile(path := os.path.join(root, name)):
            return path
    raise FileNotFoundError(
        f"{names[0]} is not in {root!r}; put it there, as nothing is downloaded"
    )


def read_idx(path: str) -> Any:
    with open(path, "rb") as file:
        contents = file.read()
    try:
        reader = files.Reader(
            gzip.decompress(contents) if contents[:1] == b"\x1f" else contents, path
        )
    except (OSError, EOFError, zlib.error) as failure:
        raise ValueError(f"cannot read {path!r}: {failure}") from None
    if bytes(reader.take(3)) != b"\0\0\x08":
        reader.fail("it is not an IDX file of bytes")
    return reader.array(reader.array([reader.number("B")], ">u4").tolist(), np.uint8)


def mnist_paths(root: str, train: bool) -> tuple[str, str]:
    """Of the pictures and of the labels."""
    stems = (f"{'train' if train else 't10k'}-{x}-ubyte" for x in ("images-idx3", "labels-idx1"))
    pictures, labels = (located(root, stem + ".gz", stem) for stem in stems)
    return pictures, labels


def read_mnist(root: str, train: bool) -> list[Any]:
    return [read_idx(path) for path in mnist_paths(root, train)]
