"""Tagging, attending to and numbering the steps of a sequence."""

from __future__ import annotations

import fusile as fs
from fusile import Tensor, nn
from fusile._base.errors import error
from fusile.recipes._shared import counts, indices, pick, positive, shaped


def _within(op: str, sequences: Tensor, lengths: Tensor | None) -> Tensor:
    """Which steps of a batch are not padding."""
    batch, steps = sequences.shape[:2]
    if lengths is None:
        return fs.ones((batch, steps), fs.bool)
    # Looking them up checks their range, under `jit` too.
    lengths = fs.arange(steps + 1)[indices(op, lengths, steps + 1, "lengths")]
    return fs.arange(steps) < lengths[:, None]


class CRF(nn.Module):
    """A linear-chain conditional random field (Lafferty et al., 2001).

    A path of tags scores its emissions, `transitions[before, after]` for each move, and `start`
    and `end` for its first and last tags. A score of `-inf` forbids a tag or a move.
    """

    def __init__(self, num_tags: int) -> None:
        super().__init__()
        (self.num_tags,) = counts("CRF", num_tags=num_tags)
        self.transitions = nn.Parameter(fs.zeros((num_tags, num_tags)))
        self.start = nn.Parameter(fs.zeros(num_tags))
        self.end = nn.Parameter(fs.zeros(num_tags))

    def forward(self, emissions: Tensor, tags: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The log-likelihood of each sequence's tags."""
        return self.score(emissions, tags, lengths) - self.log_partition(emissions, lengths)

    @shaped(emissions="batch steps self.num_tags", tags="batch steps", lengths="batch")
    def score(self, emissions: Tensor, tags: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The score of each sequence's path."""
        scores, live = self._with_ends(emissions, lengths)
        tags = indices("CRF.score", fs.where(live, tags, 0), self.num_tags)
        moves = fs.where(live[:, 1:], self.transitions[tags[:, :-1], tags[:, 1:]], 0)
        return fs.sum(pick("CRF.score", scores, tags), axis=1) + fs.sum(moves, axis=1)

    @shaped(emissions="batch steps self.num_tags", lengths="batch")
    def log_partition(self, emissions: Tensor, lengths: Tensor | None = None) -> Tensor:
        """The log-sum-exp of all paths' scores. Its gradient is each tag's probability."""
        scores, live = self._with_ends(emissions, lengths)

        def step(alpha: Tensor, now: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
            score, running = now
            arrivals = fs.log(fs.sum(fs.exp(alpha[:, :, None] + self.transitions), axis=1))
            return fs.where(running[:, None], arrivals + score, alpha), None

        alpha, _ = fs.scan(step, scores[:, 0], (scores.swapaxes(0, 1)[1:], live.T[1:]))
        return fs.where(live[:, 0], fs.log(fs.sum(fs.exp(alpha), axis=1)), 0)

    @shaped(emissions="batch steps self.num_tags", lengths="batch")
    def viterbi(self, emissions: Tensor, lengths: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Each sequence's best path, with -1 for padding, and its score."""
        scores, live = self._with_ends(emissions, lengths)

        def ahead(best: Tensor, now: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            score, running = now
            arrivals = best[:, :, None] + self.transitions
            origins = fs.where(running[:, None], arrivals.argmax(1), fs.arange(self.num_tags))
            return fs.where(running[:, None], arrivals.max(1) + score, best), origins

        def back(tag: Tensor, origins: Tensor) -> tuple[Tensor, Tensor]:
            return pick("CRF.viterbi", origins, tag), tag

        best, origins = fs.scan(ahead, scores[:, 0], (scores.swapaxes(0, 1)[1:], live.T[1:]))
        first, rest = fs.scan(back, best.argmax(1), origins, reverse=True)
        return fs.where(live, fs.concat([first[None], rest]).T, -1), best.max(1)

    def _with_ends(self, emissions: Tensor, lengths: Tensor | None) -> tuple[Tensor, Tensor]:
        """The emissions with `start` and `end` added and padding zeroed, and the live steps."""
        if not emissions.shape[1]:
            raise error(ValueError, "CRF", f"emissions of shape {emissions.shape} have no steps")
        live = _within("CRF", emissions, lengths)
        step, last = fs.arange(live.shape[1])[:, None], fs.sum(live, axis=1)[:, None, None] - 1
        ends = fs.where(step == 0, self.start, 0) + fs.where(step == last, self.end, 0)
        return fs.where(live[:, :, None], emissions + ends, 0), live

    def extra_repr(self) -> str:
        return f"num_tags={self.num_tags}"


class PointerAttention(nn.Module):
    """A distribution over a sequence's positions: `softmax(v · tanh(W₁ key + W₂ query))`.

    From Vinyals et al. (2015). `clip` bounds the logits as `clip * tanh(logit)`.
    """

    def __init__(
        self, query_features: int, key_features: int, hidden: int, clip: float | None = None
    ) -> None:
        super().__init__()
        positive("PointerAttention", hidden=hidden, clip=clip)
        self.query_features, self.key_features, self.clip = query_features, key_features, clip
        self.query = nn.Linear(query_features, hidden)
        self.key = nn.Linear(key_features, hidden, bias=False)
        self.v = nn.Parameter(fs.random.uniform(-1, 1, hidden) / hidden**0.5)

    @shaped(queries="... queries self.query_features", keys="... keys self.key_features")
    def forward(self, queries: Tensor, keys: Tensor, mask: Tensor | None = None) -> Tensor:
        """Log-probabilities of shape `(..., queries, keys)`, and `-inf` where `mask` is false."""
        if mask is not None:  # a NaN in a key that is never chosen would reach the gradients
            mask = fs.broadcast_to(mask, (*queries.shape[:-1], keys.shape[-2]))
            keys = fs.where(fs.any(mask, -2)[..., None], keys, 0)
        hidden = fs.tanh(self.query(queries)[..., :, None, :] + self.key(keys)[..., None, :, :])
        logits = fs.sum(self.v * hidden, axis=-1)
        if self.clip is not None:
            logits = self.clip * fs.tanh(logits)
        if mask is None:
            return fs.log_softmax(logits, -1)
        total = fs.sum(fs.where(mask, fs.exp(logits), 0), axis=-1, keepdims=True)
        return fs.where(mask, logits - fs.log(total), -fs.inf)


@shaped(
    log_weights="batch bumps",
    log_sharpness="batch bumps",
    centres="batch bumps",
    sequence="batch steps features",
    lengths="batch",
)
def soft_window(
    log_weights: Tensor,
    log_sharpness: Tensor,
    centres: Tensor,
    sequence: Tensor,
    lengths: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The sum of a sequence under Gaussian bumps (Graves, 2013), and the weight of each step.

    Step `u`, counted from 0, weighs `sum(weight * exp(-sharpness * (centre - u)²))`.
    """
    gaps = centres[:, :, None] - fs.arange(sequence.shape[1])
    bumps = fs.exp(log_weights[:, :, None] - fs.exp(log_sharpness)[:, :, None] * gaps**2)
    live = _within("soft_window", sequence, lengths)
    weights = fs.where(live, fs.sum(bumps, axis=1), 0)
    return fs.sum(weights[:, :, None] * fs.where(live[:, :, None], sequence, 0), axis=1), weights


@shaped(positions="...")
def sinusoidal_embedding(
    positions: Tensor, features: int, base: float = 10_000.0, *, interleaved: bool = False
) -> Tensor:
    """The sines, then the cosines, of `position / base ** (2i / features)`, on a new last axis.

    With `interleaved` each sine is followed by its cosine, as in Vaswani et al. (2017).
    """
    positive("sinusoidal_embedding", base=base)
    (features,) = counts("sinusoidal_embedding", features=features)
    if features % 2:
        raise error(ValueError, "sinusoidal_embedding", f"features must be even, got {features}")
    steps = fs.arange(0, features, 2, fs.result_type(positions, fs.float32))
    angles = positions[..., None] / base ** (steps / features)
    waves = fs.stack([fs.sin(angles), fs.cos(angles)], axis=-1 if interleaved else -2)
    return waves.reshape(*positions.shape, features)
