"""Batch, instance, layer and group normalisation."""

import functools
from typing import Any

import numpy as np

from fusile.compat.mxnet.gluon.nn._layer import Layer


class _Affine(Layer):
    """Gamma and beta always exist. `scale` and `center` say whether they learn."""

    def _build(self, size: int, scale: bool, center: bool, gamma: Any, beta: Any) -> None:
        self.gamma = self._weight("gamma", (size,), gamma, grad_req="write" if scale else "null")
        self.beta = self._weight("beta", (size,), beta, grad_req="write" if center else "null")

    def hybrid_forward(self, F: Any, x: Any, gamma: Any = None, beta: Any = None) -> Any:
        return self._operate(F, x, gamma, beta)

    def _described(self) -> str:
        return f"{super()._described()}, in_channels={self.gamma.shape[0] or None}"


class BatchNorm(_Affine):
    _op_name = "BatchNorm"

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._axis, self.in_channels = axis, in_channels
        self._kwargs = {"axis": axis, "eps": epsilon, "momentum": momentum}
        self._kwargs |= {"fix_gamma": not scale, "use_global_stats": use_global_stats}
        self._build(in_channels, scale, center, gamma_initializer, beta_initializer)
        self.gamma._differentiable, self.beta._differentiable = scale, center
        statistic = functools.partial(self._weight, shape=(in_channels,), differentiable=False)
        self.running_mean = statistic("running_mean", init=running_mean_initializer)
        self.running_var = statistic("running_var", init=running_variance_initializer)

    def cast(self, dtype: Any) -> None:
        super().cast("float32" if np.dtype(dtype) == np.float16 else dtype)

    def hybrid_forward(  # type: ignore[override]
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return self._operate(F, x, gamma, beta, running_mean, running_var)


class BatchNormReLU(BatchNorm):
    def _operate(self, F: Any, *inputs: Any) -> Any:
        return F.relu(super()._operate(F, *inputs))


class InstanceNorm(_Affine):
    _op_name = "InstanceNorm"

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._axis, self._kwargs = axis, {"eps": epsilon}
        self._build(in_channels, scale, center, gamma_initializer, beta_initializer)

    def _operate(self, F: Any, *inputs: Any) -> Any:
        if self._axis == 1:
            return super()._operate(F, *inputs)
        x, *affine = inputs
        return super()._operate(F, x.swapaxes(1, self._axis), *affine).swapaxes(1, self._axis)


class LayerNorm(_Affine):
    _op_name = "LayerNorm"

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._axis, self._epsilon, self._kwargs = axis, epsilon, {"axis": axis, "eps": epsilon}
        self._build(in_channels, scale, center, gamma_initializer, beta_initializer)


class GroupNorm(_Affine):
    """Gamma and beta have one entry for each group."""

    _op_name = "GroupNorm"

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._kwargs = {"num_groups": num_groups, "eps": epsilon}
        self._build(num_groups, scale, center, gamma_initializer, beta_initializer)
