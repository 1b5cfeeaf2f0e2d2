"""CUDArray: arrays like NumPy's, for programs that write both passes by hand.

_array  `ndarray`, and the dtypes of the chosen back end
nnet    activations, losses, convolution and pooling
batch, extra, random

NumPy's functions come from `_common.numpy_like`.
"""

from typing import Any as _Any

import numpy as _numpy

from fusile.compat._common import missing as _missing
from fusile.compat._common import numpy_like as _numpy_like
from fusile.compat.cudarray import _array, batch, extra, nnet, random
from fusile.compat.cudarray._array import bool_, float_, int_, ndarray
from fusile.compat.cudarray.nnet import lrnorm_bc01

__all__ = ["batch", "bool_", "extra", "float_", "int_", "lrnorm_bc01", "ndarray", "nnet", "random"]
__version__ = "0.1.dev"

_backend = _array.BACKEND
_NUMPYS_OWN = "dtype e float32 float64 inf int32 int64 nan newaxis pi"
_functions = _numpy_like.namespace(ndarray)


def _extreme(name: str) -> _Any:
    def reduction(
        a: _Any, axis: _Any = None, dtype: _Any = None, out: _Any = None, keepdims: bool = False
    ) -> _Any:
        return _functions[name](a, axis, out, keepdims, dtype)

    return reduction


def _product(name: str) -> _Any:
    def product(a: _Any, b: _Any, *out: _Any, **options: _Any) -> _Any:
        """That of two vectors is a number."""
        result = _functions[name](a, b, *out, **options)
        return result.dtype.type(result.item()) if _numpy.ndim(a) == _numpy.ndim(b) == 1 else result

    return product


_offered = {
    **_functions,
    **{name: _extreme(name) for name in ("amax", "amin", "argmax", "argmin")},
    **{name: _array.keeping_truths(_functions[name]) for name in _array.REARRANGING},
    **{name: _product(name) for name in ("dot", "inner")},
    **{name: getattr(_numpy, name) for name in _NUMPYS_OWN.split()},
}
globals().update(_offered)
__all__ += _offered


def __getattr__(name: str) -> _Any:
    return _missing.names_of(__name__)(name)
