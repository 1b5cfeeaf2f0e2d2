"""Times a graph as it runs, fused, and each of its functions alone."""

import csv
import sys
import time
from collections import namedtuple
from collections.abc import Callable
from typing import Any

import fusile as fs
from fusile.compat._common import missing
from fusile.compat.nnabla._graph.plan import behind

ProfileStat = namedtuple("ProfileStat", "inputs_shape args_info function_name mean_time n_run")

_PER_SECOND = {"m": 1e3, "u": 1e6, "n": 1e9}


class GraphProfiler:
    """The graph runs where it was built. Its backward passes add to the leaves' gradients."""

    def __init__(
        self,
        graph: Any,
        device_id: Any,
        ext_name: Any,
        solver: Any = None,
        n_run: int = 100,
        max_measure_execution_time: float = 1,
        time_scale: str = "m",
    ) -> None:
        missing.options("nnabla.utils.profiler.GraphProfiler", solver=(solver, None))
        self.graph, self.n_run, self.time_scale = graph, n_run, time_scale
        self._longest, self.result = max_measure_execution_time, dict[str, Any]()

    def _timed(self, arrays: list[Any], act: Callable[..., Any], *args: Any) -> tuple[str, int]:
        """The first run compiles, and is not counted."""
        ends: list[float] = []
        while len(ends) < 2 or (len(ends) <= self.n_run and ends[-1] - ends[0] < self._longest):
            act(*args)
            fs.eval([x._read() for x in arrays])
            ends.append(time.perf_counter())
        mean = (ends[-1] - ends[0]) / (count := len(ends) - 1)
        return f"{mean * _PER_SECOND[self.time_scale]:.8g}", count

    def run(self) -> None:
        root, found = self.graph, self.result
        functions = list(behind([root]))
        leaves = [x.grad for f in functions for x in f.inputs if x.need_grad and not x.parent]
        found["forward_all"], found["n_run_forward_all"] = self._timed([root.data], root.forward)
        found["backward_all"], found["n_run_backward_all"] = self._timed(leaves, root.backward)
        found["forward"], found["backward"] = [], []
        for f in functions:
            facts = [x.shape for x in f.inputs], f.info.args.items(), f.name
            forward = self._timed([y.data for y in f.outputs], f.run)
            backward = self._timed([x.grad for x in f.inputs], f.backward, f.inputs, f.outputs)
            found["forward"].append(ProfileStat(*facts, *forward))
            found["backward"].append(ProfileStat(*facts, *backward))

    def get_result(self) -> dict[str, Any]:
        return self.result

    def print_result(self) -> None:
        GraphProfilerCsvWriter(self).write()


class GraphProfilerCsvWriter:
    def __init__(self, gb: GraphProfiler, file: Any = None) -> None:
        self.gb, self.file = gb, file

    def write(self) -> None:
        table = csv.writer(self.file or sys.stdout, lineterminator="\n")
        table.writerow(["part", *ProfileStat._fields])
        for part, x in self.gb.result.items():
            table.writerows([[part, *row] for row in x] if isinstance(x, list) else [[part, x]])
