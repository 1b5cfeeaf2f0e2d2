"""`with shared:` runs kernels on PyTorch's threads, so that the two do not compete for cores."""

import contextlib
import ctypes
from typing import Any

import torch

from fusile._backends.cpu.pool import Team

shared: Any
try:
    shared = Team(ctypes.CDLL(torch._C.__file__), torch.get_num_threads)
except AttributeError:  # this build of PyTorch has no OpenMP with GNU's entry points
    shared = contextlib.nullcontext()
