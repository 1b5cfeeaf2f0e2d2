"""The base class: rates, decays and step counts for each parameter."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from fusile.compat._common.arguments import listed
from fusile.compat.mxnet._registry import Registry


class Optimizer:
    """A subclass defines `create_state` and `update`. An index is any key for a parameter."""

    opt_registry: ClassVar[dict[str, type]]
    aggregate_num = 0
    _order = 1  # -1 if the state comes before the wider copy

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: dict[Any, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: dict[Any, Any] | None = None,
    ) -> None:
        self.rescale_grad, self.wd, self.clip_gradient = rescale_grad, wd, clip_gradient
        self.lr = 0.01 if learning_rate is None else learning_rate
        self.lr_scheduler, self.multi_precision = lr_scheduler, multi_precision
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.begin_num_update = self.num_update = begin_num_update
        self._index_update_count: dict[Any, int] = {}
        self.idx2name, self.param_dict = dict(param_idx2name or {}), param_dict or {}
        self._variables = {} if sym is None else sym.attr_dict()
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: Any) -> Any:
        return _registry.register(klass)

    @staticmethod
    def create_optimizer(name: Any, **kwargs: Any) -> Any:
        return _registry.create(name, **kwargs)

    @property
    def learning_rate(self) -> float:
        return self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update)

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise UserWarning("the optimizer's lr_scheduler sets its rate, so you cannot")
        self.lr = lr

    def set_lr_mult(self, args_lr_mult: dict[Any, float]) -> None:
        self.lr_mult = self._declared("__lr_mult__") | args_lr_mult

    def set_wd_mult(self, args_wd_mult: dict[Any, float]) -> None:
        spared = {x: 0.0 for x in self.idx2name.values() if not x.endswith(("_weight", "_gamma"))}
        self.wd_mult = spared | self._declared("__wd_mult__") | args_wd_mult

    def _declared(self, key: str) -> dict[Any, float]:
        return {name: float(attrs[key]) for name, attrs in self._variables.items() if key in attrs}

    def _factor(self, index: Any, kind: str) -> float:
        if index in self.param_dict:
            return getattr(self.param_dict[index], kind)
        table = getattr(self, kind)
        return table.get(index if index in table else self.idx2name.get(index), 1.0)

    def _get_lr(self, index: Any) -> float:
        return self.learning_rate * self._factor(index, "lr_mult")

    def _get_wd(self, index: Any) -> float:
        return self.wd * self._factor(index, "wd_mult")

    def _get_lrs(self, indices: list[Any]) -> list[float]:
        return [self._get_lr(index) for index in indices]

    def _get_wds(self, indices: list[Any]) -> list[float]:
        return [self._get_wd(index) for index in indices]

    def _update_count(self, index: Any) -> None:
        counts = self._index_update_count
        for key in listed(index):
            counts[key] = counts.get(key, self.begin_num_update) + 1
            self.num_update = max(self.num_update, counts[key])

    def create_state(self, index: Any, weight: Any) -> Any:
        return None

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def _keeps_a_wider_copy(self, weight: Any) -> bool:
        return self.multi_precision and weight.dtype == np.float16

    def create_state_multi_precision(self, index: Any, weight: Any) -> Any:
        if not self._keeps_a_wider_copy(weight):
            return self.create_state(index, weight)
        wide = weight.astype(np.float32)
        return (wide, self.create_state(index, wide))[:: self._order]

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if not self._keeps_a_wider_copy(weight):
            return self.update(index, weight, grad, state)
        wide, own = state[:: self._order]
        self.update(index, wide, grad.astype(np.float32), own)
        weight[:] = wide.astype(weight.dtype)

    def _update_all(self, rows: Sequence[Any]) -> None:
        """Each row is the arguments of `update`."""
        for row in rows:
            self.update_multi_precision(*row)


_registry = Registry(Optimizer, "optimizer")
Optimizer.opt_registry = _registry.classes
register, create = Optimizer.register, Optimizer.create_optimizer
