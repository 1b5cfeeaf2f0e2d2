"""An updater does one iteration of training."""

import copy
from typing import Any

from fusile.compat.chainer import backend
from fusile.compat.chainer.dataset import convert


def by_name(things: Any) -> dict[str, Any]:
    """A single one is the main one."""
    return things if isinstance(things, dict) else {"main": things}


class Updater:
    def connect_trainer(self, trainer: Any) -> None:
        pass

    def finalize(self) -> None:
        pass

    def _lacking(self, *args: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} lacks a method that an updater needs")

    get_optimizer: Any = _lacking
    get_all_optimizers: Any = _lacking
    update: Any = _lacking
    serialize: Any = _lacking


def _of_main_iterator(name: str) -> Any:
    return property(lambda self: getattr(self._iterators["main"], name))


class StandardUpdater(Updater):
    def __init__(
        self,
        iterator: Any,
        optimizer: Any,
        converter: Any = convert.concat_examples,
        device: Any = None,
        loss_func: Any = None,
        loss_scale: float | None = None,
        auto_new_epoch: bool = True,
        *,
        input_device: Any = None,
    ) -> None:
        self._iterators, self._optimizers = by_name(iterator), by_name(optimizer)
        self.converter, self.loss_func, self.iteration = converter, loss_func, 0
        self.loss_scale, self.auto_new_epoch = loss_scale, auto_new_epoch
        self.device = self._device = convert.device_or_none(device)
        self.input_device = convert.device_or_none(input_device) or self.device
        for each in self._optimizers.values():
            if self.device is not None:
                each.target.to_device(self.device)
            if loss_scale is not None:
                each.set_loss_scale(loss_scale)
            if auto_new_epoch:
                each.use_auto_new_epoch = True

    epoch = _of_main_iterator("epoch")
    epoch_detail = _of_main_iterator("epoch_detail")
    previous_epoch_detail = _of_main_iterator("previous_epoch_detail")
    is_new_epoch = _of_main_iterator("is_new_epoch")

    def get_optimizer(self, name: str) -> Any:
        return self._optimizers[name]

    def get_all_optimizers(self) -> dict[str, Any]:
        return dict(self._optimizers)

    def get_iterator(self, name: str) -> Any:
        return self._iterators[name]

    def finalize(self) -> None:
        for iterator in self._iterators.values():
            iterator.finalize()

    def update(self) -> None:
        self.update_core()
        self.iteration += 1

    def update_core(self) -> None:
        iterator, optimizer = self._iterators["main"], self._optimizers["main"]
        self._learn(iterator.next(), optimizer)
        if self.auto_new_epoch and iterator.is_new_epoch:
            optimizer.new_epoch(auto=True)

    def _learn(self, batch: Any, optimizer: Any) -> None:
        arrays = convert._call_converter(self.converter, batch, self.input_device)
        loss_func = self.loss_func or optimizer.target
        convert.called_with(lambda *x, **named: optimizer.update(loss_func, *x, **named), arrays)

    def serialize(self, serializer: Any) -> None:
        for name, iterator in self._iterators.items():
            iterator.serialize(serializer[f"iterator:{name}"])
        for name, optimizer in self._optimizers.items():
            optimizer.serialize(serializer[f"optimizer:{name}"])
            optimizer.target.serialize(serializer[f"model:{name}"])
        self.iteration = serializer("iteration", self.iteration)


class ParallelUpdater(StandardUpdater):
    """Each copy of the model takes a share of the batch, and their gradients are added."""

    def __init__(
        self,
        iterator: Any,
        optimizer: Any,
        converter: Any = convert.concat_examples,
        models: dict[str, Any] | None = None,
        devices: dict[str, Any] | None = None,
        loss_func: Any = None,
        loss_scale: float | None = None,
        auto_new_epoch: bool = True,
    ) -> None:
        super().__init__(
            iterator, optimizer, converter, None, loss_func, loss_scale, auto_new_epoch
        )
        if models is None:
            if devices is None or "main" not in devices:
                raise ValueError("give either models, or devices of which one is named 'main'")
            models = {"main": optimizer.target}
            models |= {name: copy.deepcopy(optimizer.target) for name in devices if name != "main"}
            for name, model in models.items():
                model.to_device(devices[name])
        self._models = models
        self._devices = devices or {name: model.device for name, model in models.items()}

    def _copies(self) -> dict[str, Any]:
        main = self.get_optimizer("main").target
        return {name: model for name, model in self._models.items() if model is not main}

    def connect_trainer(self, trainer: Any) -> None:
        for name, model in self._copies().items():
            trainer.reporter.add_links(name, model)

    def _shares(self, batch: Any) -> list[Any]:
        return [batch[first :: len(self._models)] for first in range(len(self._models))]

    def _learn(self, batch: Any, optimizer: Any) -> None:
        for share, (name, model) in zip(self._shares(batch), self._models.items()):
            arrays = self.converter(share, self._devices[name])
            with backend.using_device(self._devices[name]):
                loss = convert.called_with(self.loss_func or model, arrays)
            model.cleargrads()
            loss.backward(loss_scale=self.loss_scale)
        for model in self._copies().values():
            optimizer.target.addgrads(model)
        optimizer.update()
        for model in self._copies().values():
            model.copyparams(optimizer.target)


class MultiprocessParallelUpdater(ParallelUpdater):
    """Each copy has an iterator of its own. Here they all run in one process."""

    def __init__(
        self,
        iterators: Any,
        optimizer: Any,
        converter: Any = convert.concat_examples,
        devices: Any = None,
        auto_new_epoch: bool = True,
    ) -> None:
        if isinstance(devices, dict):
            devices = [devices["main"], *[x for name, x in devices.items() if name != "main"]]
        if devices is None or len(devices) != len(iterators):
            raise ValueError(f"expected a device for each of {len(iterators)} iterators")
        names = ["main", *map(str, range(1, len(devices)))]
        named = dict(zip(names, devices))
        super().__init__(
            iterators[0], optimizer, converter, None, named, None, None, auto_new_epoch
        )
        self._iterators = dict(zip(names, iterators))
        # The gradients are added, and Chainer makes up for that in the hyperparameters.
        kind = type(optimizer).__name__
        if kind in ("Adam", "AdaGrad", "RMSprop"):
            optimizer.eps *= len(devices)
        elif kind in ("RMSpropGraves", "AdaDelta"):
            optimizer.eps *= len(devices) ** 2
        elif hasattr(optimizer, "lr"):
            optimizer.lr /= len(devices)

    @staticmethod
    def available() -> bool:
        return True

    def _shares(self, batch: Any) -> list[Any]:
        return [batch, *[each.next() for each in list(self._iterators.values())[1:]]]
