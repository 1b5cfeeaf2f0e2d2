"""Further cells."""

from typing import Any

from fusile.compat._common import missing
from fusile.compat.mxnet import _recurrence
from fusile.compat.mxnet._recurrence import Step
from fusile.compat.mxnet.gluon.nn.conv_layers import LAYOUTS, per_axis, ranks
from fusile.compat.mxnet.gluon.rnn._wrappers import Remembering
from fusile.compat.mxnet.gluon.rnn.rnn_cell import Gated, LSTMCell, Run


class VariationalDropoutCell(Remembering):
    """Dropout whose masks last until `reset`."""

    def __init__(
        self,
        base_cell: Any,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states = drop_inputs, drop_states
        self.drop_outputs = drop_outputs

    def _alias(self) -> str:
        return "vardrop"

    def _dropped(self, F: Any, x: Any, which: str) -> Any:
        if not (rate := getattr(self, which)):
            return x
        if which not in self._memory:
            self._memory[which] = F.Dropout(F.ones_like(x), p=rate)
        return x * self._memory[which]

    def hybrid_forward(self, F: Any, x: Any, states: list[Any]) -> Step:
        states = [self._dropped(F, states[0], "drop_states"), *states[1:]]
        y, states = self.base_cell(self._dropped(F, x, "drop_inputs"), states)
        return self._dropped(F, y, "drop_outputs"), states

    def _over(self, inputs: Any, states: list[Any], run: Run) -> Step:
        """Unless states are dropped, the base gets the whole sequence, so it may look ahead."""
        if self.drop_states:
            return super()._over(inputs, states, run)
        F, time = _recurrence.namespace(inputs), (run.layout.index("T"),)
        x = _recurrence.as_asked(inputs, run.length, run.layout, True)
        x = F.Dropout(x, p=self.drop_inputs, axes=time)
        y, states = run.through(self.base_cell, x, states, True)
        return F.Dropout(y, p=self.drop_outputs, axes=time), states


class LSTMPCell(LSTMCell):
    """An LSTM whose hidden state is projected to a smaller size."""

    h2r_weight: Any

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        *args: Any,
        **kw: Any,
    ) -> None:
        self._projection_size = projection_size
        super().__init__(hidden_size, i2h_weight_initializer, h2h_weight_initializer, *args, **kw)
        self.h2r_weight.init = h2r_weight_initializer

    def _alias(self) -> str:
        return "lstmp"

    def _weight_shapes(self) -> dict[str, Any]:
        size = self._projection_size
        own = {"h2h_weight": (self._rows, size), "h2r_weight": (size, self._hidden_size)}
        return super()._weight_shapes() | own

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        h, c = super().state_info(batch_size)
        return [h | {"shape": (batch_size, self._projection_size)}, c]

    def hybrid_forward(self, F: Any, x: Any, states: list[Any], **own: Any) -> Step:
        h, (_, c) = super().hybrid_forward(F, x, states, **own)
        h = F.FullyConnected(h, own["h2r_weight"], num_hidden=self._projection_size, no_bias=True)
        return h, [h, c]


class _ConvCell(Gated):
    """Its projections are convolutions, and that of the hidden state keeps its size."""

    _rank: int

    def __init__(
        self,
        input_shape: tuple[int, ...],
        hidden_channels: int,
        i2h_kernel: Any,
        h2h_kernel: Any,
        i2h_pad: Any = 0,
        i2h_dilate: Any = 1,
        h2h_dilate: Any = 1,
        *initializers: Any,
        conv_layout: str | None = None,
        activation: Any = "tanh",
        **kwargs: Any,
    ) -> None:
        self._layout = LAYOUTS[self._rank][0]
        where = f"mxnet.gluon.contrib.rnn.{type(self).__name__}"
        missing.options(where, conv_layout=(conv_layout or self._layout, self._layout))
        i2h = per_axis(self._rank, kernel=i2h_kernel, pad=i2h_pad, dilate=i2h_dilate)
        h2h = per_axis(self._rank, kernel=h2h_kernel, dilate=h2h_dilate)
        if not all(k % 2 for k in h2h["kernel"]):
            raise AssertionError(f"h2h_kernel must be odd, got {h2h_kernel}")
        h2h["pad"] = tuple(k // 2 * d for k, d in zip(h2h["kernel"], h2h["dilate"]))
        self._windows, self._activations = {"i2h": i2h, "h2h": h2h}, (activation,)
        self._space = [
            n + 2 * p - d * (k - 1) for n, k, p, d in zip(input_shape[1:], *i2h.values())
        ]
        super().__init__(hidden_channels, *initializers, input_size=input_shape[0], **kwargs)  # type: ignore[misc]

    def _alias(self) -> str:
        return "conv_" + super()._alias()

    def _weight_shapes(self) -> dict[str, Any]:
        shapes = super()._weight_shapes().items()
        return {name: shape + self._windows[name[:3]]["kernel"] for name, shape in shapes}

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        flat = super().state_info(batch_size)
        return [{"shape": (*x["shape"], *self._space), "__layout__": self._layout} for x in flat]

    def _project(self, F: Any, side: str, *operands: Any) -> Any:
        return F.Convolution(*operands, num_filter=self._rows, **self._windows[side])


def _cells(kind: str, mode: str, rule: Any) -> list[Any]:
    return ranks(__name__, "Conv{}D" + kind + "Cell", _ConvCell, _mode=mode, _rule=rule)


Conv1DRNNCell, Conv2DRNNCell, Conv3DRNNCell = _cells("RNN", "rnn_tanh", _recurrence.plain)
Conv1DLSTMCell, Conv2DLSTMCell, Conv3DLSTMCell = _cells("LSTM", "lstm", _recurrence.lstm)
Conv1DGRUCell, Conv2DGRUCell, Conv3DGRUCell = _cells("GRU", "gru", _recurrence.gru)
