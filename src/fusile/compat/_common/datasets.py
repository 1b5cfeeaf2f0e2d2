"""The files of MNIST and CIFAR."""

import gzip
import zlib
from typing import Any

import numpy as np

from fusile.compat._common import files


def read_idx(path: Any) -> Any:
    """An array of bytes in MNIST's format, which may be compressed."""
    whole = files.Reader.of(path)
    contents = whole.rest()
    try:
        plain = gzip.decompress(contents) if contents[:1] == b"\x1f" else contents
    except (OSError, EOFError, zlib.error) as failure:
        whole.fail(str(failure))
    reader = files.Reader(plain, files.name_of(path))
    if bytes(reader.take(3)) != b"\0\0\x08":
        reader.fail("it is not an IDX file of bytes")
    return reader.array(reader.array([reader.number("B")], ">u4").tolist(), np.uint8)


def read_cifar(paths: Any, labels: int) -> tuple[Any, Any]:
    """The pixels and the labels, a row for each picture. CIFAR-100 has a coarse and a fine one."""
    parts, width = [], labels + 3 * 32 * 32
    for reader in map(files.Reader.of, paths):
        if reader.left % width:
            reader.fail(f"it is not whole rows of {width} bytes")
        parts.append(reader.array([reader.left // width, width], np.uint8))
    rows = np.concatenate(parts)
    return rows[:, labels:], rows[:, :labels]
