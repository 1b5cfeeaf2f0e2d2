"""The contributed operators under their other names, and `text`."""

from fusile.compat.mxnet import ndarray as _ndarray
from fusile.compat.mxnet import symbol as _symbol

nd = ndarray = _ndarray.contrib
sym = symbol = _symbol.contrib
