"""`nnabla.core`. `module` has layers as objects."""

from fusile.compat.nnabla.core import module

sequential = module
