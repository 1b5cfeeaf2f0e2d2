"""Layers and losses as functions, which hold no parameters of their own."""

from fusile.nn._activations import log_softmax, relu, softmax
from fusile.nn._linear import linear
from fusile.nn._losses import cross_entropy

__all__ = ["cross_entropy", "linear", "log_softmax", "relu", "softmax"]
