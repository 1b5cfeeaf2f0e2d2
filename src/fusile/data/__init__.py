"""Datasets, samplers and a loader whose position can be saved, with PyTorch's names.

_datasets     collections of samples
_samplers     orders in which to visit them
_collation    from indices to a batch
_loader       epochs, and the position within one
_prefetching  the worker threads
_streams      random numbers that do not depend on the thread
"""

from fusile._base.pickling import publish as _publish
from fusile.data._collation import default_collate
from fusile.data._datasets import (
    ConcatDataset,
    Dataset,
    IterableDataset,
    Subset,
    TensorDataset,
    random_split,
)
from fusile.data._loader import DataLoader
from fusile.data._prefetching import get_worker_info
from fusile.data._samplers import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

__all__ = [
    "BatchSampler",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "get_worker_info",
    "random_split",
]
_publish(__name__)
