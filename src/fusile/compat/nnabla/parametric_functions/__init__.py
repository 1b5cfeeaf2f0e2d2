"""`nnabla.parametric_functions`: layers that keep their parameters in the current scope.

_scoping        the decorator that gives a layer its scope, and what layers share
_layers         affine maps, convolutions and embeddings
_normalisation  of batches, layers and weights
_sequences      recurrent layers and attention
"""

# ruff: noqa: F403
from fusile.compat.nnabla.initializer import *
from fusile.compat.nnabla.parameter import get_parameter as get_parameter
from fusile.compat.nnabla.parameter import get_parameter_or_create as get_parameter_or_create
from fusile.compat.nnabla.parametric_functions._layers import *
from fusile.compat.nnabla.parametric_functions._normalisation import *
from fusile.compat.nnabla.parametric_functions._scoping import (
    parametric_function_api as parametric_function_api,
)
from fusile.compat.nnabla.parametric_functions._sequences import *
