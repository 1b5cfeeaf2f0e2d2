"""Images and lines that are in files."""

import os
from typing import Any

import numpy as np

from fusile.compat._common import files, pictures
from fusile.compat.chainer.configuration import get_dtype
from fusile.compat.chainer.dataset import DatasetMixin


def _lines(path: Any, encoding: Any = None, errors: Any = None, newline: Any = None) -> list[str]:
    with open(files.located(path), encoding=encoding, errors=errors, newline=newline) as file:
        return list(file)


def _image(root: Any, path: Any, dtype: Any) -> Any:
    """With its channels first."""
    with pictures.pillow().open(files.located(os.path.join(root, path))) as image:
        return np.atleast_3d(np.array(image, dtype)).transpose(2, 0, 1)


class ImageDataset(DatasetMixin):
    def __init__(self, paths: Any, root: Any = ".", dtype: Any = None) -> None:
        if isinstance(paths, str | os.PathLike):
            paths = [line.strip() for line in _lines(paths) if line.strip()]
        self._paths, self._root, self._dtype = paths, root, get_dtype(dtype)

    def __len__(self) -> int:
        return len(self._paths)

    def get_example(self, i: int) -> Any:
        return _image(self._root, self._paths[i], self._dtype)


class LabeledImageDataset(DatasetMixin):
    def __init__(
        self, pairs: Any, root: Any = ".", dtype: Any = None, label_dtype: Any = np.int32
    ) -> None:
        self._pairs = _listed_pairs(pairs) if isinstance(pairs, str | os.PathLike) else pairs
        self._root, self._dtype, self._label_dtype = root, get_dtype(dtype), label_dtype

    def __len__(self) -> int:
        return len(self._pairs)

    def get_example(self, i: int) -> Any:
        path, label = self._pairs[i]
        return _image(self._root, path, self._dtype), np.array(label, self._label_dtype)


def _listed_pairs(listing: Any) -> list[tuple[str, int]]:
    pairs = []
    for number, line in enumerate(_lines(listing), 1):
        if line.strip():
            try:
                path, label = line.strip().rsplit(None, 1)
                pairs.append((path, int(label)))
            except ValueError:
                raise ValueError(f"line {number} of {listing} is not a path and a label") from None
    return pairs


class TextDataset(DatasetMixin):
    """An example is a line, or with several files a line of each. All are kept in memory."""

    def __init__(
        self,
        paths: Any,
        encoding: Any = None,
        errors: Any = None,
        newline: Any = None,
        filter_func: Any = None,
    ) -> None:
        paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        options = [
            x if isinstance(x, list | tuple) else [x] * len(paths)
            for x in (encoding, errors, newline)
        ]
        texts = [_lines(*each) for each in zip(paths, *options, strict=True)]
        if len(set(map(len, texts))) != 1:
            raise ValueError(f"expected files of one length, got {list(map(len, texts))} lines")
        rows = [row for row in zip(*texts) if filter_func is None or filter_func(*row)]
        self._examples = rows if len(paths) > 1 else [line for (line,) in rows]

    def __len__(self) -> int:
        return len(self._examples)

    def get_example(self, i: int) -> Any:
        return self._examples[i]

    def close(self) -> None:
        pass
