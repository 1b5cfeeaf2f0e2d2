"""Recurrent layers and attention."""

from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat.nnabla._graph.building import function
from fusile.compat.nnabla._graph.calls import Draw
from fusile.compat.nnabla.functions import _random
from fusile.compat.nnabla.functions._elementwise import bool_fill, softmax
from fusile.compat.nnabla.functions._products import affine, batch_matmul
from fusile.compat.nnabla.functions._settings import default
from fusile.compat.nnabla.functions._shapes import broadcast, concatenate, pad, reshape, transpose
from fusile.nn import functional as N


def _layers(
    mode: str,
    x: Tensor,
    states: list[Tensor],
    weights: tuple[Tensor, Tensor | None, Tensor | None],
    share_dropped: float,
    draw: Draw,
) -> list[Tensor]:
    """States are (layers, directions, batch, size). A weight has the input's columns first."""
    (first, later, bias), (layers, directions, _, size) = weights, states[0].shape
    if layers > 1 and later is None:
        raise ValueError("layers after the first need a weight")
    finals = []
    for layer in range(layers):
        weight, outputs = first if later is None or not layer else later[layer - 1], []
        if layer and share_dropped:
            x = _random.dropped(x, share_dropped, draw)
        for way in range(directions):
            w = weight[way].reshape(-1, x.shape[2] + size)
            b: list[Tensor] = [] if bias is None else [bias[layer, way].reshape(-1)]
            if b and mode == "GRU":  # the fourth row goes with the state, inside the reset gate
                b = [b[0][: 3 * size], fs.pad(b[0][3 * size :], [(2 * size, 0)])]
            state = tuple(each[layer, way] for each in states)
            y, final = N.recurrence(mode, x, state, w[:, :-size], w[:, -size:], *b, reverse=way > 0)
            outputs.append(y)
            finals.append(final)
        x = fs.concat(outputs, axis=2)
    return [x, *[fs.stack(each).reshape(states[0].shape) for each in zip(*finals)]]


def _checked(settings: dict[str, Any], x: Any, h: Any, *others: Any) -> None:
    default(settings, dropout=0.0)
    wanted = settings["num_layers"], 1 + bool(settings["bidirectional"])
    if h[:2] != wanted or len(h) != 4:
        raise ValueError(f"the state must have the shape (*{wanted}, batch, size), got {h}")


@function("RNN", _checked)
def rnn(
    x: Tensor,
    h: Tensor,
    weight_l0: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    num_layers: int = 1,
    nonlinearity: str = "tanh",
    dropout: Any = None,
    bidirectional: bool = False,
    training: bool = True,
    *,
    draw: Draw,
) -> Any:
    mode = f"RNN_{nonlinearity.upper()}"
    return _layers(mode, x, [h], (weight_l0, weight, bias), dropout * training, draw)


@function("LSTM", _checked)
def lstm(
    x: Tensor,
    h: Tensor,
    c: Tensor,
    weight_l0: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    num_layers: int = 1,
    dropout: Any = None,
    bidirectional: bool = False,
    training: bool = True,
    *,
    draw: Draw,
) -> Any:
    return _layers("LSTM", x, [h, c], (weight_l0, weight, bias), dropout * training, draw)


@function("GRU", _checked)
def gru(
    x: Tensor,
    h: Tensor,
    weight_l0: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    num_layers: int = 1,
    dropout: Any = None,
    bidirectional: bool = False,
    training: bool = True,
    *,
    draw: Draw,
) -> Any:
    return _layers("GRU", x, [h], (weight_l0, weight, bias), dropout * training, draw)


def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    num_heads: int,
    q_weight: Any,
    k_weight: Any,
    v_weight: Any,
    out_weight: Any,
    q_bias: Any = None,
    k_bias: Any = None,
    v_bias: Any = None,
    out_bias: Any = None,
    attn_bias_k: Any = None,
    attn_bias_v: Any = None,
    dropout: float = 0.0,
    additive_mask: Any = None,
    key_padding_mask: Any = None,
) -> tuple[Any, Any]:
    """Sequences are (length, batch, features). Gives the output and each head's weights."""
    length, batch, _ = query.shape

    def heads(x: Any, weight: Any, bias: Any, appended: Any = None) -> Any:
        x = affine(x, weight, bias, base_axis=2)
        if appended is not None:
            row = broadcast(reshape(appended, (1, 1, -1)), (1, *x.shape[1:]))
            x = concatenate(x, row, axis=0)
        return transpose(reshape(x, (x.shape[0], batch * num_heads, -1)), (1, 0, 2))

    q, k = heads(query, q_weight, q_bias), heads(key, k_weight, k_bias, attn_bias_k)
    scores = batch_matmul(q * q.shape[2] ** -0.5, k, transpose_b=True)
    added = (0, int(attn_bias_k is not None))
    if additive_mask is not None:
        scores = scores + reshape(pad(additive_mask, added), (1, length, -1))
    if key_padding_mask is not None:
        hidden = reshape(pad(key_padding_mask, added), (batch, 1, -1))
        rows = reshape(scores, (batch, num_heads * length, -1))
        scores = reshape(bool_fill(rows, hidden, -np.inf), scores.shape)
    weights = _random.dropout(softmax(scores), dropout) if dropout else softmax(scores)
    mixed = batch_matmul(weights, heads(value, v_weight, v_bias, attn_bias_v))
    mixed = reshape(transpose(mixed, (1, 0, 2)), (length, batch, -1))
    return affine(mixed, out_weight, out_bias, base_axis=2), weights
