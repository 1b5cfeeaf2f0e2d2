"""Cells, which take one step at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

from fusile.compat.mxnet import _recurrence
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet._interfaces import classic
from fusile.compat.mxnet._recurrence import Step, as_asked, as_steps, namespace
from fusile.compat.mxnet.gluon.block import Block, HybridBlock


class Run(NamedTuple):
    """How `unroll` was asked to go over a sequence."""

    length: int
    layout: str
    merge: bool | None
    lengths: Any

    def through(self, cell: Any, inputs: Any, states: list[Any], merge: bool | None) -> Step:
        """By way of the cell's `unroll`, which may be the user's own."""
        more = {} if self.lengths is None else {"valid_length": self.lengths}
        return cell.unroll(self.length, inputs, states, self.layout, merge, **more)


class Stateful(Block):
    _states_made = 0

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        raise NotImplementedError(f"{type(self).__name__} must define state_info")

    @classic
    def begin_state(self, batch_size: int = 0, func: Any = None, **kwargs: Any) -> list[Any]:
        states = []
        for info in self.state_info(batch_size):
            name = f"{self.prefix}begin_state_{self._states_made}"
            states.append((func or nd.zeros)(name=name, shape=info["shape"], **kwargs))
            self._states_made += 1
        return states

    def _zeros_for(self, x: Any, batch_axis: int, **options: Any) -> list[Any]:
        if (F := namespace(x)) is nd:
            return self.begin_state(x.shape[batch_axis], ctx=x.context, dtype=x.dtype)
        return self.begin_state(func=F.zeros, **options)


class RecurrentCell(Stateful):
    """A call takes an input and a list of states, and gives an output and the new states."""

    _counter = -1

    def reset(self) -> None:
        self._counter, self._states_made = -1, 0
        for child in self._children.values():
            if isinstance(child, RecurrentCell):
                child.reset()

    def __call__(self, *args: Any) -> Any:
        self._counter += 1
        return super().__call__(*args)

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        return _recurrence.activated(inputs, activation, **kwargs)

    @classic
    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> Any:
        self.reset()
        if begin_state is None and isinstance(inputs, list | tuple):
            begin_state = self._zeros_for(inputs[0], 0)
        elif begin_state is None:
            begin_state = self._zeros_for(inputs, layout.index("N"))
        run = Run(length, layout, merge_outputs, valid_length)
        outputs, states = self._over(inputs, begin_state, run)
        if valid_length is not None:
            whole, axis = as_asked(outputs, length, layout, True), layout.index("T")
            outputs = namespace(whole).SequenceMask(
                whole, sequence_length=valid_length, use_sequence_length=True, axis=axis
            )
        return as_asked(outputs, length, layout, merge_outputs), states

    def _over(self, inputs: Any, states: list[Any], run: Run) -> Step:
        """The outputs, as steps or as one array, and each sample's states after its last step."""
        outputs, history, F = [], [], namespace(inputs)
        for x in as_steps(inputs, run.length, run.layout):
            y, states = self(x, states)
            outputs.append(y)
            history.append(states)
        if run.lengths is not None:
            options = {"sequence_length": run.lengths, "use_sequence_length": True}
            states = [F.SequenceLast(F.stack(*values), **options) for values in zip(*history)]
        return outputs, states


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    pass


class Gated(HybridRecurrentCell):
    """A rule applied to a projection of the input and one of the hidden state."""

    _mode: str
    _rule: Callable[..., Step]
    _activations: tuple[Any, ...] = ("tanh",)
    i2h_weight: Any

    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._hidden_size, self._input_size = hidden_size, input_size
        self._rows = len(_recurrence.GATES[self._mode]) * hidden_size
        inits = {"i2h_weight": i2h_weight_initializer, "h2h_weight": h2h_weight_initializer}
        inits |= {"i2h_bias": i2h_bias_initializer, "h2h_bias": h2h_bias_initializer}
        shapes = self._weight_shapes() | dict.fromkeys(["i2h_bias", "h2h_bias"], (self._rows,))
        for name, shape in shapes.items():
            param = self.params.get(
                name, shape=shape, init=inits.get(name), allow_deferred_init=True
            )
            setattr(self, name, param)

    def _alias(self) -> str:
        return self._mode.partition("_")[0]

    def _described(self) -> str:
        return f"{self.i2h_weight.shape[1] or None} -> {self._rows}"

    def _weight_shapes(self) -> dict[str, Any]:
        return {
            "i2h_weight": (self._rows, self._input_size),
            "h2h_weight": (self._rows, self._hidden_size),
        }

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        info = {"shape": (batch_size, self._hidden_size), "__layout__": "NC"}
        return [dict(info) for _ in range(2 if self._mode == "lstm" else 1)]

    def _project(self, F: Any, side: str, *operands: Any) -> Any:
        return F.FullyConnected(*operands, num_hidden=self._rows, name=f"t{self._counter}_{side}")

    def hybrid_forward(self, F: Any, x: Any, states: list[Any], **own: Any) -> Step:
        i2h, h2h = (
            self._project(F, side, source, own[f"{side}_weight"], own[f"{side}_bias"])
            for side, source in (("i2h", x), ("h2h", states[0]))
        )
        step = type(self)._rule(i2h, h2h, states, *self._activations)
        return _recurrence.named(step, f"t{self._counter}_")


class RNNCell(Gated):
    _mode, _rule = "rnn_tanh", _recurrence.plain

    def __init__(
        self, hidden_size: int, activation: Any = "tanh", *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(hidden_size, *args, **kwargs)
        self._activations = (activation,)


class LSTMCell(Gated):
    _mode, _rule = "lstm", _recurrence.lstm

    def __init__(
        self, *args: Any, activation: Any = "tanh", recurrent_activation: Any = "sigmoid", **kw: Any
    ) -> None:
        super().__init__(*args, **kw)
        self._activations = activation, recurrent_activation


class GRUCell(Gated):
    _mode, _rule = "gru", _recurrence.gru
