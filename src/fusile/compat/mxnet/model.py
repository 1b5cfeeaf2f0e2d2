"""Checkpoints, and the interface that came before Module."""

import logging
from typing import Any, NamedTuple

import numpy as np

from fusile.compat.mxnet import io
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet import symbol as sym
from fusile.compat.mxnet.base import MXNetError
from fusile.compat.mxnet.initializer import Uniform


class BatchEndParam(NamedTuple):
    epoch: int
    nbatch: int
    eval_metric: Any
    locals: Any


def write_params(path: Any, args: dict[str, Any], auxs: dict[str, Any]) -> None:
    tables = {"arg": args, "aux": auxs}
    nd.save(path, {f"{kind}:{k}": x for kind, table in tables.items() for k, x in table.items()})


def read_params(path: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    stored = nd.load(path) or {}
    if not isinstance(stored, dict) or not all(":" in key for key in stored):
        raise MXNetError(f"{path} is no checkpoint, as its names do not start with arg: or aux:")
    args = {name[4:]: x for name, x in stored.items() if name.startswith("arg:")}
    auxs = {name[4:]: x for name, x in stored.items() if name.startswith("aux:")}
    return args, auxs


def save_checkpoint(
    prefix: str,
    epoch: int,
    symbol: Any,
    arg_params: Any,
    aux_params: Any,
    remove_amp_cast: bool = True,
) -> None:
    if symbol is not None:
        symbol.save(f"{prefix}-symbol.json")
    write_params(path := f"{prefix}-{epoch:04d}.params", arg_params, aux_params)
    logging.getLogger().info('Saved checkpoint to "%s"', path)


def load_params(prefix: str, epoch: int) -> tuple[dict[str, Any], dict[str, Any]]:
    return read_params(f"{prefix}-{epoch:04d}.params")


def load_checkpoint(prefix: str, epoch: int) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    return sym.load(f"{prefix}-symbol.json"), *load_params(prefix, epoch)


class FeedForward:
    """A Module that is made anew for each use. Further keywords are the optimizer's."""

    def __init__(
        self,
        symbol: Any,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = None,
        numpy_batch_size: int = 128,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        self.symbol, self.ctx, self.numpy_batch_size = symbol, ctx, numpy_batch_size
        self.arg_params, self.aux_params = arg_params, aux_params
        self.begin_epoch, self.num_epoch, self.epoch_size = begin_epoch, num_epoch, epoch_size
        self.optimizer, self.kwargs = optimizer, kwargs
        self.initializer = initializer or Uniform(0.01)

    def _batches(self, X: Any, y: Any = None, for_training: bool = False) -> Any:
        if not isinstance(X, np.ndarray | nd.NDArray):
            return X
        labels = np.zeros(len(X)) if y is None else y.reshape(-1) if y.shape[1:] == (1,) else y
        size, ending = min(len(X), self.numpy_batch_size), "roll_over" if for_training else "pad"
        return io.NDArrayIter(X, labels, size, for_training, ending)

    def _module(self, data: Any, **options: Any) -> Any:
        from fusile.compat.mxnet.module import Module  # which saves through this file

        labels = [x[0] for x in data.provide_label or ()]
        labels += [
            x for x in self.symbol.list_arguments() if x.endswith("label") and x not in labels
        ]
        inputs = [x[0] for x in data.provide_data]
        return Module(self.symbol, inputs, labels, context=self.ctx, **options)

    def _predictor(self, data: Any) -> Any:
        module = self._module(data)
        module.bind(data.provide_data, for_training=False)
        module.set_params(self.arg_params or {}, self.aux_params or {})
        return module

    def predict(
        self, X: Any, num_batch: int | None = None, return_data: bool = False, reset: bool = True
    ) -> Any:
        data, rows = self._batches(X), []
        for outputs, _, batch in self._predictor(data).iter_predict(data, num_batch, reset):
            given = [batch.data, batch.label] if return_data else []
            groups = [outputs, *([x[: len(x) - (batch.pad or 0)] for x in xs] for xs in given)]
            rows.append([[x.asnumpy() for x in group] for group in groups])
        joined = [[np.concatenate(parts) for parts in zip(*group)] for group in zip(*rows)]
        results = tuple(arrays if arrays[1:] else arrays[0] for arrays in joined)
        return results if return_data else results[0]

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        scores = self._predictor(X).score(
            X, eval_metric, num_batch, batch_end_callback, reset=reset
        )
        return [value for _, value in scores] if scores[1:] else scores[0][1]

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        *args: Any,
        logger: Any = None,
        work_load_list: Any = None,
        **options: Any,
    ) -> None:
        data = self._batches(X, y, for_training=True)
        data = io.ResizeIter(data, self.epoch_size, False) if self.epoch_size else data
        module = self._module(data, logger=logger or logging, work_load_list=work_load_list)
        own = "optimizer", "initializer", "arg_params", "aux_params", "begin_epoch", "num_epoch"
        options |= {name: getattr(self, name) for name in own}
        checks = self._batches(*eval_data) if isinstance(eval_data, tuple | list) else eval_data
        module.fit(data, checks, *args, optimizer_params=self.kwargs, allow_missing=True, **options)
        self.arg_params, self.aux_params = module.get_params()

    def save(self, prefix: str, epoch: Any = None, remove_amp_cast: bool = True) -> None:
        epoch = self.num_epoch if epoch is None else epoch
        save_checkpoint(prefix, epoch, self.symbol, self.arg_params, self.aux_params)

    @staticmethod
    def load(prefix: str, epoch: int, ctx: Any = None, **kwargs: Any) -> "FeedForward":
        symbol, args, auxs = load_checkpoint(prefix, epoch)
        return FeedForward(
            symbol, ctx, arg_params=args, aux_params=auxs, begin_epoch=epoch, **kwargs
        )

    @staticmethod
    def create(symbol: Any, X: Any, y: Any = None, *args: Any, **kwargs: Any) -> "FeedForward":
        names = [x for x in kwargs if x.endswith("_callback") or x.startswith("eval_")]
        names += kwargs.keys() & {"kvstore", "logger", "work_load_list"}
        for_fit = {name: kwargs.pop(name) for name in names}
        model = FeedForward(symbol, *args, **kwargs)
        model.fit(X, y, **for_fit)
        return model
