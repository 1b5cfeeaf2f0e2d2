"""What becomes of each of ATen's ops: a translation, a decomposition, or a draw by PyTorch.

table           the table, and how a row is written
operands        what rows share: casts, promotion and refusals
decompositions  ops as other ops: PyTorch's own, and a few of ours

The other files fill the table, by topic.
"""

from fusile._interop.pytorch.aten import (  # noqa: F401
    algebra,
    creation,
    elementwise,
    indexing,
    layers,
    losses,
    movement,
    reductions,
    special,
)
from fusile._interop.pytorch.aten.decompositions import decomposition, is_composite, is_draw
from fusile._interop.pytorch.aten.table import default_of, translation

__all__ = ["decomposition", "default_of", "is_composite", "is_draw", "translation"]
