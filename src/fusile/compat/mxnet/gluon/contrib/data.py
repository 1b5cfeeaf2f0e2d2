"""WikiText, and a sampler for text that is laid out in columns."""

import collections
from collections.abc import Iterator
from typing import Any

import numpy as np

from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet._datasets import folder, located
from fusile.compat.mxnet.contrib.text import Vocabulary
from fusile.compat.mxnet.gluon.data import Dataset, Sampler


class IntervalSampler(Sampler):
    """Every `interval`-th index from 0 and then, with `rollover`, from 1 and so on."""

    def __init__(self, length: int, interval: int, rollover: bool = True) -> None:
        self._runs = [range(k, length, interval) for k in range(interval if rollover else 1)]

    def __iter__(self) -> Iterator[int]:
        return (index for run in self._runs for index in run)

    def __len__(self) -> int:
        return sum(map(len, self._runs))


class WikiText2(Dataset):
    """A sample is a run of words, and the words that follow each of them."""

    _folder = "wikitext-2"

    def __init__(
        self, root: Any = None, segment: str = "train", vocab: Any = None, seq_len: int = 35
    ) -> None:
        name = f"wiki.{segment.replace('validation', 'valid')}.tokens"
        with open(
            located(folder(root, "datasets", self._folder), name), encoding="utf-8-sig"
        ) as file:
            lines = [words for line in file if (words := line.split())]
        self.frequencies = collections.Counter(word for words in lines for word in words)
        self.vocabulary = vocab or Vocabulary(self.frequencies, reserved_tokens=["<eos>"])
        codes = np.array(
            self.vocabulary.to_indices([x for words in lines for x in [*words, "<eos>"]])
        )
        count = (len(codes) - 1) // seq_len
        self._data, self._label = (
            nd.array(codes[k:][: count * seq_len].reshape(count, seq_len), dtype=np.int32)
            for k in (0, 1)
        )

    def __getitem__(self, idx: Any) -> Any:
        return self._data[idx], self._label[idx]

    def __len__(self) -> int:
        return len(self._label)


class WikiText103(WikiText2):
    _folder = "wikitext-103"
