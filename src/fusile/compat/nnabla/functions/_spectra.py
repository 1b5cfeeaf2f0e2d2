"""Fourier transforms."""

from typing import Any

import numpy as np

import fusile as fs
from fusile import Tensor
from fusile.compat._common import missing
from fusile.compat.nnabla._graph.building import function

_WINDOWS: dict[Any, Any] = {"hanning": np.hanning, "hamming": np.hamming, "rectangular": np.ones}


@function("STFT")
def stft(
    x: Tensor,
    window_size: int,
    stride: int,
    fft_size: int,
    window_type: Any = "hanning",
    center: bool = True,
    pad_mode: str = "reflect",
    as_istft_backward: bool = False,
) -> Any:
    """The real and imaginary parts, each (batch, frequencies, frames)."""
    missing.options("nnabla.functions.stft", as_istft_backward=(as_istft_backward, False))
    window_type = window_type or "rectangular"
    if window_type not in _WINDOWS:
        raise ValueError(f"the windows are {list(_WINDOWS)}, got {window_type!r}")
    window, start = np.zeros(fft_size), (fft_size - window_size) // 2
    window[start : start + window_size] = _WINDOWS[window_type](window_size + 1)[:-1]
    if center:
        x = fs.pad(x, [(0, 0), (fft_size // 2,) * 2], pad_mode)
    if x.ndim != 2 or x.shape[1] < fft_size:
        raise ValueError(f"expected a batch of signals of at least {fft_size} samples")
    starts = fs.arange(0, x.shape[1] - fft_size + 1, stride)
    frames = x[:, starts + fs.arange(fft_size)[:, None]]
    y = fs.fft.rfft(frames * fs.asarray(window[:, None], fs.float32), axis=1)
    return [fs.real(y), fs.imag(y)]


def _transformed(transform: Any, x: Tensor, rank: int, normalized: bool) -> Tensor:
    if not 0 < rank < x.ndim or x.shape[-1] != 2:
        raise ValueError(f"expected {rank} axes of signal, and then real and imaginary parts")
    norm = "ortho" if normalized else "backward"
    y = transform(x[..., 0] + 1j * x[..., 1], axes=tuple(range(-rank, 0)), norm=norm)
    return fs.stack([fs.real(y), fs.imag(y)], axis=-1)


@function("FFT")
def fft(x: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
    return _transformed(fs.fft.fftn, x, signal_ndim, normalized)


@function("IFFT")
def ifft(x: Tensor, signal_ndim: int, normalized: bool = False) -> Tensor:
    return _transformed(fs.fft.ifftn, x, signal_ndim, normalized)
