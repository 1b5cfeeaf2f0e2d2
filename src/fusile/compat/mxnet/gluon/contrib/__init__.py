"""Further layers (nn), cells (rnn) and text (data)."""

from fusile.compat._common import paths
from fusile.compat.mxnet.gluon.contrib import data, nn, rnn

__all__ = ["data", "nn", "rnn"]

paths.provide(nn, nn, "basic_layers")
paths.provide(rnn, rnn, "rnn_cell", "conv_rnn_cell")
paths.provide(data, data, "text", "sampler")
