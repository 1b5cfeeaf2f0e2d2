"""Special functions."""

from typing import Any

import fusile as fs
from fusile._interop.pytorch.aten.operands import Function, alike, promoting
from fusile._interop.pytorch.aten.table import rows
from fusile._tensor.live import plain


def _of_two(function: Function) -> Function:
    return lambda x, y: function(*alike(x, y))


def _logit(x: fs.Tensor, eps: Any) -> fs.Tensor:
    if eps is not None and eps >= 0:
        x = fs.where(x < eps, eps, fs.where(x > 1 - eps, 1 - eps, x))
    return fs.special.logit(x)


_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(fs.special, name) for name in "erf erfc erfinv digamma i0".split()},
    **{
        f"special_{name}": getattr(fs.special, name)
        for name in "entr erfcx i0e i1 i1e log_ndtr ndtr ndtri".split()
    },
    "lgamma": fs.special.gammaln,
    "logit": _logit,
    "polygamma": lambda n, x: fs.special.polygamma(plain(n), x),
    "special_modified_bessel_i0": fs.special.i0,
    "special_modified_bessel_i1": fs.special.i1,
    "igamma": _of_two(fs.special.gammainc),
    "igammac": _of_two(fs.special.gammaincc),
    "xlogy": _of_two(fs.special.xlogy),
    "special_xlog1py": _of_two(fs.special.xlog1py),
}
rows({names: promoting(function) for names, function in _FUNCTIONS.items()})
