"""Fit a Gaussian process to noisy samples of a curve by maximising the marginal likelihood."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import fusile as fs
from fusile import Tensor
from fusile.recipes import GaussianProcess

NOISE = 0.15


def curve(x: Tensor) -> Tensor:
    return fs.sin(2 * x[:, 0]) + 0.5 * fs.cos(5 * x[:, 0])


@fs.no_grad()
def draw(axes: Axes, process: GaussianProcess, x: Tensor, y: Tensor, title: str) -> None:
    grid = fs.linspace(-4, 4, 300, dtype=x.dtype)[:, None]
    mean, variance = process.predict(x, y, grid)
    t, mean, band = map(np.asarray, (grid[:, 0], mean, 2 * fs.sqrt(variance)))
    axes.fill_between(t, mean - band, mean + band, alpha=0.25, label="two standard deviations")
    axes.plot(t, mean, label="posterior mean")
    axes.plot(t, np.asarray(curve(grid)), "--", color="gray", label="true curve")
    axes.plot(np.asarray(x), np.asarray(y), "k.", label="observations")
    axes.set(xlim=(-4, 4), ylabel="y")
    axes.set_title(f"{title}: log-likelihood {process(x, y):.1f}", loc="left")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--picture", type=Path, default=Path("output/gaussian_process.png"))
    options = parser.parse_args()
    fs.manual_seed(0)

    x = fs.random.uniform(-2.5, 2.5, (70, 1), dtype=fs.float64)
    x = x + 0.6 * fs.sign(x)  # leaves a gap in the middle
    y = fs.random.normal(curve(x), NOISE)

    process = GaussianProcess(lengthscale=1.5, noise=0.1).double()
    optimizer = fs.optim.Adam(process.parameters(), lr=0.05)
    figure = Figure(figsize=(9, 6.5), layout="constrained")
    before, after = figure.subplots(2, sharex=True, sharey=True)
    draw(before, process, x, y, "The first guess")

    for k in range(1, options.steps + 1):
        optimizer.zero_grad()
        loss = -process(x, y)
        loss.backward()
        optimizer.step()
        if k in (1, options.steps) or k % 25 == 0:
            print(f"  step {k:4}/{options.steps}  loss {loss:8.3f}", flush=True)

    draw(after, process, x, y, "With learned length scale, variance and noise")
    after.set_xlabel("x")
    before.legend(loc="lower center", ncols=4)
    options.picture.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.picture, dpi=120)
    print(f"Length scale: {fs.exp(process.log_lengthscale):.3f}")
    print(f"Noise: {fs.exp(process.log_noise / 2):.3f}, against a true {NOISE}")
    print(f"The posterior: {options.picture}")


if __name__ == "__main__":
    main()
