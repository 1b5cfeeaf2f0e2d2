"""Cells that are made of other cells."""

from typing import Any

from fusile.compat.mxnet import _recurrence
from fusile.compat.mxnet._recurrence import Step, as_asked, as_steps, namespace
from fusile.compat.mxnet.gluon.nn.basic_layers import Listed
from fusile.compat.mxnet.gluon.rnn.rnn_cell import HybridRecurrentCell, RecurrentCell, Run


class _Several(RecurrentCell):
    """Its states are those of its children, one after another."""

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return [x for cell in self._children.values() for x in cell.state_info(batch_size)]

    def begin_state(self, *args: Any, **kwargs: Any) -> list[Any]:
        return [x for cell in self._children.values() for x in cell.begin_state(*args, **kwargs)]

    def _shared_out(self, states: list[Any]) -> Any:
        cells = list(self._children.values())
        return _recurrence.shared_out(cells, states, lambda cell: len(cell.state_info()))


class SequentialRNNCell(_Several, Listed):
    def __call__(self, x: Any, states: list[Any]) -> Step:
        after = []
        for cell, own in self._shared_out(states):
            x, own = cell(x, own)
            after += own
        return x, after

    def _over(self, inputs: Any, states: list[Any], run: Run) -> Step:
        after = []
        for k, (cell, own) in enumerate(self._shared_out(states), 1):
            inputs, own = run.through(cell, inputs, own, run.merge if k == len(self) else None)
            after += own
        return inputs, after


class HybridSequentialRNNCell(SequentialRNNCell, HybridRecurrentCell):
    pass


class BidirectionalCell(_Several, HybridRecurrentCell):
    def __init__(self, l_cell: Any, r_cell: Any, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="")
        self.l_cell, self.r_cell, self._output_prefix = l_cell, r_cell, output_prefix

    def __call__(self, *args: Any) -> Any:
        raise NotImplementedError("a BidirectionalCell needs the whole sequence; use unroll")

    def _over(self, inputs: Any, states: list[Any], run: Run) -> Step:
        F, ((_, left), (_, right)) = namespace(inputs), self._shared_out(states)
        steps = as_steps(inputs, run.length, run.layout)

        def backwards(xs: list[Any]) -> list[Any]:
            if run.lengths is None:
                return xs[::-1]
            whole = F.SequenceReverse(F.stack(*xs), run.lengths, use_sequence_length=True)
            return as_steps(whole, len(xs), "TNC")

        there, left = run.through(self.l_cell, steps, left, False)
        back, right = run.through(self.r_cell, backwards(steps), right, False)
        return _recurrence.joined(there, backwards(back), self._output_prefix), left + right


class DropoutCell(HybridRecurrentCell):
    def __init__(self, rate: float, axes: Any = (), *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._rate, self._axes = rate, axes

    def _alias(self) -> str:
        return "dropout"

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        return []

    def hybrid_forward(self, F: Any, x: Any, states: list[Any]) -> Step:
        return F.Dropout(x, p=self._rate, axes=self._axes) if self._rate else x, states

    def _over(self, inputs: Any, states: list[Any], run: Run) -> Step:
        """A sequence that is one array is dropped at once, and `axes` are then its own."""
        inputs = as_asked(inputs, run.length, run.layout, run.merge)
        if isinstance(inputs, list | tuple):
            return super()._over(inputs, states, run)
        return self.hybrid_forward(namespace(inputs), inputs, states)


class ModifierCell(_Several, HybridRecurrentCell):
    def __init__(self, base_cell: Any) -> None:
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell

    @property
    def params(self) -> Any:
        return self.base_cell.params


class ResidualCell(ModifierCell):
    def hybrid_forward(self, F: Any, x: Any, states: list[Any]) -> Step:
        y, states = self.base_cell(x, states)
        return y + x, states

    def _over(self, inputs: Any, states: list[Any], run: Run) -> Step:
        outputs, states = run.through(self.base_cell, inputs, states, run.merge)
        return _recurrence.plus_inputs(outputs, inputs, run.length, run.layout), states


class Remembering(ModifierCell):
    """It carries values from step to step beside its states, so one step cannot be a graph."""

    def __init__(self, base_cell: Any) -> None:
        super().__init__(base_cell)
        self._memory: dict[str, Any] = {}

    def reset(self) -> None:
        super().reset()
        self._memory.clear()

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        self.base_cell.hybridize(active, **kwargs)


class ZoneoutCell(Remembering):
    def __init__(
        self, base_cell: Any, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def _alias(self) -> str:
        return "zoneout"

    def hybrid_forward(self, F: Any, x: Any, states: list[Any]) -> Step:
        y, after = self.base_cell(x, states)
        y = self._memory["y"] = _recurrence.zoned_out(
            y, self._memory.get("y"), self.zoneout_outputs
        )
        return y, [_recurrence.zoned_out(*pair, self.zoneout_states) for pair in zip(after, states)]
