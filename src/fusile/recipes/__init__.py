"""Layers and losses from the literature, each written as its textbook formula.

Each file has one topic. `_shared` has the checks of their arguments.
"""

from fusile._base.pickling import publish as _publish
from fusile.recipes._agents import CategoricalValueHead, GaussianPolicy
from fusile.recipes._gaussians import (
    GaussianMixture,
    MixtureDensity,
    discretised_gaussian_log_prob,
    gaussian_distillation_loss,
    gaussian_embedding_loss,
    gaussian_kl,
    gaussian_log_prob,
    reparameterise,
)
from fusile.recipes._kernels import GaussianProcess, kernel_matching_loss, rbf_kernel
from fusile.recipes._representations import (
    RBM,
    VectorQuantiser,
    contrastive_loss,
    info_nce_loss,
    nt_xent_loss,
    prototypical_log_prob,
    prototypical_loss,
)
from fusile.recipes._sequences import CRF, PointerAttention, sinusoidal_embedding, soft_window
from fusile.recipes._softmaxes import AdaptiveSoftmax, AngularMarginSoftmax, HierarchicalSoftmax
from fusile.recipes._vision import (
    box_iou,
    decode_anchor_boxes,
    decode_grid_boxes,
    keypoint_heatmaps,
    non_max_suppression,
    soft_argmax,
)

__all__ = [
    "CRF",
    "RBM",
    "AdaptiveSoftmax",
    "AngularMarginSoftmax",
    "CategoricalValueHead",
    "GaussianMixture",
    "GaussianPolicy",
    "GaussianProcess",
    "HierarchicalSoftmax",
    "MixtureDensity",
    "PointerAttention",
    "VectorQuantiser",
    "box_iou",
    "contrastive_loss",
    "decode_anchor_boxes",
    "decode_grid_boxes",
    "discretised_gaussian_log_prob",
    "gaussian_distillation_loss",
    "gaussian_embedding_loss",
    "gaussian_kl",
    "gaussian_log_prob",
    "info_nce_loss",
    "kernel_matching_loss",
    "keypoint_heatmaps",
    "non_max_suppression",
    "nt_xent_loss",
    "prototypical_log_prob",
    "prototypical_loss",
    "rbf_kernel",
    "reparameterise",
    "sinusoidal_embedding",
    "soft_argmax",
    "soft_window",
]
_publish(__name__)
