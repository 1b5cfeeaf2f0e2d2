"""Recurrent layers and attention."""

from typing import Any

import numpy as np

from fusile.compat.nnabla import functions as F
from fusile.compat.nnabla._graph.variable import Variable
from fusile.compat.nnabla.parametric_functions._layers import affine
from fusile.compat.nnabla.parametric_functions._scoping import (
    given,
    glorot,
    parametric_function_api,
    trained,
)


@parametric_function_api("lstm")
def lstm_cell(
    x: Any,
    h: Any,
    c: Any,
    state_size: int,
    w_init: Any = None,
    b_init: Any = None,
    fix_parameters: bool = False,
) -> tuple[Any, Any]:
    gates = affine(F.concatenate(x, h, axis=1), (4, state_size), 1, w_init, b_init, fix_parameters)
    enter, emit, keep, news = F.split(gates, axis=1)
    c = F.sigmoid(keep) * c + F.sigmoid(enter) * F.tanh(news)
    return F.sigmoid(emit) * F.tanh(c), c


class LSTMCell:
    """`lstm_cell` with a state, which each call moves on."""

    def __init__(
        self, batch_size: int, state_size: int, h: Any = None, c: Any = None, name: Any = None
    ) -> None:
        self.batch_size, self.state_size, self.name = batch_size, state_size, name
        self.h, self.c = (x or Variable((batch_size, state_size)) for x in (h, c))

    def reset_state(self) -> None:
        for state in (self.h, self.c):
            state.data.zero()

    def __call__(
        self, x: Any, w_init: Any = None, b_init: Any = None, fix_parameters: bool = False
    ) -> Any:
        options = self.state_size, w_init, b_init, fix_parameters, self.name
        self.h, self.c = lstm_cell(x, self.h, self.c, *options)
        return self.h


def _weights(
    x: Any, h: Any, gates: tuple[int, ...], starts: Any, rng: Any, with_bias: bool, is_fixed: bool
) -> tuple[Any, Any, Any, int]:
    """For the first layer and the later ones, the bias, and the number of layers."""
    layers, directions, _, size = h.shape

    def weight(name: str, start: Any, leading: tuple[int, ...], inputs: int) -> Any:
        rows = (*leading, directions, *gates, size)

        def draw(shape: Any) -> Any:
            return np.concatenate([glorot(n, size, rng)((*rows, n)) for n in (inputs, size)], -1)

        return trained(name, (*rows, inputs + size), given(start, draw), is_fixed)

    first = weight("weight_l0", starts[0], (), x.shape[2])
    later = weight("weight", starts[1], (layers - 1,), directions * size) if layers > 1 else None
    shape = (layers, directions, *[4 for _ in gates], size)
    return first, later, trained("bias", shape, starts[2], is_fixed) if with_bias else None, layers


@parametric_function_api("rnn")
def rnn(
    x: Any,
    h: Any,
    w0_init: Any = None,
    w_init: Any = None,
    b_init: Any = None,
    num_layers: int = 1,
    nonlinearity: str = "tanh",
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Any = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
) -> Any:
    weights = _weights(x, h, (), (w0_init, w_init, b_init), rng, with_bias, fix_parameters)
    return F.rnn(x, h, *weights, nonlinearity, dropout, bidirectional, training)


@parametric_function_api("lstm")
def lstm(
    x: Any,
    h: Any,
    c: Any,
    w0_init: Any = None,
    w_init: Any = None,
    b_init: Any = None,
    num_layers: int = 1,
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Any = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
) -> Any:
    weights = _weights(x, h, (4,), (w0_init, w_init, b_init), rng, with_bias, fix_parameters)
    return F.lstm(x, h, c, *weights, dropout, bidirectional, training)


@parametric_function_api("gru")
def gru(
    x: Any,
    h: Any,
    w0_init: Any = None,
    w_init: Any = None,
    b_init: Any = None,
    num_layers: int = 1,
    dropout: float = 0.0,
    bidirectional: bool = False,
    training: bool = True,
    rng: Any = None,
    with_bias: bool = True,
    fix_parameters: bool = False,
) -> Any:
    weights = _weights(x, h, (3,), (w0_init, w_init, b_init), rng, with_bias, fix_parameters)
    return F.gru(x, h, *weights, dropout, bidirectional, training)


@parametric_function_api("multi_head_attention")
def multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    num_heads: int = 12,
    dropout: float = 0.0,
    k_embed_dim: int | None = None,
    v_embed_dim: int | None = None,
    out_dim: int | None = None,
    rng: Any = None,
    with_bias: bool = True,
    add_attn_bias: bool = False,
    additive_mask: Any = None,
    key_padding_mask: Any = None,
    fix_parameters: bool = False,
    param_init: Any = None,
) -> Any:
    keys, values = k_embed_dim or query.shape[2], v_embed_dim or value.shape[2]
    maps = {
        "q": (query.shape[2], keys),
        "k": (key.shape[2], keys),
        "v": (value.shape[2], values),
        "out": (values, out_dim or values),
    }
    found: dict[str, Any] = {}

    def add(name: str, shape: Any, start: Any = None) -> None:
        found[name] = trained(name, shape, (param_init or {}).get(name, start), fix_parameters)

    for name, (inputs, outputs) in maps.items():
        add(f"{name}_weight", (inputs, outputs), glorot(inputs, outputs, rng))
    for name in maps if with_bias else ():
        add(f"{name}_bias", maps[name][1:])
    for name in "kv" if add_attn_bias else ():
        add(f"attn_bias_{name}", (1, 1, maps[name][1]), glorot(maps[name][1], 1, rng))
    masks = {"additive_mask": additive_mask, "key_padding_mask": key_padding_mask}
    return F.multi_head_attention(query, key, value, num_heads, dropout=dropout, **found, **masks)
