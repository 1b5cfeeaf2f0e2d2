"""Recurrent networks.

rnn_cell   cells, which take one step at a time
_wrappers  cells that are made of other cells
rnn_layer  layers, which take a whole sequence
"""

from fusile.compat.mxnet.gluon.rnn import rnn_cell
from fusile.compat.mxnet.gluon.rnn._wrappers import (
    BidirectionalCell,
    DropoutCell,
    HybridSequentialRNNCell,
    ModifierCell,
    ResidualCell,
    SequentialRNNCell,
    ZoneoutCell,
)
from fusile.compat.mxnet.gluon.rnn.rnn_cell import (
    GRUCell,
    HybridRecurrentCell,
    LSTMCell,
    RecurrentCell,
    RNNCell,
)
from fusile.compat.mxnet.gluon.rnn.rnn_layer import GRU, LSTM, RNN

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "BidirectionalCell",
    "DropoutCell",
    "GRUCell",
    "HybridRecurrentCell",
    "HybridSequentialRNNCell",
    "LSTMCell",
    "ModifierCell",
    "RNNCell",
    "RecurrentCell",
    "ResidualCell",
    "SequentialRNNCell",
    "ZoneoutCell",
]

vars(rnn_cell).update({name: globals()[name] for name in __all__ if name.endswith("Cell")})
