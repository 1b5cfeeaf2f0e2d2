"""Batches of pictures from records or files."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet import recordio
from fusile.compat.mxnet.image._augmenters import CreateAugmenter
from fusile.compat.mxnet.image._pixels import imdecode
from fusile.compat.mxnet.io._batches import DataDesc, Indexed


def _records(path: str) -> list[int]:
    """Where each record starts."""
    file, starts = recordio.MXRecordIO(path, "r"), [0]
    while file.read() is not None:
        starts.append(file.tell())
    file.close()
    return starts[:-1]


def _listed(path: str) -> dict[int, tuple[Any, str]]:
    """Each line has a key, labels and a file's name, between tabs."""
    rows = [
        x.strip().split("\t") for x in Path(path).read_text("utf-8-sig").splitlines() if x.strip()
    ]
    return {int(key): ([float(x) for x in labels], name) for key, *labels, name in rows}


class ImageIter(Indexed):
    """Further keywords are those of `CreateAugmenter`."""

    def __init__(
        self,
        batch_size: int,
        data_shape: Any,
        label_width: int = 1,
        path_imgrec: str | None = None,
        path_imglist: str | None = None,
        path_root: str | None = None,
        path_imgidx: str | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Any = None,
        imglist: Any = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        last_batch_handle: str = "pad",
        **kwargs: Any,
    ) -> None:
        if not (path_imgrec or path_imglist or imglist):
            raise AssertionError("ImageIter needs path_imgrec, path_imglist or imglist")
        listed = {k: (row[:-1], row[-1]) for k, row in enumerate(imglist or ())}
        self.imglist = _listed(path_imglist) if path_imglist else listed
        self.imgrec: Any = recordio.MXRecordIO(path_imgrec, "r") if path_imgrec else None
        keys = _records(path_imgrec) if path_imgrec else list(self.imglist)
        size = len(keys) // num_parts
        self.seq, self.path_root = keys[part_index * size :][:size], path_root or ""
        self.data_shape, self.label_width, self._label_dtype = tuple(data_shape), label_width, dtype
        self.auglist = CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape))]
        label_shape = (batch_size, label_width) if label_width > 1 else (batch_size,)
        self.provide_label = [DataDesc(label_name, label_shape)]
        super().__init__(size, batch_size, shuffle, last_batch_handle)

    def _sample(self, key: int) -> tuple[Any, bytes]:
        if self.imgrec is None:
            label, name = self.imglist[key]
            return label, Path(os.path.join(self.path_root, name)).read_bytes()
        self.imgrec._position = key
        header, encoded = recordio.unpack(self.imgrec.read())
        return self.imglist[header.id][0] if self.imglist else header.label, encoded

    def imdecode(self, s: bytes) -> Any:
        return imdecode(s, int(self.data_shape[0] > 1))

    def augmentation_transform(self, data: Any) -> Any:
        for augmenter in self.auglist:
            data = augmenter(data)
        return data

    def _take(self, rows: Any) -> tuple[list[Any], list[Any]]:
        labels, encoded = zip(*(self._sample(self.seq[k]) for k in rows))
        pictures = [self.augmentation_transform(self.imdecode(x)).asnumpy() for x in encoded]
        label = np.reshape(
            [np.ravel(x)[: self.label_width] for x in labels], self.provide_label[0].shape
        )
        data = nd.array(np.moveaxis(np.stack(pictures), 3, 1), dtype=self.provide_data[0].dtype)
        return [data], [nd.array(label, dtype=self._label_dtype)]
