"""Reads, writes and resizes pictures, which are (height, width[, channels]). It needs Pillow."""

import os
from typing import Any

import numpy as np

from fusile.compat._common import files, missing, pictures

_FILTERS = "nearest", "bilinear", "bicubic", "hamming", "box", "lanczos"


def get_available_backends() -> list[str]:
    return [get_backend()]


def get_backend() -> str:
    return "PilBackend"


def set_backend(backend: str) -> None:
    """As in the original, a name that is not that of a back end leaves the choice open."""
    if backend in ("Cv2Backend", "PngBackend", "DicomBackend"):
        missing.feature(f"nnabla.utils.image_utils with the {backend}")


def _channels_last(img: Any, channel_first: bool) -> Any:
    if not isinstance(img, np.ndarray) or img.ndim not in (2, 3):
        raise ValueError(
            f"a picture is a NumPy array of 2 or 3 axes, got the shape {np.shape(img)}"
        )
    return np.moveaxis(img, 0, 2) if channel_first and img.ndim == 3 else img


def _as_asked(img: Any, channel_first: bool) -> Any:
    return np.moveaxis(img, 2, 0) if channel_first and img.ndim == 3 else img


def imresize(
    img: Any, size: Any, interpolate: str = "bilinear", channel_first: bool = False
) -> Any:
    """`size` is (width, height)."""
    img, pillow = _channels_last(img, channel_first), pictures.pillow()
    if interpolate not in _FILTERS:
        raise ValueError(f"the interpolations are {', '.join(_FILTERS)}; got {interpolate!r}")

    def resized(part: Any) -> Any:
        method = pillow.Resampling[interpolate.upper()]
        return np.array(pillow.fromarray(part).resize(tuple(size), method))

    if img.dtype == np.uint8 and img.shape[2:] in ((), (2,), (3,), (4,)):
        return _as_asked(resized(img), channel_first)
    planes = np.moveaxis(np.atleast_3d(img), 2, 0)
    planes = planes if img.dtype == np.uint8 else planes.astype(np.float32)
    result = np.stack(list(map(resized, planes)), axis=2).reshape(size[1], size[0], *img.shape[2:])
    return _as_asked(result.astype(np.uint16) if img.dtype == np.uint16 else result, channel_first)


def imread(
    path: Any,
    grayscale: bool = False,
    size: Any = None,
    interpolate: str = "bilinear",
    channel_first: bool = False,
    as_uint16: bool = False,
    num_channels: int = -1,
    return_palette_indices: bool = False,
) -> Any:
    """`num_channels` of -1 keeps the file's own."""
    missing.options("nnabla.utils.image_utils.imread", as_uint16=(as_uint16, False))
    if num_channels not in ((-1, 0, 1, 3, 4) if grayscale else (-1, 3, 4)):
        raise ValueError(f"with grayscale={grayscale}, num_channels cannot be {num_channels}")
    with pictures.pillow().open(files.located(path)) as picture:
        if picture.mode.startswith("I"):
            missing.feature("nnabla.utils.image_utils.imread of more than 8 bits a channel")
        own = picture.mode
        if own == "P" and not return_palette_indices:
            own = "RGBA" if "transparency" in picture.info else "RGB"
        mode = "L" if grayscale else {3: "RGB", 4: "RGBA"}.get(num_channels, own)
        img = np.array(picture.convert(mode), np.uint8)
    if grayscale and num_channels > 0:
        img = np.dstack([img] * num_channels)
    return _as_asked(img if size is None else imresize(img, size, interpolate), channel_first)


def imsave(
    path: Any,
    img: Any,
    channel_first: bool = False,
    as_uint16: bool = False,
    auto_scale: bool = True,
) -> None:
    """Floats are from 0 to 1."""
    missing.options("nnabla.utils.image_utils.imsave", as_uint16=(as_uint16, False))
    img = _channels_last(img, channel_first)
    if img.dtype != np.uint8:
        if not auto_scale or img.min() < 0 or img.max() > 1:
            raise ValueError("a picture must be uint8, or else from 0 to 1 with auto_scale")
        img = (255 * img.astype(np.float32)).astype(np.uint8)
    files.write(path, [pictures.encoded(img, os.path.splitext(files.name_of(path))[1])])


imload, imwrite = imread, imsave
