"""Data for training.

dataset     samples by index
sampler     orders of indices
dataloader  batches
vision      pictures
"""

from fusile.compat.mxnet.gluon.data import vision
from fusile.compat.mxnet.gluon.data.dataloader import DataLoader
from fusile.compat.mxnet.gluon.data.dataset import (
    ArrayDataset,
    Dataset,
    RecordFileDataset,
    SimpleDataset,
)
from fusile.compat.mxnet.gluon.data.sampler import (
    BatchSampler,
    FilterSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
)

__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
    "vision",
]
