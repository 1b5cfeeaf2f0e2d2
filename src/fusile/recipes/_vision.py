"""Keypoints, which are `(x, y)` in pixels, and boxes, which are `(left, top, right, bottom)`."""

from __future__ import annotations

import math
from typing import Any

import fusile as fs
from fusile import Tensor
from fusile._base.errors import error
from fusile._tensor.operands import as_shape
from fusile.nn._checks import narrowed, widened
from fusile.recipes._shared import counts, positive, shaped

# An untrained network must not make boxes of infinite size.
_MOST_GROWTH = math.log(1000)


def _pixels(height: int, width: int) -> Tensor:
    """The `(x, y)` of each pixel."""
    return fs.stack(fs.meshgrid(fs.arange(width), fs.arange(height), indexing="xy"), axis=-1)


@shaped(points="... 2")
def keypoint_heatmaps(points: Tensor, size: tuple[int, int], sigma: float = 1.0) -> Tensor:
    """For each point, an image of `size = (height, width)` with a Gaussian bump of height 1."""
    positive("keypoint_heatmaps", sigma=sigma)
    if len(shape := as_shape("keypoint_heatmaps", size)) != 2:
        raise error(ValueError, "keypoint_heatmaps", f"size must be (height, width), got {size}")
    gaps = _pixels(*shape) - points[..., None, None, :]
    return fs.exp(-fs.sum(gaps**2, axis=-1) / (2 * sigma**2))


@shaped(logits="... height width")
def soft_argmax(logits: Tensor, temperature: float = 1.0) -> Tensor:
    """The mean `(x, y)` of each image under the softmax over its pixels."""
    positive("soft_argmax", temperature=temperature)
    heat = fs.exp(logits / temperature)
    chances = heat / fs.sum(heat, axis=(-2, -1), keepdims=True)
    return fs.sum(chances[..., None] * _pixels(*logits.shape[-2:]), axis=(-3, -2))


def _corners(centres: Tensor, sizes: Tensor, growth: Tensor) -> Tensor:
    half = sizes * fs.exp(fs.minimum(growth, _MOST_GROWTH)) / 2
    return fs.concat([centres - half, centres + half], axis=-1)


@shaped(offsets="* 4", anchors="* 4")
def decode_anchor_boxes(
    offsets: Tensor, anchors: Tensor, variances: tuple[float, float] = (1.0, 1.0)
) -> Tensor:
    """Anchors, moved by `offsets[..., :2]` of their size and grown by `exp(offsets[..., 2:])`.

    `variances` scale the two halves: Faster R-CNN's proposals have (1, 1), and SSD (0.1, 0.2).
    """
    near, far = anchors[..., :2], anchors[..., 2:]
    centres = (near + far) / 2 + variances[0] * offsets[..., :2] * (far - near)
    return _corners(centres, far - near, variances[1] * offsets[..., 2:])


@shaped(offsets="... rows columns anchors 4", anchor_sizes="anchors 2")
def decode_grid_boxes(offsets: Tensor, anchor_sizes: Tensor, stride: float = 1.0) -> Tensor:
    """Boxes centred within their cells of a grid, which are `stride` pixels wide.

    From YOLOv2 (Redmon and Farhadi, 2017). `anchor_sizes` are `(width, height)` in pixels.
    """
    positive("decode_grid_boxes", stride=stride)
    cells = _pixels(*offsets.shape[-4:-2])[:, :, None]
    return _corners((cells + fs.sigmoid(offsets[..., :2])) * stride, anchor_sizes, offsets[..., 2:])


def _area(near: Tensor, far: Tensor) -> Tensor:
    sides = fs.relu(far - near)
    return sides[..., 0] * sides[..., 1]


@shaped(boxes="* n 4", others="* m 4")
def box_iou(boxes: Tensor, others: Tensor) -> Tensor:
    """The intersection over the union of each of `boxes` with each of `others`, or 0."""
    a, b = widened(boxes)[..., :, None, :], widened(others)[..., None, :, :]  # areas are large
    both = _area(fs.maximum(a[..., :2], b[..., :2]), fs.minimum(a[..., 2:], b[..., 2:]))
    either = _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - both
    shares = fs.where(either == 0, 0, both / either)
    return narrowed(shares, boxes) if boxes.dtype == others.dtype else shares


@shaped(boxes="boxes 4", scores="boxes", classes="boxes")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    threshold: float = 0.5,
    classes: Tensor | None = None,
    limit: int | None = None,
) -> Tensor:
    """The numbers of the boxes, best first, that no better survivor overlaps by over `threshold`.

    Boxes of different `classes` leave each other alone, and a score of `-inf` or NaN drops a box.
    With `limit` there are exactly so many numbers, padded with -1, as `jit` and `vmap` need.
    """
    steps = len(boxes) if limit is None else counts("non_max_suppression", limit=limit)[0]
    if not len(boxes):
        return fs.full(steps, -1)
    boxes, scores = fs.stop_gradient(boxes), fs.stop_gradient(scores)

    def take_best(left: Tensor, _: Any) -> tuple[Tensor, Tensor]:
        best = fs.argmax(fs.where(left, scores, -fs.inf))
        beaten = box_iou(boxes[best][None], boxes)[0] > threshold
        if classes is not None:
            beaten = beaten & (classes == classes[best])
        return left & ~beaten & (fs.arange(len(boxes)) != best), fs.where(left[best], best, -1)

    _, kept = fs.scan(take_best, scores > -fs.inf, length=steps)
    return kept[kept >= 0] if limit is None else kept
