"""Layers.

basic_layers  sequences, dense layers, embeddings and plain functions
conv_layers   convolution, pooling and padding
activations   activations
_normalising  batch, instance, layer and group normalisation
_layer        a layer that is one operator
"""

from fusile.compat.mxnet.gluon.block import Block, HybridBlock, SymbolBlock
from fusile.compat.mxnet.gluon.nn.activations import *  # noqa: F403
from fusile.compat.mxnet.gluon.nn.basic_layers import *  # noqa: F403
from fusile.compat.mxnet.gluon.nn.conv_layers import *  # noqa: F403

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
__all__ += [name for name in dir() if name[0].isupper() and name not in __all__]
