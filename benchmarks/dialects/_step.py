"""Prints the median seconds of one workload's step. It runs on the originals' old Pythons too."""

import runpy
import statistics
import sys
import time

if __name__ == "__main__":
    del sys.path[0]  # or the programs here would import in place of their frameworks
    path, name, seconds = sys.argv[1:]
    workloads = runpy.run_path(path)["WORKLOADS"]
    if name == "?":
        sys.exit(print("\t".join(workloads)))
    step, times = workloads[name](), []
    for _ in range(5):
        step()
    end = time.perf_counter() + float(seconds)
    while time.perf_counter() < end or len(times) < 5:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    print(statistics.median(times))
