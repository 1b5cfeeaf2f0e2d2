"""Recurrent layers and cells."""

from typing import Any

import fusile as fs
from fusile.compat.torch._calling import for_variables
from fusile.compat.torch._ops.table import same_type
from fusile.compat.torch.nn._layers import blank, draw_uniformly
from fusile.compat.torch.nn._module import Module
from fusile.compat.torch.nn.utils import rnn

_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
_WEIGHTS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")


def _plain_mode(nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"the nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


def _start(mode: str, hx: Any, shape: tuple[int, ...], like: fs.Tensor) -> list[fs.Tensor]:
    count = 2 if mode == "LSTM" else 1
    if hx is None:
        return [fs.zeros(shape, dtype=like.dtype, device=like.device)] * count
    parts = [hx] if isinstance(hx, fs.Tensor) else list(hx)
    same_type(like, *parts)
    if (got := [x.shape for x in parts]) != [shape] * count:
        raise RuntimeError(f"expected a hidden state of sizes {[shape] * count}, got {got}")
    return parts


@for_variables
def _run_layers(layer: Any, steps: fs.Tensor, hx: Any, weights: Any, lengths: Any) -> Any:
    """`weights` has those of each direction of each layer."""
    same_type(weights[0][0], steps)
    if steps.ndim != 3:
        raise RuntimeError(f"the input must have 3 dimensions, got size {steps.shape}")
    start = _start(layer.mode, hx, (len(weights), steps.shape[1], layer.hidden_size), steps)
    mask = None if lengths is None else fs.arange(len(steps))[:, None] < fs.asarray(lengths)
    directions, ends = 2 if layer.bidirectional else 1, []
    for first in range(0, len(weights), directions):
        if first and layer.dropout:
            steps = fs.nn.functional.dropout(steps, layer.dropout, layer.training)
        outputs = []
        for k in range(first, first + directions):
            options: Any = {"mask": mask, "reverse": k > first}
            state = [part[k] for part in start]
            output, end = fs.nn.functional.recurrence(
                layer.mode, steps, state, *weights[k], **options
            )
            outputs.append(output)
            ends.append(end)
        steps = fs.concat(outputs, axis=-1)
    state = [fs.stack(parts) for parts in zip(*ends)]
    return steps, state if len(state) > 1 else state[0]


@for_variables
def _run_cell(mode: str, input: fs.Tensor, hx: Any, weights: Any) -> Any:
    same_type(weights[0], input)
    start = _start(mode, hx, (len(input), weights[1].shape[1]), input)
    _, state = fs.nn.functional.recurrence(mode, input[None], start, *weights)
    return state if len(state) > 1 else state[0]


class _Recurrent(Module):
    def _add_weights(self, mode: str, suffix: str, inputs: int) -> None:
        rows = _GATES[mode] * self.hidden_size
        for name, columns in zip(_WEIGHTS, ([inputs], [self.hidden_size], [], [])):
            self.register_parameter(
                name + suffix, blank(rows, *columns, wanted=columns or self.bias)
            )

    def _weights(self, suffix: str = "") -> list[Any]:
        return [getattr(self, name + suffix) for name in _WEIGHTS[: 4 if self.bias else 2]]

    def reset_parameters(self) -> None:
        draw_uniformly(self.hidden_size, self.parameters())

    def _describe(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"


class RNNBase(_Recurrent):
    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0,
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.bias, self.batch_first = num_layers, bias, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        directions = 2 if bidirectional else 1
        for k, suffix in enumerate(self._suffixes()):
            self._add_weights(
                mode, suffix, input_size if k < directions else directions * hidden_size
            )
        self._all_weights = [
            [x + suffix for x in _WEIGHTS[: 4 if bias else 2]] for suffix in self._suffixes()
        ]
        self.reset_parameters()

    def _suffixes(self) -> list[str]:
        ends = ["", "_reverse"] if self.bidirectional else [""]
        return [f"_l{k}{end}" for k in range(self.num_layers) for end in ends]

    @property
    def all_weights(self) -> list[list[Any]]:
        return list(map(self._weights, self._suffixes()))

    def flatten_parameters(self) -> None:
        """No kernel needs the weights side by side."""

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        if isinstance(input, rnn.PackedSequence):
            steps, lengths = rnn.pad_packed_sequence(input)
            steps, state = _run_layers(self, steps, hx, self.all_weights, lengths)
            return rnn.pack_padded_sequence(steps, lengths), state
        steps = input.transpose(0, 1) if self.batch_first else input
        steps, state = _run_layers(self, steps, hx, self.all_weights, None)
        return steps.transpose(0, 1) if self.batch_first else steps, state


class RNN(RNNBase):
    def __init__(self, *args: Any, nonlinearity: str = "tanh", **kwargs: Any) -> None:
        super().__init__(_plain_mode(nonlinearity), *args, **kwargs)


class LSTM(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", *args, **kwargs)


class GRU(RNNBase):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", *args, **kwargs)


class RNNCellBase(Module):
    """What users' own cells derive from."""


class _Cell(_Recurrent, RNNCellBase):
    def __init__(self, input_size: int, hidden_size: int, bias: bool = True) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights(self._rule, "", input_size)
        self.reset_parameters()

    def forward(self, input: Any, hx: Any = None) -> Any:
        return _run_cell(self._rule, input, hx, self._weights())


class RNNCell(_Cell):
    _rule = property(lambda self: _plain_mode(self.nonlinearity))

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, nonlinearity: str = "tanh"
    ) -> None:
        self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias)


class LSTMCell(_Cell):
    _rule = "LSTM"


class GRUCell(_Cell):
    _rule = "GRU"
