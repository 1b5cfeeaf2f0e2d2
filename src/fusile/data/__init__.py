"""Datasets, samplers and a loader whose position can be saved, with PyTorch's names.

_datasets     collections of samples
_samplers     orders in which to visit them
_collation    from indices to a batch
_loader       epochs, and the position within one
_tasks        an epoch's order, from any position
_batching     from a task to a batch, here or in a worker
_workers      the worker processes
_isolation    what a new worker stops sharing with its parent
_messages     how objects travel between them
_streams      draws from `fs.random` that do not depend on the worker
_generators   other libraries' random generators
"""

from fusile._base.pickling import publish as _publish
from fusile.data._batching import get_worker_info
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
