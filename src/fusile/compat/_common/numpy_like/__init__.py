"""NumPy's functions on tensors, with its signatures and dtype rules, for array libraries.

operands    turns what programs pass into tensors of the dtypes that NumPy would use
ufuncs      the elementwise functions
reductions  sums, extremes and the like
creation    new arrays
shapes      rearranging and joining
picking     indexing, searching and sorting
products    matrix products
array       the class that a library's own derives from

The functions give plain tensors, and each file lists them in `FUNCTIONS`. `Array.offering` makes
one give a library's arrays.
"""

from fusile.compat._common.numpy_like.array import Array, namespace

__all__ = ["Array", "namespace"]
