"""Words as vectors, from text files. Nothing is downloaded."""

import os
from typing import Any

import numpy as np

from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet._datasets import folder, located
from fusile.compat.mxnet._registry import Registry
from fusile.compat.mxnet.contrib.text.vocab import Vocabulary


class _TokenEmbedding(Vocabulary):
    idx_to_vec: Any

    @property
    def vec_len(self) -> int:
        return self.idx_to_vec.shape[1]

    def get_vecs_by_tokens(self, tokens: Any, lower_case_backup: bool = False) -> Any:
        if not isinstance(tokens, list):
            return self.get_vecs_by_tokens([tokens], lower_case_backup)[0]
        if lower_case_backup:
            tokens = [word if word in self.token_to_idx else word.lower() for word in tokens]
        return nd.take(self.idx_to_vec, nd.array(self.to_indices(tokens), dtype="int64"))

    def update_token_vectors(self, tokens: Any, new_vectors: Any) -> None:
        tokens = tokens if isinstance(tokens, list) else [tokens]
        if unknown := [word for word in tokens if word not in self.token_to_idx]:
            raise ValueError(f"{unknown} are not in the vocabulary")
        rows = nd.array(self.to_indices(tokens), dtype="int64")
        self.idx_to_vec[rows] = new_vectors.reshape((len(tokens), self.vec_len))

    def _adopt(self, vocabulary: Vocabulary, sources: list[Any]) -> None:
        words = vocabulary.idx_to_token
        self.idx_to_vec = nd.concat(*(x.get_vecs_by_tokens(words) for x in sources), dim=1)
        Vocabulary.__init__(self, None, None, 1, words[0], vocabulary.reserved_tokens)
        self._number(list(words))


_registry = Registry(_TokenEmbedding, "embedding_name")
register, create = _registry.register, _registry.create


class CustomEmbedding(_TokenEmbedding):
    """Each line has a word and its numbers. Of repeated words the first counts."""

    def __init__(
        self,
        pretrained_file_path: str,
        elem_delim: str = " ",
        encoding: str = "utf8",
        init_unknown_vec: Any = None,
        vocabulary: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        vectors: dict[str, Any] = {}
        with open(os.path.expanduser(pretrained_file_path), encoding=encoding) as file:
            for line in file:
                word, *numbers = line.removeprefix("\ufeff").rstrip().split(elem_delim)
                if len(numbers) > 1:  # which a header is not
                    vectors.setdefault(word, np.array(numbers, np.float32))
        if len(sizes := {len(x) for x in vectors.values()}) != 1:
            raise ValueError(
                f"cannot read {pretrained_file_path!r}: its vectors have sizes {sizes}"
            )
        size = sizes.pop()
        vectors.setdefault(self.unknown_token, (init_unknown_vec or nd.zeros)(shape=size).asnumpy())
        self._number(list(dict.fromkeys([*self.idx_to_token, *vectors])))
        self.idx_to_vec = nd.array(
            np.stack([vectors.get(x, np.zeros(size)) for x in self.idx_to_token])
        )
        if vocabulary is not None:
            self._adopt(vocabulary, [self])


@register
class GloVe(CustomEmbedding):
    _default = "glove.840B.300d.txt"

    def __init__(
        self, pretrained_file_name: Any = None, embedding_root: Any = None, *args: Any, **kw: Any
    ) -> None:
        root = os.path.join(folder(embedding_root, "embeddings"), type(self).__name__.lower())
        super().__init__(
            located(root, pretrained_file_name or self._default), " ", "utf8", *args, **kw
        )


@register
class FastText(GloVe):
    _default = "wiki.simple.vec"


class CompositeEmbedding(_TokenEmbedding):
    def __init__(self, vocabulary: Vocabulary, token_embeddings: Any) -> None:
        sources = token_embeddings if isinstance(token_embeddings, list) else [token_embeddings]
        self._adopt(vocabulary, sources)
