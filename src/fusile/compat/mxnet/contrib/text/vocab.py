"""Words as numbers."""

from typing import Any


class Vocabulary:
    """The unknown token is 0. Reserved tokens follow, and then the words by falling count."""

    def __init__(
        self,
        counter: Any = None,
        most_freq_count: int | None = None,
        min_freq: int = 1,
        unknown_token: Any = "<unk>",
        reserved_tokens: Any = None,
    ) -> None:
        self.unknown_token, self.reserved_tokens = unknown_token, reserved_tokens
        special = [unknown_token, *(reserved_tokens or ())]
        if len(set(special)) < len(special):
            raise AssertionError(f"the unknown and the reserved tokens must differ, got {special}")
        ranked = sorted((-n, word) for word, n in (counter or {}).items() if n >= min_freq)
        self._number(
            special + [word for _, word in ranked if word not in special][:most_freq_count]
        )

    def _number(self, tokens: list[Any]) -> None:
        self.idx_to_token, self.token_to_idx = tokens, {word: k for k, word in enumerate(tokens)}

    def __len__(self) -> int:
        return len(self.idx_to_token)

    def to_indices(self, tokens: Any) -> Any:
        if isinstance(tokens, list):
            return [self.token_to_idx.get(word, 0) for word in tokens]
        return self.token_to_idx.get(tokens, 0)

    def to_tokens(self, indices: Any) -> Any:
        if isinstance(indices, list):
            return list(map(self.to_tokens, indices))
        if not 0 <= indices < len(self):
            raise ValueError(f"there is no token {indices} in a vocabulary of {len(self)}")
        return self.idx_to_token[indices]
