"""`UpdateRule`, which updates one parameter, and its hyperparameters."""

import copy
import functools
from collections import UserDict
from collections.abc import Mapping
from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat import cupy
from fusile.compat.chainer._arrays import to_array, to_tensor
from fusile.compat.chainer.optimizer._hooks import Hooks
from fusile.compat.chainer.serializer import Deserializer
from fusile.compat.chainer.variable import Parameter, Variable


class Stepping:
    """`t` counts updates. Pickles have it in a module."""

    @functools.cached_property
    def _count(self) -> Any:
        count = fs.nn.Module()
        vars(count)["t"] = 0
        return count

    t: Any = property(lambda self: self._count.t, lambda self, t: setattr(self._count, "t", t))


class Hyperparameter:
    """An attribute that it lacks is its parent's. Its own are in a module too."""

    def __init__(self, parent: "Hyperparameter | None" = None) -> None:
        vars(self).update(_parent=parent, _own=fs.nn.Module(), _names=set())

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("_names", ()):
            return getattr(self._own, name)
        if (parent := vars(self).get("_parent")) is None or name.startswith("__"):
            raise AttributeError(f"there is no hyperparameter {name!r}")
        return getattr(parent, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._own, name, value)
        self._names.add(name)

    def __delattr__(self, name: str) -> None:
        delattr(self._own, name)
        self._names.remove(name)

    def _assign(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            setattr(self, name, value)

    def __repr__(self) -> str:
        return (
            f"Hyperparameter({', '.join(f'{k}={x}' for k, x in sorted(self.get_dict().items()))})"
        )

    @property
    def parent(self) -> "Hyperparameter | None":
        return self._parent

    def get_dict(self) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in sorted(self._names)}
        return own if self._parent is None else self._parent.get_dict() | own


class HyperparameterProxy:
    """Makes `optimizer.name` stand for `optimizer.hyperparam.name`."""

    def __init__(self, attr_name: str) -> None:
        self._name = attr_name

    def __get__(self, owner: Any, kind: Any = None) -> Any:
        return self if owner is None else getattr(owner.hyperparam, self._name)

    def __set__(self, owner: Any, value: Any) -> None:
        setattr(owner.hyperparam, self._name, value)


class State(UserDict):
    """It may hold plain tensors, which a program sees as arrays of the parameter's kind."""

    on_gpu = False

    def __getitem__(self, name: str) -> Any:
        value = self.data[name]
        return to_array(value, self.on_gpu) if type(value) is Tensor else value

    def tensor(self, name: str) -> Tensor:
        value = self.data[name]
        if type(value) is not Tensor:
            is_shared = isinstance(value, np.ndarray) and value.flags.writeable
            value = fs.asarray(value, copy=False) if is_shared else to_tensor(value)
            self.data[name] = value
        return value

    def follow(self, param: Variable) -> None:
        """Move to the parameter's device."""
        self.on_gpu = param._on_gpu
        for name, value in self.data.items():
            if isinstance(value, np.ndarray if self.on_gpu else cupy.ndarray):
                self.data[name] = param.device.send(value)


class UpdateRule(Stepping):
    is_elementwise = False

    def __init__(self, parent_hyperparam: Hyperparameter | None = None) -> None:
        self.enabled, self.t = True, 0
        self.hyperparam = Hyperparameter(parent_hyperparam)
        self._state: Any = None
        self._hooks = Hooks()
        self._use_fp32_update = False
        self._fp32_param: Any = None

    @property
    def state(self) -> Any:
        return self._state

    def add_hook(self, hook: Any, name: str | None = None, timing: str = "auto") -> None:
        self._hooks.add(hook, name, timing)

    def remove_hook(self, name: str) -> None:
        self._hooks.remove(name)

    def use_fp32_update(self, flag: bool = True) -> None:
        self._use_fp32_update = flag

    def update(self, param: Any) -> None:
        if not self.enabled:
            return
        self.t += 1
        if self._use_fp32_update and param._data is not None and param.dtype == np.float16:
            if self._fp32_param is None:
                self._fp32_param = Parameter(param.array.astype(np.float32), name=param.name)
            self._fp32_param._grad = fs.astype(param._grad, fs.float32)
            self._update(self._fp32_param, param._loss_scale)
            param._values().copy_(self._fp32_param._values())
        else:
            self._update(param, param._loss_scale)

    def _update(self, param: Any, loss_scale: float | None) -> None:
        if param._data is not None:
            if self._state is None:
                self._state = State()
                self._state.on_gpu = param._on_gpu
                self.init_state(param)
            self._state.follow(param)
            if loss_scale is not None:
                param._grad = param._grad / loss_scale
        for hook in self._hooks.at("pre"):
            hook(self, param)
        self.update_core(param)
        for hook in self._hooks.at("post"):
            hook(self, param)

    def update_core(self, param: Any) -> None:
        (self.update_core_gpu if param._on_gpu else self.update_core_cpu)(param)

    def update_core_cpu(self, param: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no update_core_cpu")

    def update_core_gpu(self, param: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} has no update_core_gpu")

    def init_state(self, param: Any) -> None:
        pass

    def serialize(self, serializer: Any) -> None:
        self.t = serializer("t", self.t)
        if self._state is not None:
            for name in self._state:
                self._state[name] = serializer(name, self._state[name])
        elif isinstance(serializer, Deserializer):
            try:
                loaded = {name: serializer(name, None) for name in self._state_names()}
            except KeyError:
                if self.enabled and self.t:
                    raise
                return
            if loaded and all(value is not None for value in loaded.values()):
                self._state = State(loaded)

    def _state_names(self) -> list[str]:
        """Only `init_state` knows them, so a twin tries it."""
        twin, array = copy.copy(self), np.zeros(1, np.float32)
        twin._state = State()
        twin.init_state(Variable(array, grad=array.copy()))
        return list(twin._state)
