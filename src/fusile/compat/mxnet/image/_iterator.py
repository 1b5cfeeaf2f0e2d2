"""Batches of pictures from records or files."""

from pathlib import Path
from typing import Any

import numpy as np

from fusile.compat._common import files
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet import recordio
from fusile.compat.mxnet.image._augmenters import CreateAugmenter
from fusile.compat.mxnet.image._pixels import imdecode, like
from fusile.compat.mxnet.io._batches import DataDesc, Indexed


class _Scanned(recordio.MXIndexedRecordIO):
    """Records without an index. Their keys are their numbers."""

    def _read_index(self) -> None:
        position = 0
        while self.read() is not None:
            self._note(len(self.keys), position)
            position = self.tell()
        self._position = 0


def _listed(path: str) -> dict[int, tuple[Any, str]]:
    """Each line has a key, labels and a file's name, between tabs."""
    lines = map(str.strip, Path(files.located(path)).read_text("utf-8-sig").splitlines())
    rows = [line.split("\t") for line in lines if line]
    return {int(key): ([float(x) for x in labels], name) for key, *labels, name in rows}


class ImageIter(Indexed):
    """Further keywords are those of `CreateAugmenter`. Subclasses override or call its steps."""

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
        self.imgrec: Any = None
        if path_imgrec:
            kind = recordio.MXIndexedRecordIO if path_imgidx else _Scanned
            self.imgrec = kind(path_imgidx, path_imgrec, "r")
        keys = self.imgrec.keys if path_imgrec else list(self.imglist)
        self.seq, self.path_root = self._part(keys, part_index, num_parts), path_root or ""
        self.num_image = len(self.seq)
        self._due: list[int] = []  # the rest of the batch that is being made
        self.data_shape, self.label_width, self._label_dtype = tuple(data_shape), label_width, dtype
        self.auglist = CreateAugmenter(data_shape, **kwargs) if aug_list is None else aug_list
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape))]
        label_shape = (batch_size, label_width) if label_width > 1 else (batch_size,)
        self.provide_label = [DataDesc(label_name, label_shape)]
        super().__init__(self.num_image, batch_size, shuffle, last_batch_handle)

    def _part(self, keys: list[Any], index: int, count: int) -> list[Any]:
        size = len(keys) // count
        return keys[index * size : (index + 1) * size]

    def next_sample(self) -> tuple[Any, bytes]:
        """A label, and the contents of a picture's file."""
        key = self.seq[self._due.pop(0) if self._due else self._next_row()]
        if self.imgrec is None:
            label, name = self.imglist[key]
            return nd.array(np.ravel(label), dtype=self._label_dtype), self.read_image(name)
        header, encoded = recordio.unpack(self.imgrec.read_idx(key))
        return self.imglist[header.id][0] if self.imglist else header.label, encoded

    def read_image(self, fname: str) -> bytes:
        return files.located(Path(self.path_root, fname)).read_bytes()

    def check_valid_image(self, data: Any) -> None:
        """Whatever `imdecode` gives is a picture."""

    def imdecode(self, s: bytes) -> Any:
        return imdecode(s, int(self.data_shape[0] > 1))

    def augmentation_transform(self, data: Any) -> Any:
        for augmenter in self.auglist:
            data = augmenter(data)
        return data

    def postprocess_data(self, datum: Any) -> Any:
        return like(datum, np.moveaxis(datum.asnumpy(), 2, 0))

    def _take(self, rows: Any) -> tuple[list[Any], list[Any]]:
        self._due, pictures, labels = list(rows), [], []
        for _ in rows:
            label, encoded = self.next_sample()
            self.check_valid_image(picture := self.imdecode(encoded))
            pictures.append(self.postprocess_data(self.augmentation_transform(picture)).asnumpy())
            labels.append(np.ravel(label)[: self.label_width])
        data = nd.array(np.stack(pictures), dtype=self.provide_data[0].dtype)
        label = nd.array(np.reshape(labels, self.provide_label[0].shape), dtype=self._label_dtype)
        return [data], [label]
