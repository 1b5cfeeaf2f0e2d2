"""Layers that call one function, whose further arguments are their attributes."""

import inspect
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any, ClassVar

import fusile as fs
from fusile.compat.torch import _creation
from fusile.compat.torch._calling import for_variables
from fusile.compat.torch._values import Parameter, Value
from fusile.compat.torch.nn import _losses
from fusile.compat.torch.nn import functional as F
from fusile.compat.torch.nn._module import Module


def _per_axis(count: int) -> Callable[[Any], Any]:
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * count


_single, _pair, _triple, _quadruple = map(_per_axis, (1, 2, 3, 4))


def blank(*sizes: int, wanted: Any = True) -> Parameter | None:
    return Parameter(_creation.zeros(*sizes)) if wanted else None


def draw_uniformly(fan_in: int, parameters: Iterable[Any]) -> None:
    for parameter in parameters:
        if parameter is not None:
            parameter.data.uniform_(-(fan_in**-0.5), fan_in**-0.5)


class Layer(Module):
    """`class A(Layer, function=f)` calls `f` on its inputs, and on its attributes by name."""

    _function: ClassVar[Callable[..., Any]]
    _arguments: ClassVar[tuple[str, ...]]
    _shown: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        if function is not None:
            cls._function = staticmethod(function)
            cls._arguments = tuple(inspect.signature(function).parameters)

    def forward(self, *inputs: Any, **given: Any) -> Any:
        for name in self._arguments[len(inputs) :]:
            if name not in given and (value := getattr(self, name, self)) is not self:
                given[name] = value  # one from an old file may lack a newer setting
        return self._function(*inputs, **given)

    def _describe(self) -> str:
        return ", ".join(f"{name}={getattr(self, name, None)!r}" for name in self._shown)


class Settings(Layer):
    """A layer with no parameters, whose constructor has this signature."""

    _signature: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.arguments.get("stride", 1) is None:
            bound.arguments["stride"] = bound.arguments["kernel_size"]
        for name, value in bound.arguments.items():
            if name == "weight":
                self.register_buffer(name, value)
            else:
                setattr(self, name, value)


def _settings(name: str, function: Callable[..., Any], signature: inspect.Signature) -> type:
    shown = tuple(x for x in signature.parameters if x != "weight")
    members = {"_signature": signature, "_shown": shown, "__module__": __name__}
    return type(name, (Settings,), members, function=function)


def _after(inputs: int, function: Callable[..., Any]) -> inspect.Signature:
    return inspect.Signature(list(inspect.signature(function).parameters.values())[inputs:])


def _padding(mode: str) -> Callable[..., Any]:
    def pad(input: fs.Tensor, padding: Any, value: float | None = None) -> fs.Tensor:
        widths = _per_axis(2 * (input.ndim - 2))(padding)
        return fs.nn.functional.pad(input, widths, mode, value)

    return for_variables(pad)


_RANKED = {
    "AvgPool": "avg_pool",
    "MaxPool": "max_pool",
    "MaxUnpool": "max_unpool",
    "AdaptiveAvgPool": "adaptive_avg_pool",
    "AdaptiveMaxPool": "adaptive_max_pool",
}
_PADDINGS = {
    "Constant": "constant",
    "Zero": "constant",
    "Reflection": "reflect",
    "Replication": "replicate",
}
_LOWER_CASE = (
    "ReLU ReLU6 ELU SELU RReLU GLU Threshold Hardtanh Hardshrink Softshrink Tanhshrink Softplus "
    "Softsign Sigmoid LogSigmoid Tanh Softmax Softmin Dropout Dropout2d Dropout3d"
)
# These take the arguments of the engine's layer of the same name.
_AS_IN_THE_ENGINE = {
    **{name: getattr(F, name.lower()) for name in _LOWER_CASE.split()},
    **{f"{k}{n}d": getattr(F, f"{x}{n}d") for k, x in _RANKED.items() for n in (1, 2, 3)},
    **{f"{k}Pad{n}d": _padding(x) for k, x in _PADDINGS.items() for n in (1, 2, 3)},
    "LPPool1d": F.lp_pool1d,
    "LPPool2d": F.lp_pool2d,
    "LeakyReLU": F.leaky_relu,
    "LogSoftmax": F.log_softmax,
    "Softmax2d": lambda input: F.softmax(input, 1),
    "AlphaDropout": F.alpha_dropout,
    "PixelShuffle": F.pixel_shuffle,
    "CosineSimilarity": F.cosine_similarity,
    "TripletMarginLoss": F.triplet_margin_loss,
    "UpsamplingNearest2d": F.upsample_nearest,
    "UpsamplingBilinear2d": F.upsample_bilinear,
}
# These take the arguments of a function, after so many inputs.
_AS_A_FUNCTION = {
    **{x: (len(inputs), getattr(F, name)) for name, (x, inputs, _) in _losses.TABLE.items()},
    "NLLLoss2d": (2, F.nll_loss),
    "PairwiseDistance": (2, F.pairwise_distance),
    "Upsample": (1, F.upsample),
}
SIMPLE = {
    **{
        k: _settings(k, x, inspect.signature(getattr(fs.nn, k)))
        for k, x in _AS_IN_THE_ENGINE.items()
    },
    **{k: _settings(k, x, _after(count, x)) for k, (count, x) in _AS_A_FUNCTION.items()},
}


class _Loss(Module):
    def __init__(self, size_average: bool = True) -> None:
        super().__init__()
        self.size_average = size_average


class _WeightedLoss(_Loss):
    def __init__(self, weight: Value | None = None, size_average: bool = True) -> None:
        super().__init__(size_average)
        self.register_buffer("weight", weight)


class Linear(Layer, function=F.linear):
    _shown = ("in_features", "out_features")

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.register_parameter("weight", blank(out_features, in_features))
        self.register_parameter("bias", blank(out_features, wanted=bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_uniformly(self.weight.size(1), [self.weight, self.bias])


class Bilinear(Layer, function=F.bilinear):
    _shown = ("in1_features", "in2_features", "out_features")

    def __init__(
        self, in1_features: int, in2_features: int, out_features: int, bias: bool = True
    ) -> None:
        super().__init__()
        self.in1_features, self.in2_features = in1_features, in2_features
        self.out_features = out_features
        self.register_parameter("weight", blank(out_features, in1_features, in2_features))
        self.register_parameter("bias", blank(out_features, wanted=bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        draw_uniformly(self.weight.size(1), [self.weight, self.bias])


class PReLU(Layer, function=F.prelu):
    _shown = ("num_parameters",)

    def __init__(self, num_parameters: int = 1, init: float = 0.25) -> None:
        super().__init__()
        self.num_parameters = num_parameters
        self.weight = Parameter(_creation.zeros(num_parameters).fill_(init))


class _Lookup:
    """What programs call, through a layer's `_backend`, to embed with a changed weight."""

    @staticmethod
    def apply(input: Any, weight: Any, padding_idx: Any, *options: Any) -> Any:
        return Embedding._function(
            input, weight, None if padding_idx == -1 else padding_idx, *options
        )

    def __init__(self, *options: Any) -> None:
        self._options = options

    def __call__(self, input: Any, weight: Any) -> Any:
        return self.apply(input, weight, *self._options)


class Embedding(Layer, function=for_variables(fs.nn.functional.embedding)):
    _backend = SimpleNamespace(Embedding=_Lookup)
    _shown = ("num_embeddings", "embedding_dim")

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> None:
        super().__init__()
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx, self.max_norm, self.norm_type = padding_idx, max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        self.register_parameter("weight", blank(num_embeddings, embedding_dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self.weight.data.normal_()
        if self.padding_idx is not None:
            self.weight.data[self.padding_idx].zero_()


class EmbeddingBag(Embedding, function=for_variables(fs.nn.functional.embedding_bag)):
    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
    ) -> None:
        super().__init__(
            num_embeddings, embedding_dim, None, max_norm, norm_type, scale_grad_by_freq
        )
        self.mode = mode

    def forward(self, input: Any, offsets: Any = None) -> Any:
        return super().forward(input, offsets=offsets)
