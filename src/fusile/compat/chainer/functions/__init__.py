"""`chainer.functions`. Each file has a `TABLE` of its short formulas, beside its longer ones.

_activations  activations and noise
_maths        elementwise maths, reductions and products
_shapes       reshaping, joining, splitting and indexing
_connections  linear maps, embeddings and convolutions
_pooling      pooling, unpooling and resampling
_normalising  batch, layer, group and local response normalisation
_losses       losses and measures
_sequences    recurrent cells and layers, and conditional random fields
_internals    names from inside the original that pasted code calls
"""

from typing import TYPE_CHECKING, Any

from fusile.compat.chainer.functions import (
    _activations,
    _connections,
    _internals,
    _losses,
    _maths,
    _normalising,
    _pooling,
    _sequences,
    _shapes,
)

_LONGER = {
    _activations: "dropout gaussian rrelu simplified_dropconnect zoneout",
    _connections: """bilinear depthwise_convolution_2d dilated_convolution_2d embed_id im2col linear
        local_convolution_2d shift""",
    _internals: "",
    _losses: """bernoulli_nll classification_summary connectionist_temporal_classification
        contrastive gaussian_kl_divergence gaussian_nll hinge huber_loss negative_sampling r2_score
        sigmoid_cross_entropy softmax_cross_entropy triplet black_out cross_covariance decov
        discriminative_margin_based_clustering_loss""",
    _maths: "add average einsum mean sparse_matmul",
    _normalising: """batch_normalization fixed_batch_normalization group_normalization
        layer_normalization local_response_normalization decorrelated_batch_normalization
        fixed_decorrelated_batch_normalization""",
    _pooling: """resize_images roi_average_pooling_2d roi_max_pooling_2d roi_pooling_2d
        spatial_pyramid_pooling_2d spatial_transformer_grid spatial_transformer_sampler
        upsampling_2d""",
    _sequences: "argmax_crf1d crf1d lstm slstm tree_lstm",
    _shapes: "as_strided broadcast copy forget identity scatter_add",
}
_ALL = {
    name: function
    for module, names in _LONGER.items()
    for name, function in [
        *getattr(module, "TABLE", {}).items(),
        *[(name, getattr(module, name)) for name in names.split()],
    ]
}
for _name, _function in _ALL.items():  # so that a model that holds one can be pickled
    if not isinstance(_function, type):
        _function.__name__ = _function.__qualname__ = _name
        _function.__module__ = __name__

globals().update(_ALL)
__all__ = sorted(name for name in _ALL if name[0] != "_")

if TYPE_CHECKING:

    def __getattr__(name: str) -> Any: ...
