"""Image classifiers. Their parameters have the original's names, so its weights load.

_parts     what they share
_chains    AlexNet, VGG and the MobileNets
_residual  the ResNets
_branches  SqueezeNet, DenseNet and Inception
"""

import functools
import sys
from typing import Any

from fusile.compat._common import paths
from fusile.compat.mxnet.gluon.model_zoo.model_store import get_model_file
from fusile.compat.mxnet.gluon.model_zoo.vision import _branches, _chains, _residual
from fusile.compat.mxnet.gluon.model_zoo.vision._branches import *  # noqa: F403
from fusile.compat.mxnet.gluon.model_zoo.vision._chains import *  # noqa: F403
from fusile.compat.mxnet.gluon.model_zoo.vision._residual import *  # noqa: F403

_MODELS = _chains.MODELS | _residual.MODELS | _branches.MODELS


def get_model(
    name: str, pretrained: bool = False, ctx: Any = None, root: Any = None, **kwargs: Any
) -> Any:
    if (name := name.lower()) not in _MODELS:
        raise ValueError(f"there is no model {name!r}; there are {', '.join(_MODELS)}")
    net = _MODELS[name](**kwargs)
    if pretrained:
        net.load_parameters(get_model_file(name, root), ctx)
    return net


def get_resnet(version: int, num_layers: int, *args: Any, **kwargs: Any) -> Any:
    return get_model(f"resnet{num_layers}_v{version}", *args, **kwargs)


def get_vgg(num_layers: int, *args: Any, batch_norm: bool = False, **kwargs: Any) -> Any:
    return get_model(f"vgg{num_layers}" + "_bn" * batch_norm, *args, **kwargs)


def get_mobilenet(multiplier: float, *args: Any, **kwargs: Any) -> Any:
    return get_model(f"mobilenet{float(multiplier)}", *args, **kwargs)


def get_mobilenet_v2(multiplier: float, *args: Any, **kwargs: Any) -> Any:
    return get_model(f"mobilenetv2_{float(multiplier)}", *args, **kwargs)


for _name in _MODELS:
    _function = _name.replace(".", "_").replace("netv2", "net_v2").replace("onv3", "on_v3")
    globals()[_function] = functools.partial(get_model, _name)

_self = sys.modules[__name__]
paths.provide(_self, _self, "resnet", "vgg", "mobilenet", "squeezenet", "densenet", "inception")
