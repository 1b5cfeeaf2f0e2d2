"""Cells. A call takes a symbol and a list of states, and gives an output and the new states."""

from collections.abc import Callable, Iterator
from typing import Any

from fusile.compat.mxnet import _recurrence, initializer
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet import symbol as sym
from fusile.compat.mxnet._recurrence import Step, as_asked, as_steps

__all__ = [
    "BaseRNNCell",
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RNNParams",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]

PARTS = ["i2h_weight", "i2h_bias", "h2h_weight", "h2h_bias"]


class RNNParams:
    """Variables that cells can share."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix
        self._params: dict[str, Any] = {}

    def get(self, name: str, **kwargs: Any) -> Any:
        if (name := self._prefix + name) not in self._params:
            self._params[name] = sym.var(name, **kwargs)
        return self._params[name]


class BaseRNNCell:
    """`_cells` are those that it is made of, whose states are its own."""

    __call__: Callable[..., Step]
    _cells: Any = ()
    _gate_names: Any = ()

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix, self.params = prefix, params or RNNParams(prefix)
        self.reset()

    def _adopt(self, cell: Any) -> None:
        self._cells = [*self._cells, cell]
        self.params._params |= cell.params._params

    def _get_activation(self, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        return _recurrence.activated(inputs, activation, **kwargs)

    def reset(self) -> None:
        self._counter, self._states_made = -1, 0
        for cell in self._cells:
            cell.reset()

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [info for cell in self._cells for info in cell.state_info]

    @property
    def state_shape(self) -> list[Any]:
        return [info["shape"] for info in self.state_info]

    def begin_state(self, func: Any = None, **kwargs: Any) -> list[Any]:
        if self._cells:
            return [x for cell in self._cells for x in cell.begin_state(func, **kwargs)]
        first, self._states_made = self._states_made, self._states_made + len(self.state_info)
        return [
            (func or sym.zeros)(name=f"{self._prefix}begin_state_{k}", **kwargs | {"shape": shape})
            for k, shape in enumerate(self.state_shape, first)
        ]

    def _stacks(self) -> Iterator[tuple[str, list[str]]]:
        """The name of each weight, and those of its rows for each gate."""
        for side, kind in (part.split("_") for part in PARTS if self._gate_names):
            start = self._prefix + side
            yield f"{start}_{kind}", [f"{start}{gate}_{kind}" for gate in self._gate_names]

    def unpack_weights(self, args: dict[str, Any]) -> dict[str, Any]:
        args = dict(args)
        for whole, names in self._stacks():
            stack = args.pop(whole)
            args |= zip(names, stack.copy().reshape((len(names), -1, *stack.shape[1:])))
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return args

    def pack_weights(self, args: dict[str, Any]) -> dict[str, Any]:
        args = dict(args)
        for whole, names in self._stacks():
            args[whole] = nd.concat(*map(args.pop, names), dim=0)
        for cell in self._cells:
            args = cell.pack_weights(args)
        return args

    def _shared_out(self, states: Any) -> Any:
        states = self.begin_state() if states is None else states
        return _recurrence.shared_out(self._cells, states, lambda cell: len(cell.state_info))

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> Any:
        self.reset()
        states = self.begin_state() if begin_state is None else begin_state
        outputs, states = self._over(length, inputs, states, layout)
        return as_asked(outputs, length, layout, merge_outputs), states

    def _over(self, length: int, inputs: Any, states: list[Any], layout: str) -> Step:
        outputs = []
        for x in as_steps(inputs, length, layout):
            y, states = self(x, states)
            outputs.append(y)
        return outputs, states


class _Gated(BaseRNNCell):
    _mode: str
    _rule: Callable[..., Step]
    _activation: Any = "tanh"

    def _build(self, num_hidden: int, **inits: Any) -> None:
        self._num_hidden, self._gate_names = num_hidden, _recurrence.GATES[self._mode]
        weights = (self.params.get(part, init=inits.get(part)) for part in PARTS)
        self._iW, self._iB, self._hW, self._hB = weights

    @property
    def state_info(self) -> list[dict[str, Any]]:
        return [{"shape": (0, self._num_hidden), "__layout__": "NC"}] * (1 + (self._mode == "lstm"))

    def _project(self, side: str, name: str, *operands: Any) -> Any:
        rows = self._num_hidden * len(self._gate_names)
        return sym.FullyConnected(*operands, num_hidden=rows, name=name + side)

    def __call__(self, inputs: Any, states: list[Any]) -> Step:
        self._counter += 1
        name = f"{self._prefix}t{self._counter}_"
        i2h = self._project("i2h", name, inputs, self._iW, self._iB)
        h2h = self._project("h2h", name, states[0], self._hW, self._hB)
        return _recurrence.named(type(self)._rule(i2h, h2h, states, self._activation), name)


class RNNCell(_Gated):
    _mode, _rule = "rnn_tanh", _recurrence.plain

    def __init__(
        self, num_hidden: int, activation: Any = "tanh", prefix: str = "rnn_", params: Any = None
    ) -> None:
        super().__init__(prefix, params)
        self._activation = activation
        self._build(num_hidden)


class LSTMCell(_Gated):
    _mode, _rule = "lstm", _recurrence.lstm

    def __init__(
        self, num_hidden: int, prefix: str = "lstm_", params: Any = None, forget_bias: float = 1.0
    ) -> None:
        super().__init__(prefix, params)
        self._build(num_hidden, i2h_bias=initializer.LSTMBias(forget_bias))


class GRUCell(_Gated):
    _mode, _rule = "gru", _recurrence.gru

    def __init__(self, num_hidden: int, prefix: str = "gru_", params: Any = None) -> None:
        super().__init__(prefix, params)
        self._build(num_hidden)


class SequentialRNNCell(BaseRNNCell):
    def __init__(self, params: Any = None) -> None:
        super().__init__("", params)

    add = BaseRNNCell._adopt

    def _through(self, x: Any, states: list[Any], run: Callable[..., Step]) -> Step:
        after = []
        for cell, own in self._shared_out(states):
            x, own = run(cell, x, own)
            after += own
        return x, after

    def __call__(self, inputs: Any, states: list[Any]) -> Step:
        return self._through(inputs, states, lambda cell, x, own: cell(x, own))

    def _over(self, length: int, inputs: Any, states: list[Any], layout: str) -> Step:
        return self._through(
            inputs, states, lambda cell, x, own: cell.unroll(length, x, own, layout)
        )


class BidirectionalCell(BaseRNNCell):
    """Its `unroll` gives a list of states for each direction."""

    def __init__(
        self, l_cell: Any, r_cell: Any, params: Any = None, output_prefix: str = "bi_"
    ) -> None:
        super().__init__("", params)
        self._output_prefix = output_prefix
        self._adopt(l_cell)
        self._adopt(r_cell)

    def __call__(self, inputs: Any, states: list[Any]) -> Step:
        raise NotImplementedError("a BidirectionalCell needs the whole sequence; use unroll")

    def _over(self, length: int, inputs: Any, states: list[Any], layout: str) -> Step:
        steps = as_steps(inputs, length, layout)
        (there, left), (back, right) = (
            cell.unroll(length, steps[::way], own, layout)
            for (cell, own), way in zip(self._shared_out(states), (1, -1))
        )
        is_merged = isinstance(there, sym.Symbol) and isinstance(back, sym.Symbol)
        there, back = (as_steps(x, length, layout) for x in (there, back))
        outputs = _recurrence.joined(there, back[::-1], self._output_prefix)
        return as_asked(outputs, length, layout, is_merged), [left, right]


class DropoutCell(BaseRNNCell):
    def __init__(self, dropout: float, prefix: str = "dropout_", params: Any = None) -> None:
        super().__init__(prefix, params)
        self.dropout = dropout

    def __call__(self, inputs: Any, states: list[Any]) -> Step:
        return sym.Dropout(inputs, p=self.dropout) if self.dropout else inputs, states

    def _over(self, length: int, inputs: Any, states: list[Any], layout: str) -> Step:
        if isinstance(inputs, sym.Symbol):
            return self(inputs, states)
        return super()._over(length, inputs, states, layout)


class ModifierCell(BaseRNNCell):
    def __init__(self, base_cell: Any) -> None:
        super().__init__("", base_cell.params)
        self.base_cell, self._cells = base_cell, [base_cell]


class ResidualCell(ModifierCell):
    def __call__(self, inputs: Any, states: list[Any]) -> Step:
        y, states = self.base_cell(inputs, states)
        return y + inputs, states

    def _over(self, length: int, inputs: Any, states: list[Any], layout: str) -> Step:
        outputs, states = self.base_cell.unroll(length, inputs, states, layout)
        return _recurrence.plus_inputs(outputs, inputs, length, layout), states


class ZoneoutCell(ModifierCell):
    def __init__(
        self, base_cell: Any, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def reset(self) -> None:
        super().reset()
        self.prev_output: Any = None

    def __call__(self, inputs: Any, states: list[Any]) -> Step:
        y, after = self.base_cell(inputs, states)
        y = self.prev_output = _recurrence.zoned_out(y, self.prev_output, self.zoneout_outputs)
        return y, [_recurrence.zoned_out(*pair, self.zoneout_states) for pair in zip(after, states)]
