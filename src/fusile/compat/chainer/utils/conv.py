"""The geometry of convolutions, and their windows on raw arrays."""

from typing import Any

import fusile as fs
from fusile import Tensor
from fusile.compat.chainer import _arrays


def get_conv_outsize(size: int, k: int, s: int, p: int, cover_all: bool = False, d: int = 1) -> int:
    return (size + 2 * p - d * (k - 1) - 1 + (s - 1 if cover_all else 0)) // s + 1


def get_deconv_outsize(
    size: int, k: int, s: int, p: int, cover_all: bool = False, d: int = 1
) -> int:
    return s * (size - 1) + d * (k - 1) + 1 - 2 * p - (s - 1 if cover_all else 0)


def padded(x: Tensor, steps: Any, margins: Any, cover_all: bool, fill: Any = 0) -> Tensor:
    """Room for the windows. With `cover_all`, the last may start at any element left over."""
    widths = [(p, p + (s - 1 if cover_all else 0)) for s, p in zip(steps, margins)]
    if not any(map(any, widths)):
        return x
    return fs.pad(x, [(0, 0)] * (x.ndim - len(widths)) + widths, constant_values=fill)


def columns(
    x: Tensor, sizes: Any, steps: Any, margins: Any, gaps: Any, cover_all: bool, fill: Any = 0
) -> Tensor:
    """The windows of images, as `(batch, channels, *sizes, *places)`."""
    axes = zip(x.shape[2:], sizes, steps, margins, gaps)
    places = [get_conv_outsize(n, k, s, p, cover_all, d) for n, k, s, p, d in axes]
    flat = fs.nn.functional.unfold(
        padded(x, steps, margins, cover_all, fill), sizes, gaps, 0, steps
    )
    return flat.reshape(*x.shape[:2], *sizes, *places)


def images(x: Tensor, lengths: Any, steps: Any, margins: Any, gaps: Any = (1, 1)) -> Tensor:
    """The sum of windows at their places, which is the adjoint of `columns`."""
    sizes, places = x.shape[2:4], x.shape[4:]
    spans = [get_deconv_outsize(n, k, s, 0, d=d) for n, k, s, d in zip(places, sizes, steps, gaps)]
    flat = x.reshape(len(x), -1, places[0] * places[1])
    return cropped(fs.nn.functional.fold(flat, spans, sizes, gaps, 0, steps), margins, lengths)


def cropped(x: Tensor, starts: Any, lengths: Any) -> Tensor:
    """A part of the axes after the first two, which is 0 beyond their ends."""
    lacking = [(0, max(p + n - have, 0)) for p, n, have in zip(starts, lengths, x.shape[2:])]
    x = fs.pad(x, [(0, 0), (0, 0), *lacking]) if any(map(any, lacking)) else x
    return x[:, :, *[slice(p, p + n) for p, n in zip(starts, lengths)]]


def im2col_cpu(
    img: Any,
    kh: int,
    kw: int,
    sy: int,
    sx: int,
    ph: int,
    pw: int,
    pval: float = 0,
    cover_all: bool = False,
    dy: int = 1,
    dx: int = 1,
    out_h: int | None = None,
    out_w: int | None = None,
) -> Any:
    found = columns(_arrays.to_tensor(img), (kh, kw), (sy, sx), (ph, pw), (dy, dx), cover_all, pval)
    return _arrays.to_array(found[..., :out_h, :out_w].copy(), _arrays.is_on_gpu(img))


def im2col(img: Any, *geometry: Any, **options: Any) -> Any:
    """As `im2col_cpu`, but without `pval`."""
    others = geometry[6:]
    return im2col_cpu(img, *geometry[:6], *([0, *others] if others else []), **options)


def col2im(
    col: Any, sy: int, sx: int, ph: int, pw: int, h: int, w: int, dy: int = 1, dx: int = 1
) -> Any:
    found = images(_arrays.to_tensor(col), (h, w), (sy, sx), (ph, pw), (dy, dx))
    return _arrays.to_array(found.copy(), _arrays.is_on_gpu(col))


im2col_gpu = im2col
col2im_cpu = col2im_gpu = col2im
