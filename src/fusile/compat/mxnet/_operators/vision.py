"""Resizing, sampling at other positions, pooling over regions, and the operators of `image`."""

import math
from typing import Any, Literal

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common.formulas import round_away
from fusile.compat.mxnet._operators.options import FLOAT32, Floats, Ints, Shape
from fusile.compat.mxnet._operators.picking import positions
from fusile.compat.mxnet._operators.table import Options, cast, operator
from fusile.nn import functional as F


def _upsampling_inputs(options: Options) -> list[str]:
    return ["data", "weight"] if options["sample_type"] == "bilinear" else []


def _upsampling_weight(shape: Shape, options: Options) -> Any:
    width = 2 * options["scale"] - options["scale"] % 2
    return {"weight": (shape[1], 1, width, width)}


@operator("UpSampling", names=_upsampling_inputs, fit=_upsampling_weight)
def upsampling(
    *data: Tensor,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["nearest", "bilinear"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
) -> Tensor:
    """All the inputs come to the size that the first does."""
    if sample_type == "bilinear":
        x, weight = data
        return F.conv_transpose2d(x, weight, None, scale, scale // 2, groups=x.shape[1])
    factors = [data[0].shape[2] * scale // x.shape[2] for x in data]
    found = [fs.repeat(fs.repeat(x, n, 2), n, 3) for x, n in zip(data, factors)]
    return fs.concat(found, axis=1) if multi_input_mode == "concat" else sum(found[1:], found[0])


@operator("_contrib_BilinearResize2D", typed_by=0)
def bilinear_resize(
    data: Tensor,
    like: Tensor | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal[
        "size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"
    ] = "size",
    align_corners: bool = True,
) -> Tensor:
    def length(old: int, given: int, scale: Any) -> int:
        if mode.startswith("to_"):
            return old + (old % 2 != ("odd" in mode)) * (1 if mode.endswith("up") else -1)
        if mode == "odd_scale" and old % 2:
            return int((old - 1) * np.float32(scale)) + 1
        return given if scale is None else int(old * np.float32(scale))

    size = tuple(map(length, data.shape[2:], (height, width), (scale_height, scale_width)))
    size = size if like is None else like.shape[2:]
    return F.interpolate(data, size, mode="bilinear", align_corners=align_corners)


@operator("_contrib_AdaptiveAvgPooling2D")
def adaptive_average(data: Tensor, *, output_size: Ints = ()) -> Tensor:
    return F.adaptive_avg_pool2d(data, (output_size * 2)[:2] or 1)


@operator("BilinearSampler")
def bilinear_sampler(data: Tensor, grid: Tensor) -> Tensor:
    return F.grid_sample(data, fs.moveaxis(grid, 1, -1), align_corners=True)


@operator("GridGenerator")
def grid_generator(
    data: Tensor, *, transform_type: Literal["affine", "warp"], target_shape: Ints = (0, 0)
) -> Tensor:
    if transform_type == "affine":
        grid = F.affine_grid(data.reshape(-1, 2, 3), (len(data), 1, *target_shape), True)
        return fs.moveaxis(grid, -1, 1)
    height, width = data.shape[2:]
    x = (data[:, 0] + fs.arange(width)) * (2 / (width - 1))
    y = (data[:, 1] + fs.arange(height)[:, None]) * (2 / (height - 1))
    return fs.stack([x, y], axis=1) - 1


@operator("SpatialTransformer", fit=lambda shape, options: {"loc": (shape[0], 6)})
def spatial_transformer(
    data: Tensor,
    loc: Tensor,
    *,
    target_shape: Ints = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
) -> Tensor:
    grid = grid_generator(loc, transform_type=transform_type, target_shape=target_shape)
    return bilinear_sampler(data, grid)


@operator("ROIPooling")
def roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Ints, spatial_scale: float) -> Tensor:
    """A region is the image's number and two corners. An empty cell gives 0."""
    rois = fs.stop_gradient(rois)
    corners = round_away(rois[:, 1:] * spatial_scale)

    def cells(first: Tensor, last: Tensor, count: int, length: int) -> Tensor:
        """For each region, cell and position, whether the cell covers the position."""
        size = fs.maximum(last - first + 1, 1) / count
        edges = fs.arange(count + 1)[:, None] * size[:, None, None]
        offsets = fs.arange(length) - first[:, None, None]
        return (fs.floor(edges[:, :-1]) <= offsets) & (offsets < fs.ceil(edges[:, 1:]))

    rows = cells(corners[:, 1], corners[:, 3], pooled_size[0], data.shape[2])
    columns = cells(corners[:, 0], corners[:, 2], pooled_size[1], data.shape[3])
    x = fs.take(data, positions(rois[:, 0], len(data)), 0)
    x = fs.where(columns[:, None, None], x[..., None, :], -fs.inf).max(-1)
    x = fs.where(rows[:, None, :, :, None], x[:, :, None], -fs.inf).max(-2)
    return fs.where(x == -fs.inf, 0, x)


@operator("_contrib_PSROIPooling")
def position_sensitive_pooling(
    data: Tensor,
    rois: Tensor,
    *,
    spatial_scale: float,
    output_dim: int,
    pooled_size: int,
    group_size: int = 0,
) -> Tensor:
    """Each cell of a region is a mean over channels of its own."""
    corners, groups = round_away(fs.stop_gradient(rois[:, 1:])), group_size or pooled_size

    def shares(axis: int) -> Tensor:
        first, last = (x[:, None, None] * spatial_scale for x in corners.T[axis::2])
        size = fs.maximum(last + spatial_scale - first, 0.1) / pooled_size
        edges = first + fs.arange(pooled_size + 1)[:, None] * size
        at = fs.arange(data.shape[3 - axis])
        covers = cast((fs.floor(edges[:, :-1]) <= at) & (at < fs.ceil(edges[:, 1:])), data.dtype)
        return covers / fs.maximum(covers.sum(2, keepdims=True), 1)

    x = fs.take(data, positions(rois[:, 0], len(data)), 0)
    x = x.reshape(len(x), output_dim, groups, groups, *x.shape[2:])
    group = fs.arange(pooled_size) * groups // pooled_size
    return fs.einsum("rcijhw,rih,rjw->rcij", x[:, :, group[:, None], group], shares(1), shares(0))


def _aligned_regions(shapes: list[Shape], options: Options) -> list[Shape]:
    cells = math.prod(options["pooled_size"]) if options["position_sensitive"] else 1
    return [(shapes[1][0], shapes[0][1] // cells, *options["pooled_size"])]


@operator("_contrib_ROIAlign", on_host=_aligned_regions)
def roi_align(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Ints,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """A cell is a mean of bilinear samples, which is a matrix product along each axis."""

    def weights(first: float, last: float, count: int, length: int) -> Any:
        size = (last - first if aligned else max(last - first, 1)) / count
        samples = sample_ratio if sample_ratio > 0 else max(math.ceil(size), 1)
        at = first + size * (np.arange(count * samples).reshape(count, samples, 1) + 0.5) / samples
        nearness = np.maximum(1 - abs(np.clip(at, 0, length - 1) - np.arange(length)), 0)
        return (nearness * ((at >= -1) & (at <= length))).mean(1)

    boxes = np.asarray(rois)[:, 1:] * spatial_scale - aligned / 2
    rows = np.array([weights(b[1], b[3], pooled_size[0], data.shape[2]) for b in boxes], data.dtype)
    columns = np.array(
        [weights(b[0], b[2], pooled_size[1], data.shape[3]) for b in boxes], data.dtype
    )
    x = fs.take(data, positions(rois[:, 0], len(data)), 0)
    if position_sensitive:
        x = x.reshape(len(x), -1, *pooled_size, *x.shape[2:])
    cells = "ij" if position_sensitive else ""
    y = fs.einsum(f"rc{cells}hw,rih,rjw->rcij", x, fs.asarray(rows), fs.asarray(columns))
    return fs.where(rois[:, 0, None, None, None] < 0, 0, y)


# Images have their channels last, until `to_tensor`.

operator("_image_to_tensor")(lambda data: fs.moveaxis(cast(data, FLOAT32), -1, -3) / 255)
operator("_image_flip_left_right", uniform=True)(lambda data: fs.flip(data, -2))
operator("_image_flip_top_bottom", uniform=True)(lambda data: fs.flip(data, -3))


def _sometimes_flipped(axis: int) -> Any:
    return lambda data: fs.where(fs.random.rand() < 0.5, fs.flip(data, axis), data)


operator("_image_random_flip_left_right", uniform=True)(_sometimes_flipped(-2))
operator("_image_random_flip_top_bottom", uniform=True)(_sometimes_flipped(-3))


@operator("_image_normalize", uniform=True)
def normalize(data: Tensor, *, mean: Floats = (0.0,), std: Floats = (1.0,)) -> Tensor:
    shift, scale = (fs.asarray(x, data.dtype)[:, None, None] for x in (mean, std))
    return (data - shift) / scale


@operator("_image_crop")
def crop_image(data: Tensor, *, x: int, y: int, width: int, height: int) -> Tensor:
    if not (0 <= y <= data.shape[-3] - height and 0 <= x <= data.shape[-2] - width):
        raise ValueError(f"{width}x{height} at {(x, y)} does not lie within {data.shape}")
    return data[..., y : y + height, x : x + width, :]


@operator("_image_resize")
def resize_image(data: Tensor, *, size: Ints, keep_ratio: bool = False, interp: int = 1) -> Tensor:
    """`size` is the width and the height, or one length for both or for the shorter."""
    if interp not in range(3):
        raise ValueError(f"interp 0, 1 and 2 are provided, got {interp}")
    old, new = data.shape[-3:-1], (size[-1], size[0])
    if keep_ratio and len(size) == 1:
        new = old[0] * size[0] // min(old), old[1] * size[0] // min(old)
    x = fs.moveaxis(cast(data, FLOAT32).reshape(-1, *data.shape[-3:]), -1, 1)
    y = F.interpolate(x, new, mode=["nearest", "bilinear", "bicubic"][interp])
    y = fs.moveaxis(y, 1, -1).reshape(*data.shape[:-3], *new, -1)
    if data.dtype.kind != "f":  # cubics overshoot
        limits = fs.iinfo(data.dtype)
        y = fs.clip(round_away(y), limits.min, limits.max)
    return cast(y, data.dtype)
