"""Activations."""

from typing import Any

from fusile.compat.mxnet import initializer
from fusile.compat.mxnet.gluon.block import HybridBlock
from fusile.compat.mxnet.gluon.nn._layer import Layer

__all__ = ["ELU", "GELU", "SELU", "Activation", "LeakyReLU", "PReLU", "Swish"]


class Activation(Layer):
    _op_name = "Activation"

    def __init__(self, activation: str, **kwargs: Any) -> None:
        self._act_type, self._kwargs = activation, {"act_type": activation}
        super().__init__(**kwargs)

    def _alias(self) -> str:
        return self._act_type

    def _described(self) -> str:
        return self._act_type


class Activated(Layer):
    """A weight, and perhaps a bias and an activation."""

    def _build(self, shape: Any, outputs: int, inits: Any, activation: Any, **options: Any) -> None:
        has_bias = not self._kwargs["no_bias"]
        self.weight = self._weight("weight", shape, inits[0], **options)
        self.bias = self._weight("bias", (outputs,), inits[1], **options) if has_bias else None
        with self.name_scope():
            self.act = Activation(activation, prefix=f"{activation}_") if activation else None

    def hybrid_forward(self, F: Any, x: Any, weight: Any = None, bias: Any = None) -> Any:
        y = self._operate(F, x, weight, bias)
        return y if self.act is None else self.act(y)


class LeakyReLU(Layer):
    _op_name = "LeakyReLU"

    def __init__(self, alpha: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._alpha, self._kwargs = alpha, {"act_type": "leaky", "slope": alpha}

    def _described(self) -> str:
        return str(self._alpha)


class ELU(LeakyReLU):
    def __init__(self, alpha: float = 1.0, **kwargs: Any) -> None:
        super().__init__(alpha, **kwargs)
        self._kwargs["act_type"] = "elu"


class SELU(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="selu", name="fwd")


class GELU(HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.LeakyReLU(x, act_type="gelu", name="fwd")


class PReLU(HybridBlock):
    def __init__(self, alpha_initializer: Any = None, in_channels: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        init = alpha_initializer or initializer.Constant(0.25)
        self.alpha = self.params.get("alpha", shape=(in_channels,), init=init)

    def hybrid_forward(self, F: Any, x: Any, alpha: Any) -> Any:
        return F.LeakyReLU(x, alpha, act_type="prelu", name="fwd")


class Swish(HybridBlock):
    def __init__(self, beta: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._beta = beta

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return x * F.sigmoid(x * self._beta, name="fwd")
