"""The contributed operators under their other names, `autograd` and `text`."""

from fusile.compat.mxnet import ndarray as _ndarray
from fusile.compat.mxnet import symbol as _symbol
from fusile.compat.mxnet.contrib import autograd as autograd
from fusile.compat.mxnet.contrib import text as text

nd = ndarray = _ndarray.contrib
sym = symbol = _symbol.contrib
