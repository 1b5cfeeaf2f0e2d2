"""Transformer layers, and stacks of them."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile.nn import init
from fusile.nn._activations import gelu, relu
from fusile.nn._attention import MultiheadAttention, future
from fusile.nn._containers import ModuleList
from fusile.nn._dropout import Dropout
from fusile.nn._linear import Linear
from fusile.nn._module import Module
from fusile.nn._normalising import LayerNorm

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": relu, "gelu": gelu}


class _Layer(Module):
    """Residual branches: one for each attention, then a feed-forward one.

    Branch `k`, counted from 1, has the members `norm{k}` and `dropout{k}`.
    """

    _attentions: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        if not callable(activation) and activation not in _ACTIVATIONS:
            message = f"activation must be 'relu', 'gelu' or a function, got {activation!r}"
            raise error(ValueError, type(self).__name__, message)
        shared = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            layer = MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared)
            self.add_module(name, layer)
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        branches = range(1, len(self._attentions) + 2)
        for k in branches:
            self.add_module(f"norm{k}", LayerNorm(d_model, layer_norm_eps, **shared))
        for k in branches:
            self.add_module(f"dropout{k}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = activation if callable(activation) else _ACTIVATIONS[activation]

    def _residual(self, k: int, x: Tensor, branch: Callable[[Tensor], Tensor]) -> Tensor:
        norm, dropout = getattr(self, f"norm{k}"), getattr(self, f"dropout{k}")
        return x + dropout(branch(norm(x))) if self.norm_first else norm(x + dropout(branch(x)))

    def _attend(
        self,
        k: int,
        x: Tensor,
        memory: Tensor | None,
        mask: Tensor | None,
        padding: Tensor | None,
        is_causal: bool,
    ) -> Tensor:
        """Branch `k`, which looks at `memory`, or else at its own input."""
        attention = getattr(self, self._attentions[k - 1])
        masks = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": is_causal}

        def branch(x: Tensor) -> Tensor:
            source = x if memory is None else memory
            return attention(x, source, source, need_weights=False, **masks)[0]

        return self._residual(k, x, branch)

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Layer):
    """Self-attention, then a feed-forward network, each with a residual and a layer norm.

    The norm comes after the sum, or with `norm_first` at the start of the branch.
    """

    _attentions = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        x = self._attend(1, src, None, src_mask, src_key_padding_mask, is_causal)
        return self._residual(2, x, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """An encoder layer that also attends to `memory`, after it has attended to itself."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        x = self._attend(1, tgt, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        x = self._attend(2, x, memory, memory_mask, memory_key_padding_mask, memory_is_causal)
        return self._residual(3, x, self._feed_forward)


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        if num_layers < 0:
            message = f"num_layers must be 0 or more, got {num_layers}"
            raise error(ValueError, type(self).__name__, message)
        self.layers = ModuleList([copy.deepcopy(layer) for _ in range(num_layers)])
        self.num_layers, self.norm = num_layers, norm

    def _through(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of `encoder_layer` in turn, then `norm`. The last two options have no effect."""

    def __init__(
        self,
        encoder_layer: Module,
        num_layers: int,
        norm: Module | None = None,
        enable_nested_tensor: bool = True,
        mask_check: bool = True,
    ) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        return self._through(
            src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal)
        )


class TransformerDecoder(_Stack):
    """Copies of `decoder_layer` in turn, then `norm`."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        return self._through(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal),
            memory_is_causal=memory_is_causal,
        )


class Transformer(Module):
    """An encoder for `src`, and a decoder for `tgt` that attends to the encoder's output."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = "relu",
        custom_encoder: Module | None = None,
        custom_decoder: Module | None = None,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        shared = {"bias": bias, "device": device, "dtype": dtype}
        sizes = d_model, nhead, dim_feedforward
        options = dropout, activation, layer_norm_eps, batch_first, norm_first

        def build(stack: Callable[..., Module], layer: Callable[..., Module], count: int) -> Module:
            norm = LayerNorm(d_model, layer_norm_eps, **shared)
            return stack(layer(*sizes, *options, **shared), count, norm)

        if custom_encoder is None:
            custom_encoder = build(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        if custom_decoder is None:
            custom_decoder = build(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.encoder, self.decoder = custom_encoder, custom_decoder
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        src_is_causal: bool | None = None,
        tgt_is_causal: bool | None = None,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory = self.encoder(
            src, mask=src_mask, src_key_padding_mask=src_key_padding_mask, is_causal=src_is_causal
        )
        return self.decoder(
            tgt,
            memory,
            tgt_mask=tgt_mask,
            memory_mask=memory_mask,
            tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=tgt_is_causal,
            memory_is_causal=memory_is_causal,
        )

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """The causal mask: `-inf` above the diagonal, and 0 elsewhere."""
        return fs.where(future(sz, sz), -math.inf, fs.zeros((), dtype=dtype, device=device))
