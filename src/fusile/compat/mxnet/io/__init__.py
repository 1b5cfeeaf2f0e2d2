"""Iterators over batches, for Module.

_batches   batches, their descriptions, and the iterators over arrays or other iterators
_files     the iterators over files
_pictures  what ImageRecordIter reads, and does to each picture
"""

import sys

from fusile.compat._common import paths
from fusile.compat.mxnet.io._batches import (
    DataBatch,
    DataDesc,
    DataIter,
    NDArrayIter,
    PrefetchingIter,
    ResizeIter,
)
from fusile.compat.mxnet.io._files import (
    CSVIter,
    ImageRecordIter,
    ImageRecordUInt8Iter,
    MNISTIter,
    MXDataIter,
)

__all__ = [
    "CSVIter",
    "DataBatch",
    "DataDesc",
    "DataIter",
    "ImageRecordIter",
    "ImageRecordUInt8Iter",
    "MNISTIter",
    "MXDataIter",
    "NDArrayIter",
    "PrefetchingIter",
    "ResizeIter",
]

paths.provide(sys.modules[__name__], sys.modules[__name__], "io")
