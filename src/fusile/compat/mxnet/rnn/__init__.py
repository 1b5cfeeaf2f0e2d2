"""Recurrent networks for Symbol and Module.

rnn_cell        cells
_convolutional  cells over pictures
_fused          the cell that is one operator, and its flat vector of weights
io              sentences in buckets
rnn             checkpoints that hold a weight for each gate
"""

# ruff: noqa: F401
from fusile.compat.mxnet.rnn._convolutional import *  # noqa: F403
from fusile.compat.mxnet.rnn._fused import FusedRNNCell
from fusile.compat.mxnet.rnn.io import BucketSentenceIter, encode_sentences
from fusile.compat.mxnet.rnn.rnn import do_rnn_checkpoint, load_rnn_checkpoint, save_rnn_checkpoint
from fusile.compat.mxnet.rnn.rnn_cell import *  # noqa: F403
