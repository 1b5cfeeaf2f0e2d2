"""`nnabla_ext`: `cpu` and `cuda` each make a context. A GPU is optional."""

from fusile.compat.nnabla._ext import cpu, cuda

__all__ = ["cpu", "cuda", "cudnn"]

cudnn = cuda
