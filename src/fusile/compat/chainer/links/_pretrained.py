"""VGG and ResNet, with the names that their published weights have."""

import functools
import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from fusile.compat._common import pictures
from fusile.compat.chainer import functions as F
from fusile.compat.chainer import initializers
from fusile.compat.chainer.configuration import get_dtype, no_backprop_mode, using_config
from fusile.compat.chainer.dataset import download
from fusile.compat.chainer.link import Chain
from fusile.compat.chainer.links._connections import Convolution2D, Linear
from fusile.compat.chainer.links._normalising import BatchNormalization
from fusile.compat.chainer.serializers import load_npz


def _prepare(means: list[float], image: Any, size: Any = (224, 224)) -> Any:
    """A picture or an RGB array, as BGR channels that are centred on `means`."""
    if isinstance(image, np.ndarray):
        if image.ndim == 3 and len(image) in (1, 3):
            image = image[0] if len(image) == 1 else np.moveaxis(image, 0, 2)
        image = pictures.pillow().fromarray(image.astype(np.uint8))
    image = image.convert("RGB")
    pixels = np.asarray(image.resize(size) if size else image, get_dtype())
    return np.moveaxis(pixels[..., ::-1] - np.array(means, pixels.dtype), 2, 0)


prepare_for_vgg = functools.partial(_prepare, [103.939, 116.779, 123.68])
prepare_for_resnet = functools.partial(_prepare, [103.063, 115.903, 123.152])


def _weights_file(given: Any, usual: str) -> Any:
    """Chainer made the usual file from Caffe's, which is not read here."""
    if given != "auto" and not str(given).endswith(".caffemodel"):
        return given
    path = os.path.join(download.get_dataset_root(), "pfnet", "chainer", "models", usual)
    if not os.path.exists(path):
        raise FileNotFoundError(f"put Chainer's {usual} at {path}, or pass its path")
    return path


class _Published(Chain):
    """`functions` has the steps of each named layer, in order."""

    functions: Any
    _prepare: Any
    _features: str

    available_layers = property(lambda self: list(self.functions))

    def forward(self, x: Any, layers: Iterable[str] | None = None) -> dict[str, Any]:
        wanted, found = set(["prob"] if layers is None else layers), dict[str, Any]()
        for name, steps in self.functions.items():
            if len(found) < len(wanted):
                x = functools.reduce(lambda x, step: step(x), steps, x)
                found |= {name: x} if name in wanted else {}
        return found

    def extract(self, images: Any, layers: Any = None, size: Any = (224, 224)) -> dict[str, Any]:
        batch = np.stack([self._prepare(image, size) for image in images])
        return self(self.xp.asarray(batch), layers=layers or [self._features])

    def predict(self, images: Any, oversample: bool = True) -> Any:
        """The centre's probabilities, or their mean with the corners' and the mirror images'."""
        batch = np.stack([self._prepare(image, (256, 256)) for image in images])
        starts = [(16, 16), *([(0, 0), (0, 32), (32, 0), (32, 32)] if oversample else [])]
        crops = [batch[..., top : top + 224, left : left + 224] for top, left in starts]
        crops += [crop[..., ::-1] for crop in crops if oversample]
        with no_backprop_mode(), using_config("train", False):
            found = self(self.xp.asarray(np.concatenate(crops)), layers=["prob"])["prob"]
            return F.mean(found.reshape(len(crops), len(batch), -1), 0)


class VGGLayers(_Published):
    _prepare, _features = staticmethod(prepare_for_vgg), "fc7"

    def __init__(self, pretrained_model: Any = "auto", n_layers: int = 16) -> None:
        super().__init__()
        if n_layers not in (16, 19):
            raise ValueError(f"VGG has 16 or 19 layers, got {n_layers}")
        file = _weights_file(pretrained_model, f"VGG_ILSVRC_{n_layers}_layers.npz")
        self._depths = [2, 2] + [(n_layers - 7) // 3] * 3
        start, inputs = 0 if file else initializers.Normal(0.01), 3
        for stage, (depth, width) in enumerate(zip(self._depths, (64, 128, 256, 512, 512)), 1):
            for k in range(1, depth + 1):
                layer = Convolution2D(inputs, width, 3, pad=1, initialW=start)
                self.add_link(f"conv{stage}_{k}", layer)
                inputs = width
        for k, sizes in enumerate([(512 * 7 * 7, 4096), (4096, 4096), (4096, 1000)], 6):
            self.add_link(f"fc{k}", Linear(*sizes, initialW=start))
        if file:
            load_npz(file, self)

    @property
    def functions(self) -> dict[str, list[Any]]:
        steps: dict[str, list[Any]] = {}
        for stage, depth in enumerate(self._depths, 1):
            names = [f"conv{stage}_{k + 1}" for k in range(depth)]
            steps |= {name: [self[name], F.relu] for name in names}
            steps[f"pool{stage}"] = [functools.partial(F.max_pooling_2d, ksize=2)]
        steps |= {name: [self[name], F.relu, F.dropout] for name in ("fc6", "fc7")}
        return steps | {"fc8": [self["fc8"]], "prob": [F.softmax]}


class VGG16Layers(VGGLayers):
    def __init__(self, pretrained_model: Any = "auto") -> None:
        super().__init__(pretrained_model, 16)


class VGG19Layers(VGGLayers):
    def __init__(self, pretrained_model: Any = "auto") -> None:
        super().__init__(pretrained_model, 19)


class _Bottleneck(Chain):
    """Each row is a convolution's inputs, outputs, size and stride. A fourth is the shortcut's."""

    def __init__(self, rows: list[tuple[int, int, int, int]], start: Any) -> None:
        super().__init__()
        for k, row in enumerate(rows, 1):
            self.add_link(f"conv{k}", Convolution2D(*row, row[2] // 2, True, start))
            self.add_link(f"bn{k}", BatchNormalization(row[1]))

    def forward(self, x: Any) -> Any:
        def unit(k: int, x: Any) -> Any:
            return self[f"bn{k}"](self[f"conv{k}"](x))

        y = unit(3, F.relu(unit(2, F.relu(unit(1, x)))))
        return F.relu(y + (unit(4, x) if "conv4" in self._children else x))


class BuildingBlock(Chain):
    def __init__(
        self,
        n_layers: int,
        in_channels: int,
        mid_channels: int,
        out_channels: int,
        stride: int,
        initialW: Any = None,
        downsample_fb: Any = False,
    ) -> None:
        super().__init__()
        inputs, inner, outputs = in_channels, mid_channels, out_channels
        self._forward = ["a", *[f"b{k}" for k in range(1, n_layers)]]
        for name in self._forward:
            first, second = (1, stride) if downsample_fb else (stride, 1)
            rows = [(inputs, inner, 1, first), (inner, inner, 3, second), (inner, outputs, 1, 1)]
            shortcut = [(inputs, outputs, 1, stride)] if name == "a" else []
            self.add_link(name, _Bottleneck(rows + shortcut, initialW))
            inputs, stride = outputs, 1

    def forward(self, x: Any) -> Any:
        return functools.reduce(lambda x, name: self[name](x), self._forward, x)


_BLOCKS = {50: (3, 4, 6, 3), 101: (3, 4, 23, 3), 152: (3, 8, 36, 3)}


class ResNetLayers(_Published):
    _prepare, _features = staticmethod(prepare_for_resnet), "pool5"

    def __init__(self, pretrained_model: Any, n_layers: int, downsample_fb: bool = False) -> None:
        super().__init__()
        if n_layers not in _BLOCKS:
            raise ValueError(f"ResNet has 50, 101 or 152 layers, got {n_layers}")
        file = _weights_file(pretrained_model, f"ResNet-{n_layers}-model.npz")
        start, inputs = 0 if file else initializers.HeNormal(), 64
        self.add_link("conv1", Convolution2D(3, inputs, 7, 2, 3, initialW=start))
        self.add_link("bn1", BatchNormalization(inputs))
        for k, depth in enumerate(_BLOCKS[n_layers]):
            sizes = depth, inputs, 64 << k, 256 << k, 2 if k else 1
            self.add_link(f"res{k + 2}", BuildingBlock(*sizes, start, downsample_fb))
            inputs = 256 << k
        self.add_link("fc6", Linear(inputs, 1000))
        if file:
            load_npz(file, self)

    @property
    def functions(self) -> dict[str, list[Any]]:
        return {
            "conv1": [self["conv1"], self["bn1"], F.relu],
            "pool1": [functools.partial(F.max_pooling_2d, ksize=3, stride=2)],
            **{f"res{k}": [self[f"res{k}"]] for k in range(2, 6)},
            "pool5": [functools.partial(F.mean, axis=(2, 3))],
            "fc6": [self["fc6"]],
            "prob": [F.softmax],
        }


class _ResNet(ResNetLayers):
    _depth: int

    def __init__(self, pretrained_model: Any = "auto", downsample_fb: bool = False) -> None:
        super().__init__(pretrained_model, self._depth, downsample_fb)


class ResNet50Layers(_ResNet):
    _depth = 50


class ResNet101Layers(_ResNet):
    _depth = 101


class ResNet152Layers(_ResNet):
    _depth = 152
