"""Functions of a model's parameters. `weight_norm` splits one, and `rnn` packs sequences."""

import sys
from collections.abc import Iterable
from typing import Any

import fusile as fs
from fusile.compat._common import paths
from fusile.compat.torch._calling import for_variables
from fusile.compat.torch._values import Variable
from fusile.compat.torch.nn.utils import rnn
from fusile.compat.torch.nn.utils.weight_norm import WeightNorm, remove_weight_norm, weight_norm

__all__ = [
    "WeightNorm",
    "clip_grad_norm",
    "parameters_to_vector",
    "remove_weight_norm",
    "rnn",
    "vector_to_parameters",
    "weight_norm",
]


def clip_grad_norm(parameters: Iterable[Variable], max_norm: float, norm_type: Any = 2) -> Any:
    """Returns the norm as a float, or under `jit`, which cannot read it, as a tensor."""
    tensors = [x._t for x in parameters]
    norm = fs.nn.utils.clip_grad_norm_(tensors, max_norm, norm_type)
    try:
        return float(norm)
    except fs.TraceError:
        return norm


def parameters_to_vector(parameters: Iterable[Variable]) -> Variable:
    return for_variables(fs.nn.utils.parameters_to_vector)(list(parameters))


def vector_to_parameters(vec: Variable, parameters: Iterable[Variable]) -> None:
    fs.nn.utils.vector_to_parameters(vec._t, [x._t for x in parameters])


paths.provide(sys.modules[__name__], sys.modules[__name__], "clip_grad", "convert_parameters")
