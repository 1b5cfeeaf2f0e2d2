"""Batches over contexts, clipping, hooks and files."""

import hashlib
import itertools
import math
import os
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import fusile as fs
from fusile.compat._common import downloads, files
from fusile.compat.mxnet import ndarray as nd
from fusile.compat.mxnet._interfaces import classic
from fusile.compat.mxnet._operators.options import is_known as shape_is_known

__all__ = [
    "HookHandle",
    "check_sha1",
    "clip_global_norm",
    "download",
    "shape_is_known",
    "split_and_load",
    "split_data",
]


@classic
def split_data(
    data: Any, num_slice: int, batch_axis: int = 0, even_split: bool = True
) -> list[Any]:
    """The first slices take what is left over."""
    size, spare = divmod(data.shape[batch_axis], num_slice)
    if spare and even_split:
        raise ValueError(
            f"axis {batch_axis} of {data.shape} does not divide by {num_slice}; "
            "pass even_split=False to allow that"
        )
    edges = [k * size + min(k, spare) for k in range(num_slice + 1)]
    return [nd.slice_axis(data, batch_axis, *pair) for pair in itertools.pairwise(edges)]


@classic
def split_and_load(
    data: Any, ctx_list: Sequence[Any], batch_axis: int = 0, even_split: bool = True
) -> list[Any]:
    data = data if isinstance(data, nd.NDArray) else nd.array(data, ctx=ctx_list[0])
    parts = split_data(data, len(ctx_list), batch_axis, even_split) if ctx_list[1:] else [data]
    return [part.as_in_context(ctx) for part, ctx in zip(parts, ctx_list)]


@classic
def clip_global_norm(arrays: Sequence[Any], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale in place to a joint norm of at most `max_norm`, and give the norm that they had."""
    tensors, home = [x._tensor for x in arrays], arrays[0]
    with fs.no_grad():
        squares = [fs.sum(fs.square(x.float())).to(tensors[0].device) for x in tensors]
        norm = fs.sqrt(sum(squares[1:], squares[0])).reshape(1)
        factor = fs.minimum(max_norm / (norm + 1e-8), 1)
        for x in tensors:
            x *= factor.to(x.device)
    if not check_isfinite:
        return nd.NDArray(norm, home.context)
    fs.eval(norm, tensors)
    if not math.isfinite(value := norm.numpy()[0]):
        warnings.warn(f"the norm is {value}, so clipping has spoilt the arrays", stacklevel=2)
    return value


def check_sha1(filename: Any, sha1_hash: str) -> bool:
    with open(files.located(filename), "rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash


def download(
    url: str,
    path: Any = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """A file that is there already, with the right hash, is kept. A failure leaves it as it was."""
    name, path = url.rpartition("/")[2], os.path.expanduser(path or ".")
    path = os.path.normpath(os.path.join(path, name)) if os.path.isdir(path) else path
    if os.path.isfile(path) and not overwrite and (not sha1_hash or check_sha1(path, sha1_hash)):
        return path

    def check(fresh: str) -> None:
        if sha1_hash and not check_sha1(fresh, sha1_hash):
            raise OSError(f"the SHA-1 of {url} is not {sha1_hash}")

    downloads.fetch(url, path, retries, check)
    return path


class HookHandle:
    """Takes a hook off again, on `detach` or at the end of a `with` block."""

    def attach(self, hooks_dict: dict[Any, Any], hook: Any) -> "HookHandle":
        self._hooks, hooks_dict[self] = hooks_dict, hook
        return self

    def detach(self) -> None:
        self._hooks.pop(self, None)

    def __enter__(self) -> "HookHandle":
        return self

    def __exit__(self, *failure: Any) -> None:
        self.detach()


def _indent(text: str, spaces: int) -> str:
    """All lines but the first. Programs use it to print their own blocks."""
    return textwrap.indent(text, " " * spaces).removeprefix(" " * spaces)
