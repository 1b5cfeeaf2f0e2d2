"""The operations that Tensors and Variables share, as functions of the engine's tensors.

table       lists them, and has the rules for pairs of operands
pointwise   arithmetic and comparisons
reductions  sums, extremes and sorting
shapes      views, joining and splitting
picking     reading and writing by index or by mask
algebra     products and factorisations
sampling    random numbers
"""

from fusile.compat.torch._ops import algebra, picking, pointwise, reductions, sampling, shapes
from fusile.compat.torch._ops.table import OPS

__all__ = ["OPS", "algebra", "picking", "pointwise", "reductions", "sampling", "shapes"]
