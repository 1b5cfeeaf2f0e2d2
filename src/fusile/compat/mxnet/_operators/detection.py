"""Anchors and boxes. Matching and suppression are sequential, so NumPy does them."""

import math
from typing import Any, Literal

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat.mxnet._operators.options import Floats, Shape
from fusile.compat.mxnet._operators.table import Options, operator

Format = Literal["corner", "center"]
_VARIANCES = (0.1, 0.1, 0.2, 0.2)


# The first argument of these is NumPy or the engine, and the last axis holds a box.


def _corners(xp: Any, boxes: Any) -> Any:
    middle, half = boxes[..., :2], boxes[..., 2:] / 2
    return xp.concat([middle - half, middle + half], axis=-1)


def _centres(xp: Any, boxes: Any) -> Any:
    low, high = boxes[..., :2], boxes[..., 2:]
    return xp.concat([(low + high) / 2, high - low], axis=-1)


def _overlap(xp: Any, a: Any, b: Any) -> Any:
    """The intersection over the union."""
    sides = xp.minimum(a[..., 2:], b[..., 2:]) - xp.maximum(a[..., :2], b[..., :2])
    shared = xp.prod(xp.maximum(sides, 0), axis=-1)
    union = sum(xp.prod(x[..., 2:] - x[..., :2], axis=-1) for x in (a, b)) - shared
    return xp.where(union > 0, shared / xp.where(union > 0, union, 1), 0)


def _offsets(xp: Any, anchors: Any, boxes: Any) -> Any:
    a, b = _centres(xp, anchors), _centres(xp, boxes)
    moves, growth = (b[..., :2] - a[..., :2]) / a[..., 2:], xp.log(b[..., 2:] / a[..., 2:])
    return xp.concat([moves, growth], axis=-1)


def _moved(xp: Any, centred: Any, offsets: Any) -> Any:
    middle, size = centred[..., :2], centred[..., 2:]
    parts = [middle + offsets[..., :2] * size, size * xp.exp(offsets[..., 2:])]
    return _corners(xp, xp.concat(parts, axis=-1))


@operator("_contrib_MultiBoxPrior")
def anchors_of(
    data: Tensor,
    *,
    sizes: Floats = (1.0,),
    ratios: Floats = (1.0,),
    clip: bool = False,
    steps: Floats = (-1.0, -1.0),
    offsets: Floats = (0.5, 0.5),
) -> Tensor:
    height, width = data.shape[2:4]
    steps = steps if min(steps) > 0 else (1 / height, 1 / width)
    pairs = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    boxes = np.empty((height, width, len(pairs), 4))
    boxes[..., 0] = (np.arange(width)[:, None] + offsets[1]) * steps[1]
    boxes[..., 1] = (np.arange(height)[:, None, None] + offsets[0]) * steps[0]
    boxes[..., 2:] = [(s * math.sqrt(r) * height / width, s / math.sqrt(r)) for s, r in pairs]
    boxes = _corners(np, boxes).reshape(1, -1, 4)
    return fs.asarray(boxes.clip(0, 1) if clip else boxes, data.dtype)


def _greedy_pairs(scores: Any, least: float, most: int = -1) -> list[tuple[Any, ...]]:
    """The best row and column, then the best of the others, while the score is above `least`."""
    scores = scores.astype(float)
    pairs: list[tuple[Any, ...]] = []
    while scores.size and len(pairs) != most and scores.max() > least:
        pairs.append(pair := np.unravel_index(scores.argmax(), scores.shape))
        scores[pair[0]] = scores[:, pair[1]] = -np.inf
    return pairs


def _target_shapes(shapes: list[Shape], options: Options) -> list[Shape]:
    batch, count = shapes[1][0], shapes[0][1]
    return [(batch, 4 * count), (batch, 4 * count), (batch, count)]


@operator(
    "_contrib_MultiBoxTarget",
    outputs=["loc_target", "loc_mask", "cls_target"],
    on_host=_target_shapes,
)
def targets_of(
    anchor: Tensor,
    label: Tensor,
    cls_pred: Tensor,
    *,
    overlap_threshold: float = 0.5,
    ignore_label: float = -1.0,
    negative_mining_ratio: float = -1.0,
    negative_mining_thresh: float = 0.5,
    minimum_negative_samples: int = 0,
    variances: Floats = _VARIANCES,
) -> list[Tensor]:
    """As on the original's CPU, `minimum_negative_samples` has no effect."""
    anchors, is_mining = np.asarray(anchor).reshape(-1, 4), negative_mining_ratio > 0
    background = np.asarray(fs.softmax(cls_pred, 1)[:, 0]) if is_mining else None
    offsets, mask = np.zeros((2, len(label), len(anchors), 4))
    classes = np.full((len(label), len(anchors)), ignore_label)
    for k, truths in enumerate(np.asarray(label)):
        if not len(truths := truths[np.cumsum(truths[:, 0] == -1) == 0]):
            continue
        overlaps = _overlap(np, anchors[:, None], truths[:, 1:5])
        match, best = overlaps.argmax(1), overlaps.max(1)
        is_positive = (best > overlap_threshold) & (overlap_threshold > 0)
        for row, column in _greedy_pairs(overlaps, 1e-6):
            match[row], is_positive[row] = column, True
        negatives = np.flatnonzero(~is_positive)
        if background is not None:  # the ones that look least like background
            negatives = negatives[best[negatives] < negative_mining_thresh]
            order = background[k, negatives].argsort(kind="stable")
            negatives = negatives[order[: int(is_positive.sum() * negative_mining_ratio)]]
        matched = truths[match[is_positive]]
        classes[k, negatives], classes[k, is_positive] = 0, matched[:, 0] + 1
        offsets[k, is_positive] = _offsets(np, anchors[is_positive], matched[:, 1:5]) / variances
        mask[k, is_positive] = 1
    return [fs.asarray(x.reshape(len(label), -1), anchor.dtype) for x in (offsets, mask, classes)]


def _survivors(boxes: Any, classes: Any, is_too_much: Any) -> Any:
    """The boxes are in order of merit. Without classes, any may suppress any other."""
    is_kept = np.ones(len(boxes), bool)
    for k, box in enumerate(boxes):
        if is_kept[k]:
            rivals = True if classes is None else classes[k + 1 :] == classes[k]
            is_kept[k + 1 :] &= ~(rivals & is_too_much(_overlap(np, box, boxes[k + 1 :])))
    return is_kept


@operator("_contrib_MultiBoxDetection", on_host=lambda s, options: [(s[0][0], s[2][1], 6)])
def detections_of(
    cls_prob: Tensor,
    loc_pred: Tensor,
    anchor: Tensor,
    *,
    clip: bool = True,
    threshold: float = 0.01,
    background_id: int = 0,
    nms_threshold: float = 0.5,
    force_suppress: bool = False,
    variances: Floats = _VARIANCES,
    nms_topk: int = -1,
) -> Tensor:
    """A row is a class, a score and a box. A suppressed row has the class -1."""
    fs.eval(cls_prob, loc_pred, anchor)
    offsets = np.asarray(loc_pred).reshape(len(loc_pred), -1, 4) * variances
    boxes = _moved(np, _centres(np, np.asarray(anchor)), offsets)
    boxes, scores = boxes.clip(0, 1) if clip else boxes, np.asarray(cls_prob)[:, 1:]
    found = np.full((*boxes.shape[:2], 6), -1.0)
    for k in range(len(found)):
        rows = np.column_stack([scores[k].argmax(0), scores[k].max(0), boxes[k]])
        rows = rows[rows[:, 1] >= threshold]
        if 0 < nms_threshold <= 1:
            order = np.argsort(-rows[:, 1], kind="stable")
            best = rows[order[: nms_topk if nms_topk > 0 else None]]
            classes = None if force_suppress else best[:, 0]
            best[~_survivors(best[:, 2:], classes, lambda x: x >= nms_threshold), 0] = -1
            rows[: len(best)], rows[len(best) :, 0] = best, -1
        found[k, : len(rows)] = rows
    return fs.asarray(found, cls_prob.dtype)


@operator(
    "_contrib_box_nms _contrib_box_non_maximum_suppression",
    outputs=["output0"],
    on_host=lambda shapes, options: shapes,
)
def box_nms(
    data: Tensor,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0.0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Tensor:
    """The survivors come first, best first, and the other rows are -1."""
    x, span = data.reshape(-1, *data.shape[-2:]).copy(), slice(coord_start, coord_start + 4)
    sources = np.full((*x.shape[:2], 1), -1)
    for k, rows in enumerate(np.asarray(x)):
        is_valid = rows[:, score_index] > valid_thresh
        if id_index >= 0:
            is_valid &= rows[:, id_index] != background_id
        order = np.argsort(-rows[:, score_index], kind="stable")
        order = order[is_valid[order]][: topk if topk > 0 else None]
        boxes = rows[order, span] if in_format == "corner" else _corners(np, rows[order, span])
        classes = None if force_suppress or id_index < 0 else rows[order, id_index]
        kept = order[_survivors(boxes, classes, lambda overlap: overlap > overlap_thresh)]
        sources[k, : len(kept), 0] = kept
    if in_format != out_format:
        x[..., span] = (_corners if out_format == "corner" else _centres)(fs, x[..., span])
    y = fs.take_along_axis(x, fs.asarray(sources), 1)
    return fs.where(fs.asarray(sources < 0), -1, y).reshape(data.shape)


@operator("_contrib_box_iou")
def box_iou(lhs: Tensor, rhs: Tensor, *, format: Format = "corner") -> Tensor:
    a, b = (fs.stop_gradient(x if format == "corner" else _corners(fs, x)) for x in (lhs, rhs))
    return _overlap(fs, a.reshape(*a.shape[:-1], *[1] * (b.ndim - 1), 4), b)


@operator("_contrib_box_decode")
def box_decode(
    data: Tensor,
    anchors: Tensor,
    *,
    std0: float = 1.0,
    std1: float = 1.0,
    std2: float = 1.0,
    std3: float = 1.0,
    clip: float = -1.0,
    format: Format = "center",
) -> Tensor:
    offsets = data * fs.asarray([std0, std1, std2, std3], data.dtype)
    if clip > 0:
        offsets[..., 2:] = fs.minimum(offsets[..., 2:], clip)
    centred = anchors if format == "center" else _centres(fs, anchors)
    return fs.stop_gradient(_moved(fs, centred, offsets))


@operator("_contrib_box_encode", outputs=2)
def box_encode(
    samples: Tensor, matches: Tensor, anchors: Tensor, refs: Tensor, means: Tensor, stds: Tensor
) -> list[Tensor]:
    boxes = fs.take_along_axis(refs, fs.maximum(matches, 0).astype(fs.int64)[..., None], 1)
    is_positive = fs.broadcast_to(samples[..., None] > 0.5, anchors.shape)
    targets = fs.where(is_positive, (_offsets(fs, anchors, boxes) - means) / stds, 0)
    return [fs.stop_gradient(targets), is_positive.astype(anchors.dtype)]


@operator(
    "_contrib_bipartite_matching",
    outputs=2,
    on_host=lambda s, options: [s[0][:-1], (*s[0][:-2], s[0][-1])],
)
def bipartite_matching(
    data: Tensor, *, is_ascend: bool = False, threshold: float, topk: int = -1
) -> list[Tensor]:
    """For each row its column, and for each column its row, or -1."""
    sign, (*batch, height, width) = -1 if is_ascend else 1, data.shape
    columns, rows = np.full((*batch, height), -1), np.full((*batch, width), -1)
    for k in np.ndindex(*batch):
        for row, column in _greedy_pairs(sign * np.asarray(data)[k], sign * threshold, topk or -1):
            columns[k][row], rows[k][column] = column, row
    return [fs.asarray(x, data.dtype) for x in (columns, rows)]
