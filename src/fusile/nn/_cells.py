"""One step of a recurrent network, and the modules that take just one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.operands import as_int, as_tensor
from fusile.nn._linear import draw_by_fan_in, linear
from fusile.nn._module import Module
from fusile.nn._parameter import Parameter

State: TypeAlias = tuple[Tensor, ...]  # (h,), or (h, c) for an LSTM


class Rule(NamedTuple):
    """`advance(x, h, state)` gives the next state, from the projections of the input and of h."""

    gates: int
    advance: Callable[[Tensor, Tensor, State], State]


def _lstm(x: Tensor, h: Tensor, state: State) -> State:
    admit, keep, candidate, show = fs.split(x + h, 4, -1)
    memory = fs.sigmoid(keep) * state[1] + fs.sigmoid(admit) * fs.tanh(candidate)
    return fs.sigmoid(show) * fs.tanh(memory), memory


def _gru(x: Tensor, h: Tensor, state: State) -> State:
    (x_reset, x_keep, x_new), (h_reset, h_keep, h_new) = fs.split(x, 3, -1), fs.split(h, 3, -1)
    candidate = fs.tanh(x_new + fs.sigmoid(x_reset + h_reset) * h_new)
    return (candidate + fs.sigmoid(x_keep + h_keep) * (state[0] - candidate),)


RULES = {
    "RNN_TANH": Rule(1, lambda x, h, state: (fs.tanh(x + h),)),
    "RNN_RELU": Rule(1, lambda x, h, state: (fs.relu(x + h),)),
    "LSTM": Rule(4, _lstm),
    "GRU": Rule(3, _gru),
}


def plain_mode(op: str, nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise error(ValueError, op, f"nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class Recurrent(Module):
    """What cells and layers share: their sizes, their parameters and the checks of a call."""

    _defaults: ClassVar[dict[str, Any]] = {"bias": True, "nonlinearity": "tanh"}  # for `repr`

    def __init__(self, mode: str, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.mode, self.bias = mode, bias
        self.input_size = self._positive("input_size", input_size)
        self.hidden_size = self._positive("hidden_size", hidden_size)

    def _error(self, kind: type[Exception], message: str) -> Exception:
        return error(kind, type(self).__name__, message)

    def _positive(self, name: str, value: int) -> int:
        if (value := as_int(type(self).__name__, value, name)) < 1:
            raise self._error(ValueError, f"{name} must be 1 or more, got {value}")
        return value

    def _add_weights(self, suffix: str, inputs: int, projected: int, **placement: Any) -> None:
        rows = RULES[self.mode].gates * self.hidden_size
        shapes: dict[str, tuple[int, ...] | None] = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, projected or self.hidden_size),
            "bias_ih": (rows,) if self.bias else None,
            "bias_hh": (rows,) if self.bias else None,
        }
        if projected:
            shapes["weight_hr"] = (projected, self.hidden_size)
        for name, shape in shapes.items():
            weight = None if shape is None else Parameter(fs.empty(shape, **placement))
            self.register_parameter(name + suffix, weight)

    def reset_parameters(self) -> None:
        """Draw every parameter uniformly within `1 / sqrt(hidden_size)` of zero."""
        draw_by_fan_in(self.hidden_size, *self.parameters())

    def _checked(self, input: Tensor, *ranks: int) -> Tensor:
        input = as_tensor(type(self).__name__, input)
        if input.ndim not in ranks or input.shape[-1] != self.input_size:
            wanted = f"{' or '.join(map(str, ranks))} axes, the last of size {self.input_size}"
            raise self._error(ValueError, f"expected an input with {wanted}, got {input.shape}")
        return input

    def _start(self, hx: Any, h: tuple[int, ...], dtype: Any) -> State:
        """The state that `hx` stands for, given the shape of its first part."""
        shapes = [h, (*h[:-1], int(self.hidden_size))] if self.mode == "LSTM" else [h]
        if hx is None:
            return tuple(fs.zeros(shape, dtype=dtype) for shape in shapes)
        parts = hx if isinstance(hx, Sequence) else [hx]
        state = tuple(as_tensor(type(self).__name__, part) for part in parts)
        if [part.shape for part in state] != shapes:
            want, got = (" and ".join(map(str, x)) for x in (shapes, [x.shape for x in state]))
            raise self._error(ValueError, f"expected a state of shape {want}, got {got}")
        return state

    def extra_repr(self) -> str:
        values = {name: getattr(self, name, usual) for name, usual in self._defaults.items()}
        changed = [f"{name}={x}" for name, x in values.items() if x != self._defaults[name]]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


class _Cell(Recurrent):
    weight_ih: Parameter
    weight_hh: Parameter
    bias_ih: Parameter | None
    bias_hh: Parameter | None

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, bias: bool, device: Any, dtype: Any
    ) -> None:
        super().__init__(mode, input_size, hidden_size, bias)
        self._add_weights("", input_size, 0, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The next state, for an input of shape `(batch, input_size)` or `(input_size,)`."""
        x = linear(self._checked(input, 1, 2), self.weight_ih, self.bias_ih)
        state = self._start(hx, (*x.shape[:-1], int(self.hidden_size)), x.dtype)
        state = RULES[self.mode].advance(x, linear(state[0], self.weight_hh, self.bias_hh), state)
        return state if len(state) > 1 else state[0]


class RNNCell(_Cell):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        mode = plain_mode("RNNCell", nonlinearity)
        super().__init__(mode, input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity


class LSTMCell(_Cell):
    """One step of `LSTM`. Its state is a pair, `(h, c)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__("LSTM", input_size, hidden_size, bias, device, dtype)


class GRUCell(_Cell):
    """One step of `GRU`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__("GRU", input_size, hidden_size, bias, device, dtype)
