"""Learn a relation with several answers for one input, with a mixture density network."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fusile as fs
from fusile import Tensor, nn
from fusile.recipes import MixtureDensity

WIDTH = 64


def observe(count: int) -> tuple[Tensor, Tensor]:
    """`x` is a noisy function of `y` that folds back, so `y` is no function of `x`."""
    y = fs.random.uniform(-2, 2, (count, 1))
    return fs.random.normal(0.7 * y + fs.sin(3.5 * y), 0.12), y


@fs.no_grad()
def draw(model: nn.Module, path: Path) -> None:
    x, y = observe(2000)
    grid = fs.linspace(-2.5, 2.5, 300)
    mixtures = model(grid[:, None])
    density = fs.exp(mixtures.log_prob(grid[:, None, None]))

    figure = Figure(figsize=(12, 4.3), layout="constrained")
    data, learned, sampled = figure.subplots(1, 3, sharex=True, sharey=True)
    data.plot(np.asarray(x), np.asarray(y), ".", markersize=2)
    data.plot(np.asarray(grid), np.asarray(mixtures.mean()), label="the mean of y given x")
    data.set(title="Data", xlabel="x", ylabel="y")
    data.legend(loc="upper left")
    extent = (-2.5, 2.5, -2.5, 2.5)
    learned.imshow(
        np.asarray(density), "Blues", vmax=3, origin="lower", extent=extent, aspect="auto"
    )
    learned.set(title="Learned density of y given x", xlabel="x")
    sampled.plot(np.asarray(x), np.asarray(model(x).sample()), ".", markersize=2)
    sampled.set(title="Samples", xlabel="x", xlim=extent[:2], ylim=extent[2:])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--picture", type=Path, default=Path("output/mixture_density.png"))
    options = parser.parse_args()
    fs.manual_seed(0)

    hidden = [nn.Linear(1, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh()]
    model = nn.Sequential(*hidden, MixtureDensity(WIDTH, 1, components=12))
    optimizer = fs.optim.Adam(model.parameters(), lr=0.004)
    schedule = fs.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)

    @fs.jit
    def step() -> Tensor:
        x, y = observe(512)
        optimizer.zero_grad()
        loss = -fs.mean(model(x).log_prob(y))
        loss.backward()
        optimizer.step()
        return loss.detach()

    for k in range(1, options.steps + 1):
        loss = step()
        schedule.step()
        if k in (1, options.steps) or k % 1000 == 0:
            print(f"  step {k:4}/{options.steps}  loss {loss:6.3f}", flush=True)

    draw(model, options.picture)
    print(f"Density and samples: {options.picture}")


if __name__ == "__main__":
    main()
