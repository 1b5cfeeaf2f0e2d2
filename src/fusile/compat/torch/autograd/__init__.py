"""Variables and their gradients.

_gradients   `backward`, `grad` and the methods of a Variable that concern them
_stochastic  the gradients that `reinforce` gives
function     `Function`, in both of its styles
"""

from types import ModuleType

from fusile.compat.torch._values import Variable
from fusile.compat.torch.autograd import function
from fusile.compat.torch.autograd._gradients import backward, grad, gradcheck
from fusile.compat.torch.autograd.function import Function

__all__ = ["Function", "Variable", "backward", "function", "grad", "gradcheck"]

variable = ModuleType(f"{__name__}.variable")
vars(variable).update(Variable=Variable)
