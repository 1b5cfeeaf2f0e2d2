"""CuPy's ways to make a kernel."""

import functools
from typing import Any

import fusile as fs
from fusile.compat._common import missing
from fusile.compat._common.numpy_like.operands import Function
from fusile.compat.cupy import cuda
from fusile.compat.cupy._array import ndarray


class ElementwiseKernel:
    def __init__(
        self,
        in_params: str,
        out_params: str,
        operation: str,
        name: str = "kernel",
        reduce_dims: bool = True,
        preamble: str = "",
        no_return: bool = False,
        return_tuple: bool = False,
        *,
        loop_prep: str = "",
        after_loop: str = "",
        options: Any = (),
    ) -> None:
        missing.options("cupy.ElementwiseKernel", after_loop=(after_loop.strip(), ""))
        preamble = _definitions(options) + preamble
        kernel = fs.elementwise(
            in_params, out_params, operation, name, preamble=preamble, loop_prep=loop_prep
        )
        self.name, self.operation = name, operation
        self.no_return, self.return_tuple = no_return, return_tuple
        self._run = ndarray.offering(kernel, name)

    def __call__(
        self, *args: Any, size: int | None = None, stream: Any = None, block_size: int = 128
    ) -> Any:
        result = self._run(*args, size=None if size == -1 else size)
        if self.no_return:
            return None
        return (result,) if self.return_tuple and not isinstance(result, tuple) else result


class ReductionKernel:
    def __init__(
        self,
        in_params: str,
        out_params: str,
        map_expr: str,
        reduce_expr: Any,
        post_map_expr: str,
        identity: Any,
        name: str = "reduce_kernel",
        reduce_type: str | None = None,
        reduce_dims: bool = True,
        preamble: str = "",
        options: Any = (),
    ) -> None:
        parts = in_params, out_params, map_expr, reduce_expr, post_map_expr, identity, name
        preamble = _definitions(options) + preamble
        kernel = fs.reduce(*parts, preamble=preamble, reduce_type=reduce_type)
        self.name, self._run = name, ndarray.offering(kernel, name)

    def __call__(self, *args: Any, stream: Any = None, **options: Any) -> Any:
        return self._run(*args, **options)


def _definitions(options: Any) -> str:
    """Of the compiler's options, only macros can change what a kernel means."""
    macros = [x[2:].strip().partition("=") for x in options if x.startswith("-D")]
    return "".join(f"#define {name} {value or 1}\n" for name, _, value in macros)


def fuse(function: Any = None, /, **options: Any) -> Any:
    """Everything is fused already."""
    return function if callable(function) else lambda function: function


_memos: list[Any] = []


def memoize(for_each_device: bool = False) -> Function:
    def decorate(function: Function) -> Function:
        @functools.cache
        def remembered(device: int, /, *args: Any, **options: Any) -> Any:
            return function(*args, **options)

        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> Any:
            return remembered(cuda.get_device_id() if for_each_device else -1, *args, **options)

        _memos.append(remembered)
        return call

    return decorate


def clear_memo() -> None:
    for memo in _memos:
        memo.cache_clear()
