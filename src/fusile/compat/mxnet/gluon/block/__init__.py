"""Blocks.

_block    a tree of blocks with their parameters
_names    gives blocks and their parameters their prefixes
_hybrid   blocks that run on arrays or on symbols
_graph    a traced block, and nests of its inputs and outputs
_summary  a table of a network's layers
"""

from fusile.compat.mxnet.gluon.block._block import Block
from fusile.compat.mxnet.gluon.block._graph import _flatten, _regroup  # noqa: F401
from fusile.compat.mxnet.gluon.block._hybrid import HybridBlock, SymbolBlock

__all__ = ["Block", "HybridBlock", "SymbolBlock"]
