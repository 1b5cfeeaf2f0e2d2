"""Links that normalise."""

import math
from typing import Any

import numpy as np

from fusile.compat.chainer import functions as F
from fusile.compat.chainer import initializers
from fusile.compat.chainer.configuration import config, get_dtype
from fusile.compat.chainer.link import Link
from fusile.compat.chainer.links._connections import weight
from fusile.compat.chainer.variable import Variable


class _Statistic:
    """An array attribute that is kept as a variable, so that it stays lazy until it is read."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, link: Any, owner: Any = None) -> Any:
        held = self if link is None else vars(link).get(self._name)
        return held.array if isinstance(held, Variable) else held

    def __set__(self, link: Any, array: Any) -> None:
        if array is None or array is not self.__get__(link):
            vars(link)[self._name] = None if array is None else Variable(array, requires_grad=False)


class BatchNormalization(Link):
    gamma: Any = None
    beta: Any = None
    avg_mean = _Statistic()
    avg_var = _Statistic()

    def __init__(
        self,
        size: Any = None,
        decay: float = 0.9,
        eps: float = 2e-5,
        dtype: Any = None,
        use_gamma: bool = True,
        use_beta: bool = True,
        initial_gamma: Any = None,
        initial_beta: Any = None,
        axis: Any = None,
        initial_avg_mean: Any = None,
        initial_avg_var: Any = None,
    ) -> None:
        super().__init__()
        if size is None and axis is None:
            raise RuntimeError("BatchNormalization needs a size or an axis")
        self.decay, self.eps, self._dtype = decay, eps, get_dtype(dtype)
        self.axis = (axis,) if np.isscalar(axis) else axis
        self._starts = {"avg_mean": (initial_avg_mean, 0), "avg_var": (initial_avg_var, 1)}
        for name, value in [("N", 0), ("avg_mean", None), ("avg_var", None)]:
            self.add_persistent(name, value)
        with self.init_scope():
            if use_gamma:
                self.gamma = weight(initial_gamma, default=1)
            if use_beta:
                self.beta = weight(initial_beta, default=0)
        for param in self.params():
            param.initializer.dtype = self._dtype
        if size is not None:
            self._initialize_params(size)

    def _initialize_params(self, shape: Any) -> None:
        for name, (given, default) in self._starts.items():
            initializer = initializers._get_initializer(default if given is None else given)
            setattr(
                self, name, initializers.generate_array(initializer, shape, self.xp, self._dtype)
            )
        for param in self.params():
            param.initialize(shape)

    def forward(self, x: Any, test: bool = False, finetune: bool = False) -> Any:
        """`test` is Chainer 1's."""
        if vars(self)["avg_mean"] is None:
            self._initialize_params([n for k, n in enumerate(x.shape) if k not in self.axis])
        mean, variance = vars(self)["avg_mean"], vars(self)["avg_var"]
        if test or not config.train:
            return F.fixed_batch_normalization(
                x, self.gamma, self.beta, mean, variance, self.eps, self.axis
            )
        if finetune:
            self.N += 1
        decay = 1 - 1 / self.N if finetune else self.decay
        options = {"eps": self.eps, "decay": decay, "axis": self.axis}
        return F.batch_normalization(
            x, self.gamma, self.beta, running_mean=mean, running_var=variance, **options
        )

    def start_finetuning(self) -> None:
        self.N = 0


class _Standardising(Link):
    def __init__(
        self,
        size: Any = None,
        eps: float = 1e-6,
        initial_gamma: Any = None,
        initial_beta: Any = None,
    ) -> None:
        super().__init__()
        self.eps = eps
        with self.init_scope():
            self.gamma, self.beta = weight(initial_gamma, size, 1), weight(initial_beta, size, 0)

    def _initialize_params(self, size: int) -> None:
        self.gamma.initialize(size)
        self.beta.initialize(size)


class LayerNormalization(_Standardising):
    def forward(self, x: Any) -> Any:
        if self.gamma._data is None:
            self._initialize_params(math.prod(x.shape[1:]))
        return F.layer_normalization(x, self.gamma, self.beta, self.eps)


class GroupNormalization(_Standardising):
    def __init__(
        self, groups: int, size: Any = None, eps: float = 1e-5, *starts: Any, **named_starts: Any
    ) -> None:
        super().__init__(size, eps, *starts, **named_starts)
        self.groups = groups

    def forward(self, x: Any) -> Any:
        if self.gamma._data is None:
            self._initialize_params(x.shape[1])
        return F.group_normalization(x, self.groups, self.gamma, self.beta, self.eps)
