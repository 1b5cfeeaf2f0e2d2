"""`npx`: the classic operators that NumPy lacks, for the arrays of `mx.np`."""

# ruff: noqa: F401
import re
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

import fusile as fs
from fusile.compat._common import missing
from fusile.compat._common.arguments import listed
from fusile.compat.mxnet import _interfaces, ndarray, random
from fusile.compat.mxnet._interfaces import is_np_array, is_np_shape, reset_np, set_np
from fusile.compat.mxnet.context import Context, cpu, cpu_pinned, current_context, gpu, num_gpus
from fusile.compat.mxnet.ndarray._files import read_arrays, save
from fusile.compat.mxnet.numpy import _array

_OPERATORS = """Activation batch_dot BatchNorm Cast Convolution Deconvolution Dropout Embedding erf
erfinv FullyConnected gamma gammaln gather_nd LayerNorm log_softmax one_hot pick Pooling relu
reshape_like SequenceMask shape_array sigmoid slice smooth_l1 softmax topk"""
_RENAMED = {
    "batch_flatten": "flatten",
    "leaky_relu": "LeakyReLU",
    "rnn": "RNN",
    "roi_pooling": "ROIPooling",
    "arange_like": "_contrib_arange_like",
    **{f"multibox_{x.lower()}": f"_contrib_MultiBox{x}" for x in ("Prior", "Target", "Detection")},
}
_CODES = {-2: 0, -4: -2, -5: -3, -6: -4}  # of `reshape`, and the classic one's


def _offered(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    def call(*args: Any, **options: Any) -> Any:
        result = _interfaces.converted(function(*args, **options), True)
        x: Any = args[0] if args else options.get("data")
        is_scalar = (x.ndim == 0 and name != "one_hot") if isinstance(x, _array.ndarray) else False
        is_scalar |= name == "pick" and x.ndim == 1 and not options.get("keepdims")
        return result.reshape(()) if is_scalar else result  # where a classic array has one axis

    call.__name__ = call.__qualname__ = name
    return call


_NAMES = {re.sub("(?<=.)(?=[A-Z])", "_", x).lower(): x for x in _OPERATORS.split()} | _RENAMED
_CLASSIC = vars(ndarray) | vars(ndarray._internal)
globals().update({name: _offered(_CLASSIC[x], name) for name, x in _NAMES.items()})

image = ModuleType(f"{__name__}.image")
vars(image).update({x: _offered(vars(_CLASSIC["image"])[x], x) for x in _CLASSIC["image"].__all__})
nonzero = _array.offered(lambda a: fs.stack(fs.nonzero(a), 1), "nonzero")
waitall, seed = ndarray.waitall, random.seed


def reshape(a: Any, newshape: Any, reverse: bool = False, order: str = "C") -> Any:
    lengths = listed(newshape)
    missing.options("mxnet.npx.reshape", order=(order, "C"), newshape=({0, -3} & {*lengths}, set()))
    codes = [_CODES.get(n, n) for n in lengths]
    return a.as_nd_ndarray().reshape(codes, reverse=reverse).as_np_ndarray()


def load(file: Any) -> Any:
    def restored(values: np.ndarray) -> Any:
        return _array.ndarray(fs.asarray(values), cpu())

    if isinstance(found := read_arrays(file), dict):
        return {name: restored(x) for name, x in found.items()}
    return list(map(restored, found))
