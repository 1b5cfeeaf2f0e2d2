"""A symbol for each length of input, with shared parameters."""

import logging
from typing import Any

from fusile.compat.mxnet import model, name
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet.module.base_module import BaseModule
from fusile.compat.mxnet.module.module import Module


class BucketingModule(BaseModule):
    """`sym_gen(key)` gives a symbol, the names of its data and the names of its labels.

    The default bucket's symbol has all the parameters. Other arguments are those of `Module`.
    """

    def __init__(
        self,
        sym_gen: Any,
        default_bucket_key: Any = None,
        logger: Any = logging,
        *args: Any,
        **kw: Any,
    ) -> None:
        if default_bucket_key is None:
            raise AssertionError("a BucketingModule needs a default_bucket_key")
        self.logger, self._sym_gen, self._options = logger, sym_gen, (args, kw)
        self._default_bucket_key = self._curr_bucket_key = default_bucket_key
        self._main = self._curr_module = self._made(default_bucket_key)
        self._buckets = {default_bucket_key: self._main}

    def _made(self, key: Any) -> Any:
        with name.NameManager():  # so that unnamed layers get the same names in every bucket
            symbol, data, labels = self._sym_gen(key)
        return Module(symbol, data, labels, self.logger, *self._options[0], **self._options[1])

    def __getattr__(self, key: str) -> Any:
        """What concerns the parameters goes to the default bucket, and the rest to the latest."""
        is_shared = "params" in key or "optimizer" in key
        if "_main" not in vars(self):
            raise AttributeError(key)
        return getattr(self._main if is_shared else self._curr_module, key)

    def bind(self, *args: Any, **kwargs: Any) -> None:
        before = vars(self._main).get("_pool")
        self._main.bind(*args, **kwargs)
        if self._main._pool is not before:
            self._buckets, self._curr_module = {self._default_bucket_key: self._main}, self._main

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        self._require(params=False)
        if bucket_key not in self._buckets:
            main, module = self._main, self._made(bucket_key)
            modes = main.for_training, main.inputs_need_grad
            module.bind(data_shapes, label_shapes, *modes, False, main, main._requests)
            self._buckets[bucket_key] = module
        self._curr_bucket_key, self._curr_module = bucket_key, self._buckets[bucket_key]
        self._curr_module.params_initialized = self._main.params_initialized

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self.switch_bucket(data_batch.bucket_key, data_batch.provide_data, data_batch.provide_label)
        self._curr_module.forward(data_batch, is_train)

    def update(self) -> None:
        self._require(optimizer=True)
        self._curr_module.borrow_optimizer(self._main)
        self._curr_module.update()

    def save_checkpoint(self, prefix: str, epoch: int, remove_amp_cast: bool = False) -> None:
        model.save_checkpoint(prefix, epoch, None, *self.get_params())
        for key, module in self._buckets.items():
            module.symbol.save(f"{prefix}-{key}-symbol.json")
        nd.save(f"{prefix}.buckets", nd.array(list(self._buckets), dtype="int32"))

    @staticmethod
    def load(prefix: str, epoch: int, sym_gen: Any, default_bucket_key: Any, **kwargs: Any) -> Any:
        args, auxs = model.load_params(prefix, epoch)
        return BucketingModule.load_dict(None, sym_gen, default_bucket_key, args, auxs, **kwargs)

    @staticmethod
    def load_dict(
        sym_dict: Any,
        sym_gen: Any,
        default_bucket_key: Any,
        arg_params: Any,
        aux_params: Any,
        **kwargs: Any,
    ) -> Any:
        def generate(key: Any) -> Any:
            symbol, *names = sym_gen(key)
            return (sym_dict or {}).get(key, symbol), *names

        module = BucketingModule(generate, default_bucket_key, **kwargs)
        module._main._preload(arg_params, aux_params)
        return module
