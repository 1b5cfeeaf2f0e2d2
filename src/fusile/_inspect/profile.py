"""`profile`: the time that kernels take, by the user's line."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from fusile._backends.memory import Buffer
from fusile._backends.plan import Plan
from fusile._base import settings
from fusile._base.errors import error
from fusile._graph.capture import Capture
from fusile._inspect.observing import observing
from fusile._inspect.summary import Line, summarise
from fusile._runtime import plans


class Profile:
    """`seconds` maps each line to its time. A fused kernel's is shared out by estimated work."""

    def __init__(self) -> None:
        self.seconds: dict[Line, float] = defaultdict(float)
        self.launches: dict[Line, int] = defaultdict(int)
        self._counted = 0.0

    def _run(
        self,
        plan: Plan,
        capture: Capture,
        inputs: Sequence[Buffer],
        scalars: Sequence[Any],
        outputs: list[Buffer],
    ) -> None:
        sites = plans.sites(capture)
        parts = [(part, [sites[k] for k in own[: len(sites)]]) for part, own in plan.schedules()]
        kernels = (kernel for part in parts for kernel in summarise(*part))

        @contextmanager
        def timed() -> Iterator[None]:
            start = time.perf_counter() - self._counted  # a scan's kernels count once
            yield
            elapsed = time.perf_counter() - self._counted - start
            self._counted += elapsed
            for line, share in next(kernels).lines.items():
                self.seconds[line] += share * elapsed
                self.launches[line] += 1

        plan.run(inputs, scalars, outputs, timed)

    def __repr__(self) -> str:
        total = sum(self.seconds.values())
        text = [f"{'ms':>10} {'share':>6} {'launches':>9}  line"]
        for line, seconds in sorted(self.seconds.items(), key=lambda item: -item[1]):
            figures = f"{1e3 * seconds:10.3f} {seconds / total:6.0%} {self.launches[line]:9}"
            text.append(f"{figures}  {line}")
        return "\n".join(
            [*text, f"{1e3 * total:10.3f} in kernels, not counting Python or compiling"]
        )


@contextmanager
def profile() -> Iterator[Profile]:
    """Time the kernels that this thread runs inside. Print the result afterwards."""
    if settings.backend == "reference":
        raise error(RuntimeError, "profile", "the reference back end has no kernels to time")
    result = Profile()
    with observing(result._run):
        yield result
