"""RNN, the Sequence operators and CTC. Time is the first axis unless an option says otherwise."""

import math
from collections.abc import Iterator
from typing import Any, Literal

import fusile as fs
from fusile import Tensor
from fusile.compat.mxnet._operators.options import Shape
from fusile.compat.mxnet._operators.picking import positions
from fusile.compat.mxnet._operators.table import Options, check_shapes, operator
from fusile.nn import functional as F

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


def _packing(width: int, o: Options) -> Iterator[tuple[int, str, Shape]]:
    """What the flat vector holds, in order: the layer and direction, the name, and the shape."""
    size, projection, ways = o["state_size"], o["projection_size"], 1 + o["bidirectional"]
    gates, output, parts = _GATES[o["mode"]] * size, projection or size, o["num_layers"] * ways
    for k in range(parts):
        yield k, "weight_ih", (gates, width if k < ways else ways * output)
        yield k, "weight_hh", (gates, output)
        if projection:
            yield k, "weight_hr", (projection, size)
    for k in range(parts):
        yield k, "bias_ih", (gates,)
        yield k, "bias_hh", (gates,)


def _rnn_inputs(shape: Shape, o: Options) -> Any:
    _, batch, width = shape
    count = sum(math.prod(shape) for _, _, shape in _packing(width, o))
    layers = o["num_layers"] * (1 + o["bidirectional"])
    return {
        "parameters": (count if width else 0,),
        "state": (layers, batch, o["projection_size"] or o["state_size"]),
        "state_cell": (layers, batch, o["state_size"]),
        "sequence_length": (batch,),
    }


def _rnn_outputs(o: Options) -> list[str]:
    states = ["state_output", "statecell_output"][: 1 + (o["mode"] == "lstm")]
    return ["output", *states] if o["state_outputs"] else ["output"]


@operator("RNN", outputs=_rnn_outputs, fit=_rnn_inputs, typed_by=0)
def rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    sequence_length: Tensor | None = None,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: Literal["rnn_relu", "rnn_tanh", "lstm", "gru"],
    p: float = 0.0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
    training: bool,
) -> list[Tensor]:
    options = dict(locals())
    if lstm_state_clip_min is not None or lstm_state_clip_max is not None:
        raise ValueError("clipping the state is not provided")
    if use_sequence_length and mode != "lstm":  # it has taken the cell's place
        state_cell, sequence_length = None, state_cell
    fitting = _rnn_inputs(data.shape, options)
    check_shapes(fitting, parameters=parameters, state=state, state_cell=state_cell)
    ways, start = 1 + bidirectional, 0
    weights: list[dict[str, Any]] = [{} for _ in state]
    for k, name, shape in _packing(data.shape[2], options):
        weights[k][name] = parameters[start : (start := start + math.prod(shape))].reshape(shape)
    mask = None if sequence_length is None else _within(data[..., 0], sequence_length, 0)
    first, last, x = [state] if state_cell is None else [state, state_cell], [], data
    for layer in range(num_layers):
        x, found = F.dropout(x, p, training) if layer and p else x, []
        for k in range(layer * ways, (layer + 1) * ways):
            given = [s[k] for s in first]
            y, end = F.recurrence(
                mode.upper(), x, given, **weights[k], mask=mask, reverse=bool(k % ways)
            )
            found.append(y)
            last.append(end)
        x = fs.concat(found, axis=2) if bidirectional else found[0]
    if mask is not None:
        x = fs.where(mask[..., None], x, 0)
    return [x, *map(fs.stack, zip(*last))] if state_outputs else [x]


def _one_for_each(shape: Shape, options: Options) -> Any:
    return {"sequence_length": (shape[1 - options["axis"]],)}


def _spread(x: Tensor, like: Tensor) -> Tensor:
    return x.reshape(*x.shape, *[1] * (like.ndim - x.ndim))


def _within(data: Tensor, lengths: Tensor, axis: int) -> Tensor:
    mask = fs.arange(data.shape[axis])[:, None] < positions(lengths)
    return _spread(mask.T if axis else mask, data)


@operator("SequenceMask", fit=_one_for_each, typed_by=0)
def sequence_mask(
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    value: float = 0.0,
    axis: int = 0,
) -> Tensor:
    if sequence_length is None:
        return data
    return fs.where(_within(data, sequence_length, axis), data, fs.full((), value, data.dtype))


@operator("SequenceLast", fit=_one_for_each, typed_by=0)
def sequence_last(
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    axis: int = 0,
) -> Tensor:
    x = fs.moveaxis(data, axis, 0)
    if sequence_length is None:
        return x[-1]
    return x[positions(sequence_length - 1, len(x)), fs.arange(x.shape[1])]


@operator("SequenceReverse", fit=_one_for_each, typed_by=0)
def sequence_reverse(
    data: Tensor,
    sequence_length: Tensor | None = None,
    *,
    use_sequence_length: bool = False,
    axis: int = 0,
) -> Tensor:
    if axis:
        raise ValueError(f"axis must be 0, got {axis}")
    if sequence_length is None:
        return data[::-1]
    steps, lengths = fs.arange(len(data))[:, None], positions(sequence_length)
    return data[fs.where(steps < lengths, lengths - 1 - steps, steps), fs.arange(data.shape[1])]


@operator(
    "CTCLoss ctc_loss _contrib_CTCLoss _contrib_ctc_loss",
    typed_by=0,
    on_host=lambda shapes, options: [shapes[0][1:2]],
)
def ctc_loss(
    data: Tensor,
    label: Tensor,
    data_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Tensor:
    """Without lengths, labels are padded with 0 if the blank is first, and else with -1."""
    (steps, batch, classes), label = data.shape, positions(label)
    if not use_data_lengths:
        data_lengths, label_lengths = None, data_lengths
    blank, padding = (0, 0) if blank_label == "first" else (classes - 1, -1)
    if label_lengths is None:
        label_lengths = fs.sum(fs.cumsum(label == padding, 1) == 0, 1)
    if data_lengths is None:
        data_lengths = fs.full((batch,), steps)
    lengths = positions(data_lengths), positions(label_lengths)
    label = positions(label, classes)
    return F.ctc_loss(fs.log_softmax(data, 2), label, *lengths, blank, "none", zero_infinity=True)
