"""Clipping, parameters as one vector, reparameterised weights, and padded sequences."""

from fusile.nn.utils import rnn
from fusile.nn.utils._parameters import (
    clip_grad_norm_,
    clip_grad_value_,
    parameters_to_vector,
    vector_to_parameters,
)

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "rnn",
    "vector_to_parameters",
]
