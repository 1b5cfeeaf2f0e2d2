"""The cell that is one operator, and its flat vector of weights."""

import itertools
import math
from typing import Any

from fusile.compat.mxnet import initializer
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet import symbol as sym
from fusile.compat.mxnet._recurrence import GATES, Step, as_asked
from fusile.compat.mxnet.rnn import rnn_cell


class FusedRNNCell(rnn_cell.BaseRNNCell):
    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._num_hidden, self._num_layers, self._mode = num_hidden, num_layers, mode
        self._sides, self._dropout = "lr" if bidirectional else "l", dropout
        self._options = {"state_size": num_hidden, "num_layers": num_layers, "mode": mode}
        self._options |= {
            "bidirectional": bidirectional,
            "p": dropout,
            "state_outputs": get_next_state,
        }
        init = FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._parameter = self.params.get("parameters", init=init)

    @property
    def state_info(self) -> list[dict[str, Any]]:
        shape = len(self._sides) * self._num_layers, 0, self._num_hidden
        return [{"shape": shape, "__layout__": "LNC"}] * (1 + (self._mode == "lstm"))

    def __call__(self, inputs: Any, states: list[Any]) -> Step:
        raise NotImplementedError("a FusedRNNCell needs the whole sequence; use unroll or unfuse")

    def _over(self, length: int, inputs: Any, states: list[Any], layout: str) -> Step:
        def turned(x: Any) -> Any:
            return x if layout[0] == "T" else sym.swapaxes(x, 0, 1)

        x = turned(as_asked(inputs, length, layout, True))
        y, *states = sym.RNN(
            x, self._parameter, *states, name=self._prefix + "rnn", **self._options
        )
        return turned(y), states

    def _layout(self, inputs: int) -> dict[str, Any]:
        """The name and the shape of each part of the vector, in order."""
        shapes, size, runs = {}, self._num_hidden, (range(self._num_layers), self._sides)
        parts = itertools.product(["weight", "bias"], *runs, ["i2h", "h2h"], GATES[self._mode])
        for kind, layer, side, source, gate in parts:
            columns = size if source == "h2h" else size * len(self._sides) if layer else inputs
            name = f"{self._prefix}{side}{layer}_{source}{gate}_{kind}"
            shapes[name] = (size, columns) if kind == "weight" else (size,)
        return shapes

    def unpack_weights(self, args: dict[str, Any]) -> dict[str, Any]:
        args = dict(args)
        flat, start = args.pop(self._parameter.name), 0
        fixed, with_one = (sum(map(math.prod, self._layout(n).values())) for n in (0, 1))
        for name, shape in self._layout((flat.size - fixed) // (with_one - fixed)).items():
            args[name] = flat[start : (start := start + math.prod(shape))].reshape(shape).copy()
        return args

    def pack_weights(self, args: dict[str, Any]) -> dict[str, Any]:
        args = dict(args)
        parts = [args.pop(name).reshape(-1) for name in self._layout(0)]
        return args | {self._parameter.name: nd.concat(*parts, dim=0)}

    def unfuse(self) -> Any:
        """Ordinary cells, whose unpacked weights have the same names."""
        kind, _, activation = self._mode.partition("_")
        make = getattr(rnn_cell, f"{kind.upper()}Cell")
        stack = rnn_cell.SequentialRNNCell()
        leading = [self._num_hidden, *[activation] * bool(activation)]
        for layer in range(self._num_layers):
            if layer and self._dropout:
                stack.add(rnn_cell.DropoutCell(self._dropout))
            cells = [make(*leading, prefix=f"{self._prefix}{side}{layer}_") for side in self._sides]
            if cells[1:]:
                prefix = f"{self._prefix}bi_l{layer}_"
                cells = [rnn_cell.BidirectionalCell(cells[0], cells[1], output_prefix=prefix)]
            stack.add(*cells)
        return stack


@initializer.register
class FusedRNN(initializer.Initializer):
    """Fills each part of the vector as if it were a parameter of its own."""

    def __init__(
        self,
        init: Any,
        num_hidden: int,
        num_layers: int,
        mode: str,
        bidirectional: bool = False,
        forget_bias: float = 1.0,
    ) -> None:
        self._init, self._forget_bias = init and initializer.create(init), forget_bias
        self._cell = {"num_hidden": num_hidden, "num_layers": num_layers, "mode": mode}
        self._cell["bidirectional"] = bidirectional
        super().__init__(init=init and self._init.dumps(), forget_bias=forget_bias, **self._cell)

    def _init_weight(self, name: Any, arr: Any) -> None:
        cell = FusedRNNCell(prefix="", **self._cell)  # type: ignore[arg-type]
        parts = cell.unpack_weights({"parameters": arr})
        for part, values in parts.items():
            if part.endswith("_f_bias"):
                values[:] = self._forget_bias
            else:
                (self._init or name.global_init)(initializer.InitDesc(part), values)
        arr[:] = cell.pack_weights(parts)["parameters"]


vars(initializer)["FusedRNN"], vars(rnn_cell)["FusedRNNCell"] = FusedRNN, FusedRNNCell
