"""The iterators over files."""

import copy
import dataclasses
import os
from typing import Any

import numpy as np

from fusile.compat._common import datasets, files, missing
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet._operators.options import as_dtype
from fusile.compat.mxnet.io._batches import NDArrayIter, _Producer

# These change how fast batches come, or in which random order.
_HARMLESS = ["preprocess_threads", "prefetch_buffer", "verbose", "silent", "ctx", "device_id"]
_HARMLESS += ["seed", "seed_aug", "shuffle_chunk_size", "shuffle_chunk_seed", "input_shape"]


def _pop(options: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: options.pop(name) for name in names if name in options}


def _refuse_others(function: str, options: dict[str, Any], **neutral: Any) -> None:
    """An option that is left must have the value that turns it off, which is mostly 0."""
    _pop(options, *_HARMLESS)
    given = {name: (x or 0, neutral.get(name, 0)) for name, x in options.items()}
    missing.options(f"mxnet.io.{function}", **given)


class MXDataIter(_Producer):
    """It has one array of data and one of labels, which its getters do not put in lists."""

    def __init__(self, source: Any) -> None:
        super().__init__(source.batch_size)
        self._source = source
        self.provide_data, self.provide_label = source.provide_data, source.provide_label

    def reset(self) -> None:
        self._source.reset()

    def _produce(self) -> Any:
        return next(self._source, None)

    def next(self) -> Any:
        if not self.iter_next():
            raise StopIteration
        return self.current_batch

    def _current(self) -> Any:
        """Before the first step, that is the first batch."""
        return getattr(self, "current_batch", None) or next(copy.copy(self._source))

    def getdata(self) -> Any:
        return self._current().data[0]

    def getlabel(self) -> Any:
        return self._current().label[0]


def MNISTIter(
    image: str = "./train-images-idx3-ubyte",
    label: str = "./train-labels-idx1-ubyte",
    batch_size: int = 128,
    shuffle: bool = True,
    flat: bool = False,
    num_parts: int = 1,
    part_index: int = 0,
    **options: Any,
) -> MXDataIter:
    """It shuffles once, and drops a short last batch."""
    pictures, labels = datasets.read_idx(image), datasets.read_idx(label)
    rows = np.array_split(np.arange(len(labels)), num_parts)[part_index]
    if shuffle:
        np.random.default_rng(options.get("seed", 0)).shuffle(rows)
    shape = (-1,) if flat else (1, *pictures.shape[1:])
    names = _pop(options, "data_name", "label_name")
    _refuse_others("MNISTIter", options, dtype="float32")
    data = pictures[rows].reshape(len(rows), *shape) / np.float32(256)
    return MXDataIter(NDArrayIter(data, labels[rows], batch_size, False, "discard", **names))


def CSVIter(
    data_csv: str,
    data_shape: Any,
    label_csv: str | None = None,
    label_shape: Any = (1,),
    batch_size: int = 1,
    round_batch: bool = True,
    dtype: Any = "float32",
    **options: Any,
) -> MXDataIter:
    def table(path: str, shape: Any) -> Any:
        rows = np.loadtxt(
            files.located(path), dtype or "float32", delimiter=",", ndmin=2, encoding="utf-8-sig"
        )
        return nd.array(rows.reshape(len(rows), *np.atleast_1d(shape)), dtype=rows.dtype)

    names, data = _pop(options, "data_name", "label_name"), table(data_csv, data_shape)
    _refuse_others("CSVIter", options)
    label = table(label_csv, label_shape) if label_csv else nd.zeros((len(data), 1))
    label = label.reshape(-1) if label.shape[1:] == (1,) else label
    return MXDataIter(NDArrayIter(data, label, batch_size, **names))


def ImageRecordIter(
    path_imgrec: str,
    data_shape: Any,
    batch_size: int,
    mean_img: str = "",
    round_batch: bool = True,
    dtype: Any = None,
    **options: Any,
) -> MXDataIter:
    """If there is no file `mean_img`, the mean picture is found and saved there."""
    from fusile.compat.mxnet.io._pictures import Changes, Records  # which are built on this package

    channels, height, width = data_shape
    mean, std = (
        np.array([options.pop(f"{kind}_{colour}", default) for colour in "rgba"])[:channels]
        for kind, default in (("mean", 0), ("std", 1))
    )
    given = _pop(options, *(field.name for field in dataclasses.fields(Changes)))
    changes = Changes((width, height), **{k: x for k, x in given.items() if x is not None})
    own = _pop(options, "label_width", "path_imglist", "path_imgidx", "shuffle", "part_index")
    own |= _pop(options, "num_parts", "data_name", "label_name", "seed", "seed_aug")
    _refuse_others("ImageRecordIter", options, aug_seq="aug_default")
    batches = Records(batch_size, data_shape, path_imgrec=path_imgrec, aug_list=[changes], **own)
    if mean_img and not os.path.exists(files.located(mean_img)):
        batches.auglist = [dataclasses.replace(changes, scale=1, mirror=False, rand_mirror=False)]
        total = sum(x.data[0].asnumpy()[: batch_size - x.pad].sum(0, float) for x in batches)
        nd.save(mean_img, {"mean_img": nd.array(total / batches.num_data)})
        batches.auglist = [changes]
        batches.reset()
    changes.mean = np.moveaxis(nd.load(mean_img)["mean_img"].asnumpy(), 0, 2) if mean_img else mean
    changes.scale /= std
    batches.provide_data[0].dtype = as_dtype(dtype or "float32").type
    return MXDataIter(batches)


def ImageRecordUInt8Iter(*args: Any, **options: Any) -> MXDataIter:
    options["dtype"] = "uint8"
    return ImageRecordIter(*args, **options)
