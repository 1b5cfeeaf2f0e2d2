"""Cells whose inputs and states are pictures."""

from typing import Any

from fusile.compat.mxnet import _recurrence
from fusile.compat.mxnet import symbol as sym
from fusile.compat.mxnet.rnn.rnn_cell import PARTS, _Gated

__all__ = ["BaseConvRNNCell", "ConvGRUCell", "ConvLSTMCell", "ConvRNNCell"]


def _leaky(x: Any) -> Any:
    return sym.LeakyReLU(x, slope=0.2)


class BaseConvRNNCell(_Gated):
    def __init__(
        self,
        input_shape: Any,
        num_hidden: int,
        h2h_kernel: Any = (3, 3),
        h2h_dilate: Any = (1, 1),
        i2h_kernel: Any = (3, 3),
        i2h_stride: Any = (1, 1),
        i2h_pad: Any = (1, 1),
        i2h_dilate: Any = (1, 1),
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        activation: Any = _leaky,
        prefix: str | None = None,
        params: Any = None,
        conv_layout: str = "NCHW",
    ) -> None:
        usual = type(self).__name__.removesuffix("Cell") + "_"
        super().__init__(usual if prefix is None else prefix, params)
        if not all(k % 2 for k in h2h_kernel):
            raise AssertionError(f"h2h_kernel must be odd, got {h2h_kernel}")
        same = tuple(d * (k // 2) for k, d in zip(h2h_kernel, h2h_dilate))
        self._activation, self._layout = activation, conv_layout
        self._windows = {
            "i2h": {"kernel": i2h_kernel, "stride": i2h_stride, "pad": i2h_pad},
            "h2h": {"kernel": h2h_kernel, "dilate": h2h_dilate, "pad": same},
        }
        self._windows["i2h"]["dilate"] = i2h_dilate
        inits = [i2h_weight_initializer, i2h_bias_initializer]
        inits += [h2h_weight_initializer, h2h_bias_initializer]
        self._build(num_hidden, **dict(zip(PARTS, inits)))
        [shape] = self._project("i2h", "", sym.var("x")).infer_shape(x=input_shape)[1]
        self._state_shape = 0, num_hidden, *shape[2:]

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [
            {"shape": self._state_shape, "__layout__": self._layout} for _ in super().state_info
        ]

    def _project(self, side: str, name: str, *operands: Any) -> Any:
        count, window = self._num_hidden * len(self._gate_names), self._windows[side]
        return sym.Convolution(
            *operands, num_filter=count, layout=self._layout, name=name + side, **window
        )


class ConvRNNCell(BaseConvRNNCell):
    _mode, _rule = "rnn_tanh", _recurrence.plain


class ConvLSTMCell(BaseConvRNNCell):
    _mode, _rule = "lstm", _recurrence.lstm


class ConvGRUCell(BaseConvRNNCell):
    _mode, _rule = "gru", _recurrence.gru
