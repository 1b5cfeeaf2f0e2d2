"""Races a dialect against its original, each workload in a process of its own."""

import argparse
import os
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.timing import ALLOCATOR

HERE = Path(__file__).parent


def last_line(launcher: list[str], *arguments: object) -> str:
    command = [*launcher, str(HERE / "_step.py"), *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | ALLOCATOR, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout.splitlines()[-1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.dialects", description=__doc__)
    parser.add_argument("dialect", choices=[x.stem for x in HERE.glob("[a-z]*.py")])
    parser.add_argument("--original", required=True, help="a Python that has the original")
    parser.add_argument("--seconds", type=float, default=3)
    options = parser.parse_args()
    program, ours = HERE / f"{options.dialect}.py", [sys.executable, "-m", "fusile", "run"]
    print(f"{'ms per step':28}{'original':>10}{'fusile':>10}{'ratio':>8}")
    ratios = []
    for name in last_line(ours, program, "?", 0).split("\t"):
        theirs, mine = (
            1e3 * float(last_line(launcher, program, name, options.seconds))
            for launcher in ([options.original], ours)
        )
        ratios.append(theirs / mine)
        print(f"{name:28}{theirs:10.2f}{mine:10.2f}{ratios[-1]:8.2f}", flush=True)
    print(f"{'geomean':48}{statistics.geometric_mean(ratios):8.2f}")


if __name__ == "__main__":
    main()
