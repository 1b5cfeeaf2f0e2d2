"""Layers as objects that hold their parameters as attributes, outside the registry."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from fusile.compat._common import files
from fusile.compat.nnabla import _formats, parameter
from fusile.compat.nnabla import functions as F
from fusile.compat.nnabla._graph.variable import Variable
from fusile.compat.nnabla.functions._settings import listed
from fusile.compat.nnabla.initializer import ConstantInitializer, UniformInitializer
from fusile.compat.nnabla.parametric_functions._scoping import given, glorot


class Module:
    """Its attributes that are variables are its parameters, and so are those of its modules."""

    def get_modules(self, memo: Any = None, prefix: str = "") -> Iterator[tuple[str, "Module"]]:
        """Each one once, with its path."""
        seen, waiting = set() if memo is None else memo, [(prefix, self)]
        while waiting:
            path, module = waiting.pop()
            if module not in seen:
                seen.add(module)
                yield path, module
                children = [x for x in vars(module).items() if isinstance(x[1], Module)]
                waiting += [(f"{path}/{name}".lstrip("/"), x) for name, x in reversed(children)]

    def get_parameters(self, grad_only: bool = True) -> dict[str, Variable]:
        return OrderedDict(
            (f"{path}/{name}", x)
            for path, module in self.get_modules()
            for name, x in vars(module).items()
            if isinstance(x, Variable) and (x.need_grad or not grad_only)
        )

    def _as_in_files(self, grad_only: bool) -> dict[str, Variable]:
        return {name.lstrip("/"): x for name, x in self.get_parameters(grad_only).items()}

    def save_parameters(self, path: Any, grad_only: bool = False) -> None:
        parameter.save_parameters(path, self._as_in_files(grad_only))

    def load_parameters(self, path: Any) -> None:
        """Nothing changes unless the file has all of them."""
        found = {name.lstrip("/"): x for name, (x, _) in _formats.read_parameters(path).items()}
        own = self._as_in_files(grad_only=False)
        for name, x in own.items():
            if name not in found or found[name].shape != x.shape:
                raise ValueError(
                    f"cannot load {files.name_of(path)!r}: it has no {name!r} of shape {x.shape}"
                )
        for name, x in own.items():
            x.d = found[name]


def _new(shape: Any, initializer: Any, is_fixed: bool) -> Variable:
    with parameter.parameter_scope("", {}):
        return parameter.get_parameter_or_create("new", shape, initializer, not is_fixed)


class Affine(Module):
    def __init__(
        self,
        n_inmaps: int,
        n_outmaps: Any,
        base_axis: int = 1,
        w_init: Any = None,
        b_init: Any = None,
        fix_parameters: bool = False,
        rng: Any = None,
        with_bias: bool = True,
    ) -> None:
        outputs, self.base_axis = math.prod(listed(n_outmaps)), base_axis
        w_init = given(w_init, glorot(n_inmaps, outputs, rng))
        self.W = _new((n_inmaps, outputs), w_init, fix_parameters)
        self.b = _new([outputs], b_init, fix_parameters) if with_bias else None

    def __call__(self, inp: Any) -> Any:
        return F.affine(inp, self.W, self.b, self.base_axis)


class Convolution(Module):
    _is_transposed = False

    def __init__(
        self,
        inmaps: int,
        outmaps: int,
        kernel: Any,
        pad: Any = None,
        stride: Any = None,
        dilation: Any = None,
        group: int = 1,
        w_init: Any = None,
        b_init: Any = None,
        base_axis: int = 1,
        fix_parameters: bool = False,
        rng: Any = None,
        with_bias: bool = True,
    ) -> None:
        first, second = (inmaps, outmaps) if self._is_transposed else (outmaps, inmaps)
        w_init = given(w_init, glorot(inmaps, outmaps, rng, kernel))
        self.W = _new((first, second // group, *kernel), w_init, fix_parameters)
        self.b = _new([outmaps], b_init, fix_parameters) if with_bias else None
        self.base_axis, self.group = base_axis, group
        self.pad, self.stride, self.dilation = pad, stride, dilation

    def __call__(self, inp: Any) -> Any:
        window = self.base_axis, self.pad, self.stride, self.dilation, self.group
        convolve = F.deconvolution if self._is_transposed else F.convolution
        return convolve(inp, self.W, self.b, *window)


class Deconvolution(Convolution):
    _is_transposed = True


class Embed(Module):
    def __init__(
        self, n_inputs: int, n_features: int, w_init: Any = None, fix_parameters: bool = False
    ) -> None:
        w_init = given(w_init, UniformInitializer((-math.sqrt(3), math.sqrt(3))))
        self.W = _new((n_inputs, n_features), w_init, fix_parameters)

    def __call__(self, inp: Any) -> Any:
        return F.embed(inp, self.W)


class BatchNormalization(Module):
    """As in the original, it is the call's `test` that chooses the statistics."""

    def __init__(
        self,
        n_features: int,
        n_dims: int,
        axes: Any = (1,),
        decay_rate: float = 0.9,
        eps: float = 1e-5,
        batch_stat: bool = True,
        output_stat: bool = False,
        fix_parameters: bool = False,
        param_init: Any = None,
    ) -> None:
        (axis,), one = axes, ConstantInitializer(1)
        shape = [n_features if k == axis % n_dims else 1 for k in range(n_dims)]
        start = ({"gamma": one, "var": one} | (param_init or {})).get
        self.beta, self.gamma = (_new(shape, start(x), fix_parameters) for x in ("beta", "gamma"))
        self.mean, self.var = (_new(shape, start(x), True) for x in ("mean", "var"))
        self.axes, self.decay_rate, self.eps, self.output_stat = axes, decay_rate, eps, output_stat

    def __call__(self, inp: Any, test: bool = False) -> Any:
        settings = self.axes, self.decay_rate, self.eps, not test, self.output_stat
        return F.batch_normalization(inp, self.beta, self.gamma, self.mean, self.var, *settings)


class BatchNorm1d(BatchNormalization):
    _rank = 3

    def __init__(self, n_features: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(n_features, self._rank, *args, **kwargs)


class BatchNorm2d(BatchNorm1d):
    _rank = 4


class BatchNorm3d(BatchNorm1d):
    _rank = 5


Linear = Affine
Conv1d = Conv2d = Conv3d = ConvNd = Convolution
Deconv1d = Deconv2d = Deconv3d = DeconvNd = Deconvolution
