"""Well-known networks (vision), and where their weights are kept (model_store)."""

from fusile.compat.mxnet.gluon.model_zoo import model_store, vision

__all__ = ["model_store", "vision"]
