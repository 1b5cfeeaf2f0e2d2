"""`chainer.links`.

_connections  linear maps, embeddings and convolutions
_layers       small links that scale, shift or gate
_normalising  batch, layer and group normalisation
_recurrent    recurrent cells and layers
_pretrained   VGG and ResNet
_losses       the classifier, and losses that have parameters
"""

# ruff: noqa: F401
from fusile.compat.chainer.links._connections import (
    Bilinear,
    Convolution1D,
    Convolution2D,
    Convolution3D,
    ConvolutionND,
    Deconvolution1D,
    Deconvolution2D,
    Deconvolution3D,
    DeconvolutionND,
    DepthwiseConvolution2D,
    DilatedConvolution2D,
    EmbedID,
    Linear,
)
from fusile.compat.chainer.links._layers import (
    Bias,
    Highway,
    Inception,
    InceptionBN,
    Maxout,
    MLPConvolution2D,
    Parameter,
    PReLU,
    Scale,
    Swish,
)
from fusile.compat.chainer.links._losses import (
    BinaryHierarchicalSoftmax,
    Classifier,
    CRF1d,
    NegativeSampling,
)
from fusile.compat.chainer.links._normalising import (
    BatchNormalization,
    GroupNormalization,
    LayerNormalization,
)
from fusile.compat.chainer.links._pretrained import (
    ResNet50Layers,
    ResNet101Layers,
    ResNet152Layers,
    VGG16Layers,
    VGG19Layers,
)
from fusile.compat.chainer.links._recurrent import (
    GRU,
    LSTM,
    N_STEP,
    GRUBase,
    LSTMBase,
    NStepLSTMBase,
    NStepRNNBase,
    StatefulGRU,
    StatelessGRU,
    StatelessLSTM,
)

globals().update(N_STEP)
__all__ = [name for name, value in globals().items() if isinstance(value, type)]
