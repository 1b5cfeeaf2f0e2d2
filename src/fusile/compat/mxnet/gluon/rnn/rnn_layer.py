"""Layers, which take a whole sequence."""

import itertools
from typing import Any

from fusile.compat._common.arguments import listed
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet._recurrence import GATES
from fusile.compat.mxnet.gluon.block import HybridBlock
from fusile.compat.mxnet.gluon.rnn.rnn_cell import Stateful


class _RNNLayer(Stateful, HybridBlock):
    _mode: str
    _projection_size: int | None = None

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        *,
        h2r_weight_initializer: Any = None,
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if layout not in ("TNC", "NTC"):
            raise AssertionError(f"the layouts are TNC and NTC, got {layout!r}")
        self._hidden_size, self._num_layers, self._layout = hidden_size, num_layers, layout
        self._dropout, self._dir, self._dtype = dropout, 2 if bidirectional else 1, dtype
        self._kwargs = {"state_size": hidden_size, "num_layers": num_layers, "mode": self._mode}
        self._kwargs |= {"bidirectional": bidirectional, "p": dropout, "state_outputs": True}
        rows, width = len(GATES[self._mode]) * hidden_size, self._projection_size or hidden_size
        for layer, side in itertools.product(range(num_layers), "lr"[: self._dir]):
            parts = {
                "i2h_weight": (
                    (rows, self._dir * width if layer else input_size),
                    i2h_weight_initializer,
                ),
                "h2h_weight": ((rows, width), h2h_weight_initializer),
                "i2h_bias": ((rows,), i2h_bias_initializer),
                "h2h_bias": ((rows,), h2h_bias_initializer),
            }
            if self._projection_size:
                parts["h2r_weight"] = (width, hidden_size), h2r_weight_initializer
            for part, (shape, init) in parts.items():
                name = f"{side}{layer}_{part}"
                param = self.params.get(
                    name, shape=shape, init=init, dtype=dtype, allow_deferred_init=True
                )
                setattr(self, name, param)

    def _alias(self) -> str:
        return self._mode.partition("_")[0]

    def _described(self) -> str:
        text = f"{self._first_weights()[0].shape[1] or None} -> {self._hidden_size}, {self._layout}"
        text += f", num_layers={self._num_layers}" * (self._num_layers > 1)
        text += f", dropout={self._dropout}" * bool(self._dropout)
        return text + ", bidirectional" * (self._dir - 1)

    def _stored_as(self, name: str) -> str:
        run, part = name.split("_", 1)
        return f"_unfused.{run[1:]}.{f'{run[0]}_cell.' * (self._dir - 1)}{part}"

    def _first_weights(self) -> list[Any]:
        return [getattr(self, f"{side}0_i2h_weight") for side in "lr"[: self._dir]]

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        widths = [self._projection_size or self._hidden_size]
        widths += [self._hidden_size] * (self._mode == "lstm")
        runs = self._num_layers * self._dir
        return [{"shape": (runs, batch_size, n), "__layout__": "LNC"} for n in widths]

    def cast(self, dtype: Any) -> None:
        super().cast(dtype)
        self._dtype = dtype

    def infer_shape(self, *args: Any) -> None:
        for weight in self._first_weights():
            weight.shape = weight.shape[0], args[0].shape[-1]

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        """The states are returned too if they were given."""
        if sequence_length is not None:
            return super().__call__(inputs, states, sequence_length)
        return super().__call__(inputs) if states is None else super().__call__(inputs, states)

    def hybrid_forward(
        self, F: Any, x: Any, states: Any = None, lengths: Any = None, **own: Any
    ) -> Any:
        if F is not nd:
            for weight in self._first_weights():
                weight._multiplies = x
        if self._layout == "NTC":
            x = F.swapaxes(x, 0, 1)
        start = self._zeros_for(x, 1, dtype=self._dtype) if states is None else states
        start = listed(start)
        if F is nd:
            self._check(x, start)
        order = sorted(own, key=lambda name: name.endswith("bias"))
        flat = F.concat(*[own[name].reshape((-1,)) for name in order], dim=0)
        more = {} if lengths is None else {"sequence_length": lengths, "use_sequence_length": True}
        y, *end = F.RNN(x, flat, *start, **self._kwargs, **more)
        y = F.swapaxes(y, 0, 1) if self._layout == "NTC" else y
        return y if states is None else (y, end)

    def _check(self, x: Any, states: list[Any]) -> None:
        wanted = [info["shape"] for info in self.state_info(x.shape[1])]
        if (got := [state.shape for state in states]) != wanted:
            raise ValueError(f"{self.name} expects states of shapes {wanted}, and got {got}")


class RNN(_RNNLayer):
    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        if activation not in ("relu", "tanh"):
            raise ValueError(f"activation must be 'relu' or 'tanh', got {activation!r}")
        self._mode = f"rnn_{activation}"
        leading = hidden_size, num_layers, layout, dropout, bidirectional, input_size
        weights = i2h_weight_initializer, h2h_weight_initializer
        biases = i2h_bias_initializer, h2h_bias_initializer
        super().__init__(*leading, *weights, *biases, dtype, **kwargs)


class LSTM(_RNNLayer):
    _mode = "lstm"

    def __init__(self, *args: Any, projection_size: int | None = None, **kwargs: Any) -> None:
        limits = {f"lstm_{k}": kwargs.pop(k) for k in list(kwargs) if k.startswith("state_clip_")}
        self._projection_size = projection_size
        super().__init__(*args, **kwargs)
        given = limits | {"projection_size": projection_size}
        self._kwargs |= {name: x for name, x in given.items() if x is not None}


class GRU(_RNNLayer):
    _mode = "gru"
