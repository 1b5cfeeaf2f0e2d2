"""An updater that scales the loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

_MOST_TRIES = 101


@dataclass(eq=False)
class DynamicLossScalingUpdater:
    """A step that overflows is tried again at a lower scale. After `N` good ones it rises."""

    solver: Any
    loss: Any
    data_feeder: Callable[[], Any] = lambda: None
    scale: float = 8.0
    scaling_factor: float = 2.0
    N: int = 2000
    clear_buffer: bool = True
    accum_grad: int = 1
    weight_decay: float | None = None
    comm: Any = None  # there is one process, so no gradients are exchanged
    grads: Sequence[Any] = ()
    _streak = 0

    def _overflows(self) -> bool:
        self.solver.zero_grad()
        for _ in range(self.accum_grad):
            self.data_feeder()
            self.loss.forward()
            self.loss.backward(self.scale)
        return self.solver.check_inf_or_nan_grad()

    def update(self) -> None:
        for _ in range(_MOST_TRIES):
            if not self._overflows():
                break
            self.scale, self._streak = self.scale / self.scaling_factor, 0
        else:
            return
        self.solver.scale_grad(1 / self.scale)
        if self.weight_decay is not None:
            self.solver.weight_decay(self.weight_decay)
        self.solver.update()
        self._streak += 1
        if self._streak > self.N + 1:
            self.scale, self._streak = self.scale * self.scaling_factor, 1
