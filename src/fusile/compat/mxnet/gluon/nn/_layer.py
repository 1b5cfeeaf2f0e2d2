"""A layer that is one operator."""

from typing import Any

from fusile.compat.mxnet.gluon.block import HybridBlock


class Layer(HybridBlock):
    """`_kwargs` are the operator's options, to which programs' subclasses add their own."""

    _op_name: str
    _kwargs: dict[str, Any]

    def _weight(self, name: str, shape: Any, init: Any, **options: Any) -> Any:
        return self.params.get(name, shape=shape, init=init, allow_deferred_init=True, **options)

    def _operate(self, F: Any, *inputs: Any) -> Any:
        given = [x for x in inputs if x is not None]
        return getattr(F, self._op_name)(*given, name="fwd", **self._kwargs)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self._operate(F, x)

    def _described(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self._kwargs.items())
