"""Finds the files that the original would download."""

import os
from typing import Any

from fusile.compat._common import datasets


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


def mnist_paths(root: str, train: bool) -> tuple[str, str]:
    """Of the pictures and of the labels."""
    stems = (f"{'train' if train else 't10k'}-{x}-ubyte" for x in ("images-idx3", "labels-idx1"))
    pictures, labels = (located(root, stem + ".gz", stem) for stem in stems)
    return pictures, labels


def read_mnist(root: str, train: bool) -> list[Any]:
    return [datasets.read_idx(path) for path in mnist_paths(root, train)]
