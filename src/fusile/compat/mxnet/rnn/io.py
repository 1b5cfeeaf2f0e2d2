"""Sentences in buckets."""

import bisect
import collections
import itertools
import random
import warnings
from typing import Any

import numpy as np

from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet.io import DataBatch, DataDesc, DataIter


def encode_sentences(
    sentences: Any,
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: str = "\n",
    start_label: int = 0,
    unknown_token: str | None = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """Without a vocabulary, words are numbered as they come."""
    is_open, codes = vocab is None, {invalid_key: invalid_label} if vocab is None else vocab
    free = (n for n in itertools.count(start_label) if n != invalid_label)

    def code(word: Any) -> int:
        if word not in codes:
            if not (is_open or unknown_token):
                raise AssertionError(f"{word!r} is not in the vocabulary; give an unknown_token")
            word = unknown_token or word
            codes[word] = next(free)
        return codes[word]

    return [[code(word) for word in sentence] for sentence in sentences], codes


class BucketSentenceIter(DataIter):
    """A sentence is padded to the shortest bucket that holds it. Its labels are the next words."""

    def __init__(
        self,
        sentences: Any,
        batch_size: int,
        buckets: Any = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        if layout not in ("NT", "TN"):
            raise ValueError(f"the layouts are NT and TN, got {layout!r}")
        counts = collections.Counter(map(len, sentences))
        sizes = sorted(buckets or (n for n, count in counts.items() if count >= batch_size))
        tables = collections.defaultdict(list)
        for words in sentences:
            if (k := bisect.bisect_left(sizes, len(words))) < len(sizes):
                tables[sizes[k]].append([*words, *[invalid_label] * (sizes[k] + 1 - len(words))])
        if dropped := len(sentences) - sum(map(len, tables.values())):
            warnings.warn(f"{dropped} sentences fit no bucket, and are left out", stacklevel=2)
        self._tables = {size: np.array(tables[size], dtype) for size in sorted(tables)}
        self.buckets, self.default_bucket_key = list(self._tables), max(self._tables)
        self.data_name, self.label_name, self.layout = data_name, label_name, layout
        self.provide_data, self.provide_label = self._described(self.default_bucket_key)
        self.idx = [
            (size, end - batch_size)
            for size, table in self._tables.items()
            for end in range(batch_size, len(table) + 1, batch_size)
        ]
        self.reset()

    def _described(self, size: int) -> list[list[DataDesc]]:
        shape = tuple(size if axis == "T" else self.batch_size for axis in self.layout)
        return [[DataDesc(x, shape, layout=self.layout)] for x in (self.data_name, self.label_name)]

    def reset(self) -> None:
        random.shuffle(self.idx)
        for table in self._tables.values():
            np.random.shuffle(table)
        self._pending = iter(self.idx)

    def next(self) -> Any:
        size, start = next(self._pending)
        rows = self._tables[size][start : start + self.batch_size]
        data, label = (
            [nd.array(x.T if self.layout == "TN" else x, dtype=x.dtype)]
            for x in (rows[:, :-1], rows[:, 1:])
        )
        return DataBatch(data, label, 0, None, size, *self._described(size))
