"""Applies an optimizer to parameters."""

from typing import Any

from fusile.compat._common import missing
from fusile.compat.mxnet import autograd
from fusile.compat.mxnet import optimizer as optimizers
from fusile.compat.mxnet.gluon.parameter import Parameter, ParameterDict
from fusile.compat.mxnet.kvstore import check_local
from fusile.compat.mxnet.optimizer._updater import summed


class Trainer:
    def __init__(
        self,
        params: Any,
        optimizer: Any,
        optimizer_params: dict[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        check_local(kvstore)
        missing.options("mxnet.gluon.Trainer", compression_params=(compression_params, None))
        if isinstance(params, dict | ParameterDict):
            params = [params[name] for name in sorted(params)]
        self._params = list(dict.fromkeys(params))
        if others := [x for x in self._params if not isinstance(x, Parameter)]:
            raise ValueError(f"a Trainer takes a list or dict of Parameters, got {others[0]!r}")
        if optimizer_params and isinstance(optimizer, optimizers.Optimizer):
            raise AssertionError("optimizer_params go with an optimizer's name, not an instance")
        self._optimizer = optimizers.create(optimizer, **dict(optimizer_params or {}))
        self._optimizer.param_dict = dict(enumerate(self._params))
        self._scale = self._optimizer.rescale_grad
        self._updaters = [optimizers.get_updater(self._optimizer)]

    @property
    def optimizer(self) -> Any:
        return self._optimizer

    @property
    def learning_rate(self) -> float:
        return self._optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self._optimizer.set_learning_rate(lr)

    def step(self, batch_size: Any, ignore_stale_grad: bool = False) -> None:
        self.allreduce_grads()
        self.update(batch_size, ignore_stale_grad)

    def allreduce_grads(self) -> None:
        """Give each context the sum of the gradients of all."""
        for param in self._params:
            if len(param._ctx_list) > 1 and param.grad_req != "null":
                with autograd.pause():
                    total = summed(grads := param.list_grad())
                    for grad in grads:
                        total.copyto(grad)

    def update(self, batch_size: Any, ignore_stale_grad: bool = False) -> None:
        """The forward and the backward pass are computed here, together, and then the update."""
        due = {}
        statistics: list[Any] = []
        for index, param in enumerate(self._params):
            if param.grad_req == "null" or (ignore_stale_grad and param._deferred_init):
                statistics += param._data or ()
                continue
            arrays = param.list_data()
            is_fresh = [x._fresh_grad for x in arrays]
            if not (all(is_fresh) or ignore_stale_grad):
                raise UserWarning(
                    f"no backward pass has reached {param.name} since the last step; if the "
                    "network uses only some of its parameters, pass ignore_stale_grad=True"
                )
            if any(is_fresh):
                due[index] = [arrays[0].grad], arrays
        self._optimizer.rescale_grad = self._scale / float(batch_size)
        with autograd.pause():
            self._updaters[0].step(due, statistics)
        for _, arrays in due.values():
            for array in arrays:
                array._fresh_grad = False

    def save_states(self, fname: Any) -> None:
        self._updaters[0].save(fname, dump_optimizer=True)

    def load_states(self, fname: Any) -> None:
        self._updaters[0].load(fname)
