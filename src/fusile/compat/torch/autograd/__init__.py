"""Variables and their gradients.

_gradients   `backward`, `grad` and the methods of a Variable that concern them
_stochastic  the gradients that `reinforce` gives
_functions   helpers of hand-written Functions
function     `Function`, in both of its styles
gradcheck    compares gradients with differences
"""

import sys

from fusile.compat._common import paths
from fusile.compat.torch._values import Variable
from fusile.compat.torch.autograd import function
from fusile.compat.torch.autograd._gradients import backward, grad
from fusile.compat.torch.autograd.function import Function
from fusile.compat.torch.autograd.gradcheck import gradcheck

__all__ = ["Function", "Variable", "backward", "function", "grad", "gradcheck"]

paths.provide(sys.modules[__name__], sys.modules[__name__], "variable")
