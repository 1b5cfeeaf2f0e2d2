"""Growth of resident memory over many small training steps with a running total that is not read.

python -m benchmarks.memory [STEPS]
"""

import os
import subprocess
import sys

import fusile as fs
from fusile import nn, optim

SETTLED = 1000  # steps


def resident_megabytes() -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(os.getpid())])) * 1024 / 1e6


def growth(steps: int, jit: bool) -> float:
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))
    optimizer = optim.Adam(model.parameters())

    def step(x, labels):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    function, total = fs.jit(step) if jit else step, 0
    for k in range(steps):
        total = total + function(fs.random.randn(8, 8), fs.random.randint(0, 4, (8,)))
        if k == SETTLED:
            settled = resident_megabytes()
    return resident_megabytes() - settled


if __name__ == "__main__":
    steps, *way = sys.argv[1:] or ["100000"]
    if way:
        print(f"{way[0]:6} grew {growth(int(steps), way == ['jit']):.1f} MB after step {SETTLED}")
    else:
        for name in ("jit", "plain"):
            subprocess.run([sys.executable, "-m", "benchmarks.memory", steps, name], check=True)
