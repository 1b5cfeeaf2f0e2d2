"""Data parallelism, on one device."""

from typing import Any

from fusile.compat.torch.nn._module import Module


class DataParallel(Module):
    """Runs `module` on the whole batch, where it is."""

    def __init__(
        self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0
    ) -> None:
        super().__init__()
        self.module, self.dim = module, dim
        self.device_ids, self.output_device = list(device_ids or ()), output_device

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return self.module(*inputs, **kwargs)


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Any = None,
    output_device: Any = None,
    dim: int = 0,
    module_kwargs: Any = None,
) -> Any:
    return module(*inputs if isinstance(inputs, tuple) else (inputs,), **module_kwargs or {})
