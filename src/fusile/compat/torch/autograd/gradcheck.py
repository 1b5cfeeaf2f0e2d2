"""`gradcheck`, and the helper that programs import from beside it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import fusile as fs
from fusile.compat.torch._values import Variable
from fusile.compat.torch.autograd._gradients import listed


def zero_gradients(x: Any) -> None:
    """Of a Variable or a nest of them. They stay, so parameters still get momentum and decay."""
    if not isinstance(x, Variable):
        for each in x:
            zero_gradients(each)
    elif (gradient := x._t.grad) is not None:
        gradient.detach_().zero_()


def gradcheck(
    func: Callable[..., Any],
    inputs: Sequence[Any],
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Whether the Jacobians match central differences. Outputs with no gradient are left out."""

    def outputs() -> fs.Tensor:
        parts = [y._t.reshape(-1) for y in listed(func(*inputs)) if y.requires_grad]
        return fs.concat(parts) if parts else fs.zeros(0)

    def nudged(x: fs.Tensor, at: Any, step: float) -> Any:
        before = x[at].copy()
        x[at] = before + step
        values = np.asarray(outputs())
        x[at] = before
        return values

    for k, x in enumerate(inputs):
        if isinstance(x, Variable) and x.requires_grad:
            data, places = x.data._t, np.ndindex(x._t.shape)
            slopes = [(nudged(data, at, eps) - nudged(data, at, -eps)) / (2 * eps) for at in places]
            for y, wanted in zip(outputs(), np.transpose(slopes)):
                (row,) = fs.autograd.grad(y, x._t, retain_graph=True, allow_unused=True)
                if not np.allclose(0 if row is None else np.ravel(row), wanted, rtol, atol):
                    if raise_exception:
                        raise RuntimeError(f"the gradient for input {k} is not its slope")
                    return False
    return True
