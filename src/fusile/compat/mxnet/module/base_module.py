"""The loops that fit, score and predict."""

import itertools
import logging
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fusile.compat._common import missing
from fusile.compat._common.arguments import listed as _as_list  # programs import it by this name
from fusile.compat.mxnet import metric, model
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet.initializer import Uniform
from fusile.compat.mxnet.io import DataBatch

DEFAULT_INITIALIZER = Uniform(0.01)


def _call(callbacks: Any, *args: Any) -> None:
    for callback in _as_list(callbacks or []):
        callback(*args)


class BaseModule:
    """A subclass binds, holds parameters, and takes the steps of which these loops are made."""

    if TYPE_CHECKING:

        def __getattr__(self, step: str) -> Any: ...

    def __init__(self, logger: Any = logging) -> None:
        self.logger = logger
        self._symbol: Any = None
        self.binded = self.for_training = self.inputs_need_grad = False
        self.params_initialized = self.optimizer_initialized = False

    @property
    def symbol(self) -> Any:
        return self._symbol

    def _require(self, params: bool = True, optimizer: bool = False) -> None:
        is_done = {
            "bind": self.binded,
            "init_params": self.params_initialized or not params,
            "init_optimizer": self.optimizer_initialized or not optimizer,
        }
        if due := [call for call in is_done if not is_done[call]]:
            raise AssertionError(f"the module is not ready; call {due[0]} first")

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        missing.options("mxnet.module.Module.prepare", sparse_row_id_fn=(sparse_row_id_fn, None))

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        if allow_missing and not allow_extra:  # the original looks only in this case
            known = self.symbol.list_inputs()
            if extra := [x for x in (*arg_params, *(aux_params or ())) if x not in known]:
                raise ValueError(f"the symbol has no place for {extra}; pass allow_extra=True")
        self.init_params(None, arg_params, aux_params, allow_missing, force_init, allow_extra)

    def save_params(self, fname: Any) -> None:
        model.write_params(fname, *self.get_params())

    def load_params(self, fname: Any) -> None:
        self.set_params(*model.read_params(fname))

    def _predicted(self, data: Any, count: int | None, reset: bool) -> Iterator[tuple[int, Any]]:
        """Each batch with its number, after its forward pass."""
        self._require()
        if reset:
            data.reset()
        for number, batch in enumerate(itertools.islice(data, count)):
            self.forward(batch, is_train=False)
            yield number, batch

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> list[tuple[str, float]]:
        eval_metric, nbatch = metric.create(eval_metric), -1
        eval_metric.reset()
        for nbatch, eval_batch in self._predicted(eval_data, num_batch, reset):
            self.update_metric(eval_metric, eval_batch.label)
            _call(batch_end_callback, model.BatchEndParam(epoch, nbatch, eval_metric, locals()))
        _call(score_end_callback, model.BatchEndParam(epoch, nbatch + 1, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self,
        eval_data: Any,
        num_batch: Any = None,
        reset: bool = True,
        sparse_row_id_fn: Any = None,
    ) -> Iterator[tuple[list[Any], int, Any]]:
        for number, batch in self._predicted(eval_data, num_batch, reset):
            yield [x[: len(x) - (batch.pad or 0)].copy() for x in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        if isinstance(eval_data, nd.NDArray | np.ndarray):
            self.forward(DataBatch([nd.array(eval_data)]))
            return self.get_outputs()[0]
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
        if not (batches and merge_batches):
            return batches
        joined = [np.concatenate([x.asnumpy() for x in parts]) for parts in zip(*batches)]
        merged = [nd.array(x, first.context, x.dtype) for x, first in zip(joined, batches[0])]
        return merged if always_output_list or merged[1:] else merged[0]

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = (("learning_rate", 0.01),),
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = DEFAULT_INITIALIZER,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        if num_epoch is None:
            raise AssertionError("fit needs num_epoch")
        missing.options("mxnet.module.Module.fit", monitor=(monitor, None))
        shapes = train_data.provide_data, train_data.provide_label
        self.bind(*shapes, for_training=True, force_rebind=force_rebind)
        self.init_params(initializer, arg_params, aux_params, allow_missing, force_init)
        self.init_optimizer(kvstore, optimizer, optimizer_params)
        eval_metric = metric.create(eval_metric)
        for epoch in range(begin_epoch, num_epoch):
            start = time.perf_counter()
            eval_metric.reset()
            batches, nbatch, scores = iter(train_data), 0, []
            following = next(batches, None)
            while (data_batch := following) is not None:
                self.forward_backward(data_batch)
                self.update()
                self.update_metric(eval_metric, data_batch.label)
                if (following := next(batches, None)) is None:  # before a callback resets them
                    scores = eval_metric.get_global_name_value()
                _call(batch_end_callback, model.BatchEndParam(epoch, nbatch, eval_metric, locals()))
                nbatch += 1
            self._log(epoch, "Train", scores)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.perf_counter() - start)
            self.set_params(*(params := self.get_params()))  # evens out the contexts' statistics
            _call(epoch_end_callback, epoch, self.symbol, *params)
            if eval_data is not None:
                hooks = eval_batch_end_callback, eval_end_callback
                judge = validation_metric or eval_metric
                scores = self.score(eval_data, judge, None, *hooks, epoch=epoch)
                self._log(epoch, "Validation", scores)
            train_data.reset()

    def _log(self, epoch: int, stage: str, scores: list[tuple[str, float]]) -> None:
        for name, value in scores:
            self.logger.info("Epoch[%d] %s-%s=%f", epoch, stage, name, value)
