"""Race fusile against the peers that are installed, on the same formulas.

A cell is the median step in milliseconds, then the first call in seconds. A ratio above 1 means
that fusile is faster. A contestant whose results differ from the first one's is marked "differs".
"""

import argparse
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.contestants import CONTESTANTS
from benchmarks.timing import Run, run_apart
from benchmarks.workloads import WORKLOADS, Task

PEERS = ["torch", "torch.compile", "jax.jit"]
# The fastest of some peers, over one of our own.
RATIOS = {
    "torch/plain": (["torch"], "fusile"),
    "best/jit": (PEERS, "fusile.jit"),
    "torch/inside": (PEERS[:2], "torch.fusile"),
}
GROUPS = {"formulas": Task.GRADIENT, "training": Task.TRAINING, "inference": Task.VALUE}


def race(workload: str, who: list[str], seconds: float) -> dict[str, Run | str]:
    """Each contestant's run, or a word for what went wrong."""
    outcomes: dict[str, Run | str] = {}
    reference = None
    for name in who:
        if not CONTESTANTS[name].enters(workload):
            continue
        try:
            run = run_apart(name, workload, seconds)
        except subprocess.CalledProcessError as failure:
            reason = failure.stderr.strip().rpartition("\n")[2] or f"status {failure.returncode}"
            print(f"{name} failed on {workload}: {reason}", file=sys.stderr)
            outcomes[name] = "failed"
        else:
            reference = reference or run
            outcomes[name] = run if run.agrees_with(reference) else "differs"
    return outcomes


def ratio(outcomes: dict[str, Run | str], peers: list[str], ours: str) -> float | None:
    steps = {name: run.step for name, run in outcomes.items() if isinstance(run, Run)}
    rivals = [steps[name] for name in peers if name in steps]
    return min(rivals) / steps[ours] if rivals and ours in steps else None


def show(title: str, cells: list[Run | str | float | None]) -> None:
    def text(cell: Run | str | float | None) -> str:
        if isinstance(cell, Run):
            return f"{1e3 * cell.step:.2f} ({cell.first_call:.2f})"
        return "-" if cell is None else cell if isinstance(cell, str) else f"{cell:.2f}"

    print(f"{title:22}" + "".join(f"{text(cell):>16}" for cell in cells), flush=True)


def parse() -> tuple[list[str], list[str], argparse.Namespace]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", default="", help="workloads whose names hold one of these words")
    parser.add_argument("--who", help=f"some of {','.join(CONTESTANTS)}")
    parser.add_argument("--seconds", type=float, default=1.0, help="how long to time each cell")
    parser.add_argument("--installed", action="store_true", help="leave out those that are not")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the ratios in")
    options = parser.parse_args()
    installed = [name for name, contestant in CONTESTANTS.items() if contestant.is_installed]
    who = options.who.split(",") if options.who else installed
    who = [name for name in who if name in installed or not options.installed]
    if absent := [name for name in who if name not in installed]:
        parser.error(f"{', '.join(absent)}: not among those installed, {', '.join(installed)}")
    workloads = [w for w in WORKLOADS if any(word in w for word in options.only.split(","))]
    if not workloads:
        parser.error(f"no workload matches {options.only!r}; they are {', '.join(WORKLOADS)}")
    return workloads, who, options


def main() -> int:
    workloads, who, options = parse()
    show("ms (first call, s)", [*who, *RATIOS])
    rows, faults = {}, False
    for workload in workloads:
        outcomes = race(workload, who, options.seconds)
        faults |= not all(isinstance(outcome, Run) for outcome in outcomes.values())
        rows[workload] = [ratio(outcomes, *sides) for sides in RATIOS.values()]
        show(workload, [*map(outcomes.get, who), *rows[workload]])
    for title, task in GROUPS.items():
        columns = zip(*[row for name, row in rows.items() if WORKLOADS[name].task is task])
        # A mean that left out a failure would flatter us.
        if means := [None if None in x else statistics.geometric_mean(x) for x in columns]:
            show(f"geomean, {title}", [*[""] * len(who), *means])
    if options.chart and not faults:
        from benchmarks.chart import draw

        draw(rows, options.chart)
    return int(faults)


if __name__ == "__main__":
    sys.exit(main())
