"""Parameters.

_parameter   one parameter, with a copy on each of its contexts
_dictionary  parameters by name, which blocks share, save and load
"""

from fusile.compat.mxnet.gluon.parameter._dictionary import ParameterDict
from fusile.compat.mxnet.gluon.parameter._parameter import (
    Constant,
    DeferredInitializationError,
    Parameter,
)
from fusile.compat.mxnet.ndarray import NDArray
from fusile.compat.mxnet.symbol import Symbol

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = (Symbol, NDArray)
