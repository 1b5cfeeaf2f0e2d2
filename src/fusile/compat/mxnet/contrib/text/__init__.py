"""Words as numbers (vocab) and as vectors (embedding), and counts of them (utils)."""

from fusile.compat.mxnet.contrib.text import embedding, utils, vocab
from fusile.compat.mxnet.contrib.text.vocab import Vocabulary

__all__ = ["Vocabulary", "embedding", "utils", "vocab"]
