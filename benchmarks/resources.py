"""How fusile uses the machine, without `jit`: memory, larger inputs, threads and company.

    python -m benchmarks.resources [memory|growth|threads|company] [WORD]

memory   peak MB above the import, beside PyTorch's
growth   time and memory with ten times the work, as multiples
threads  the speed of all cores, as a multiple of one's
company  the time of each of two processes at once, as a multiple of one's alone
"""

import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.timing import run_apart
from benchmarks.workloads import WORKLOADS


def memory(workload: str) -> list[float]:
    return [run_apart(who, workload, 0, {}).megabytes for who in ("torch", "fusile")]


def growth(workload: str) -> list[float]:
    small, large = (run_apart("fusile", workload, 1, {"BENCHMARK_SCALE": k}) for k in ("1", "10"))
    return [large.step / small.step, large.megabytes / small.megabytes]


def threads(workload: str) -> list[float]:
    one, every = (
        run_apart("fusile.jit", workload, 1, {"FUSILE_NUM_THREADS": n}) for n in ("1", "")
    )
    return [one.step / every.step]


def company(workload: str) -> list[float]:
    def step(seconds: float) -> float:
        return run_apart("fusile", workload, seconds, {}).step

    with ThreadPoolExecutor(2) as launcher:
        together = list(launcher.map(step, [4, 4]))
    alone = step(1)
    return [x / alone for x in together]


if __name__ == "__main__":
    measures = {f.__name__: f for f in (memory, growth, threads, company)}
    name, word = [*sys.argv[1:], "", ""][:2]
    if name not in measures:
        sys.exit(__doc__)
    for workload in WORKLOADS:
        if any(part in workload for part in word.split(",")):
            figures = measures[name](workload)
            print(f"{workload:24}" + "".join(f"{x:10.2f}" for x in figures), flush=True)
