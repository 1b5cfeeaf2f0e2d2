"""Fourier transforms."""

from functools import partial

import fusile as fs
from fusile.compat.cupy._array import ndarray, of_floats

_TRANSFORMS = "fft fft2 fftn hfft ifft ifft2 ifftn ihfft irfft irfft2 irfftn rfft rfft2 rfftn"

globals().update({name: of_floats(getattr(fs.fft, name), name) for name in _TRANSFORMS.split()})
fftshift = ndarray.offering(fs.fft.fftshift, "fftshift")
ifftshift = ndarray.offering(fs.fft.ifftshift, "ifftshift")
fftfreq = ndarray.offering(partial(fs.fft.fftfreq, dtype=fs.float64), "fftfreq", True)
rfftfreq = ndarray.offering(partial(fs.fft.rfftfreq, dtype=fs.float64), "rfftfreq", True)
