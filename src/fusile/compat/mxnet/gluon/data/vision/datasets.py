"""Sets of pictures. They are read from `root`, and never downloaded."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from fusile.compat._common.datasets import read_cifar
from fusile.compat.mxnet import _datasets, image, recordio
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet._interfaces import shown
from fusile.compat.mxnet.gluon.data.dataset import Dataset, RecordFileDataset


class _Pictures(Dataset):
    _transform: Any

    def _sample(self, picture: Any, label: Any) -> Any:
        picture = shown(picture)
        return (picture, label) if self._transform is None else self._transform(picture, label)


class _Whole(_Pictures):
    """Held in memory, as bytes of shape (count, height, width, channels)."""

    _folder: str

    def __init__(self, root: Any = None, train: bool = True, transform: Any = None) -> None:
        self._root = _datasets.folder(root, "datasets", self._folder)
        self._train, self._transform = train, transform
        pictures, labels = self._read()
        self._data, self._label = nd.array(pictures, dtype=np.uint8), labels.astype(np.int32)

    def _read(self) -> tuple[Any, Any]:
        raise NotImplementedError

    def __getitem__(self, idx: Any) -> Any:
        return self._sample(self._data[idx], self._label[idx])

    def __len__(self) -> int:
        return len(self._label)


class MNIST(_Whole):
    _folder = "mnist"

    def _read(self) -> tuple[Any, Any]:
        pictures, labels = _datasets.read_mnist(self._root, self._train)
        return pictures[..., None], labels


class FashionMNIST(MNIST):
    _folder = "fashion-mnist"


class CIFAR10(_Whole):
    _folder, _labels, _chosen = "cifar10", 1, 0

    def _names(self) -> list[str]:
        return [f"data_batch_{k + 1}.bin" for k in range(5)] if self._train else ["test_batch.bin"]

    def _read(self) -> tuple[Any, Any]:
        paths = [_datasets.located(self._root, name) for name in self._names()]
        pixels, labels = read_cifar(paths, self._labels)
        return np.moveaxis(pixels.reshape(-1, 3, 32, 32), 1, 3), labels[:, self._chosen]


class CIFAR100(CIFAR10):
    _folder, _labels = "cifar100", 2

    def __init__(self, root: Any = None, fine_label: bool = False, *args: Any, **kw: Any) -> None:
        self._chosen = int(fine_label)
        super().__init__(root, *args, **kw)

    def _names(self) -> list[str]:
        return ["train.bin" if self._train else "test.bin"]


class ImageRecordDataset(RecordFileDataset, _Pictures):
    def __init__(self, filename: str, flag: int = 1, transform: Any = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: int) -> Any:
        header, encoded = recordio.unpack(super().__getitem__(idx))
        return self._sample(image.imdecode(encoded, self._flag), header.label)


class ImageFolderDataset(_Pictures):
    """Each folder in `root` is a class, numbered in the order of their names."""

    def __init__(self, root: Any, flag: int = 1, transform: Any = None) -> None:
        self._root, self._flag, self._transform = os.path.expanduser(root), flag, transform
        folders = sorted(x for x in Path(self._root).iterdir() if x.is_dir())
        self.synsets = [folder.name for folder in folders]
        self.items = [
            (str(path), label)
            for label, folder in enumerate(folders)
            for path in sorted(folder.iterdir())
            if path.suffix.lower() in (".jpg", ".jpeg", ".png")
        ]

    def __getitem__(self, idx: int) -> Any:
        path, label = self.items[idx]
        return self._sample(image.imread(path, self._flag), label)

    def __len__(self) -> int:
        return len(self.items)
