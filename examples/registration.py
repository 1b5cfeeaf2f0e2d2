"""Bend one point cloud onto another by kernel matching, with no pairing of their points."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import fusile as fs
from fusile import Tensor, nn
from fusile.recipes import kernel_matching_loss, rbf_kernel

TIME_STEPS, SMOOTHNESS = 5, 0.5


def flower(count: int, petals: float) -> Tensor:
    """Points spread evenly, like a sunflower's seeds, over a disc with five bulges."""
    k = fs.arange(count)
    angle = k * (fs.pi * (3 - 5**0.5))
    radius = fs.sqrt(k / count) * (1 + petals)
    points = fs.stack([radius * fs.cos(angle), radius * fs.sin(angle)], axis=1)
    return points[radius < 1 + petals * fs.cos(5 * angle)]


class Flow(nn.Module):
    """Carries points along a smooth velocity field that changes with time."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centres", 2 * flower(150, 0))
        self.pushes = nn.Parameter(fs.zeros((TIME_STEPS, *self.centres.shape)))

    def forward(self, x: Tensor) -> Tensor:
        for push in self.pushes:
            x = x + rbf_kernel(x, self.centres, SMOOTHNESS) @ push / TIME_STEPS
        return x

    def effort(self) -> Tensor:
        velocities = rbf_kernel(self.centres, self.centres, SMOOTHNESS) @ self.pushes
        return fs.sum(self.pushes * velocities) / TIME_STEPS


@fs.no_grad()
def draw(flow: Flow, source: Tensor, target: Tensor, path: Path) -> None:
    across = fs.stack(fs.meshgrid(fs.linspace(-2, 2, 200), fs.linspace(-2, 2, 21)), axis=-1)
    lines = fs.concat([across, across[..., ::-1]])
    figure = Figure(figsize=(11, 5.8), layout="constrained")
    panels = {"Before": (source, lines), "After": (flow(source), flow(lines))}
    for axes, (title, (points, grid)) in zip(figure.subplots(1, 2), panels.items()):
        axes.plot(*np.asarray(grid).T, color="0.8", linewidth=0.7, zorder=0)
        axes.scatter(*np.asarray(target).T, s=9, color="C1", label="target")
        axes.scatter(*np.asarray(points).T, s=5, color="C0", label="source")
        axes.set(title=title, aspect="equal", xlim=(-2, 2), ylim=(-2, 2))
        axes.legend(loc="upper left")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--picture", type=Path, default=Path("output/registration.png"))
    options = parser.parse_args()

    source, target = flower(1500, 0) - 0.3, flower(3500, 0.4) + 0.2
    flow = Flow()
    optimizer = fs.optim.Adam(flow.parameters(), lr=0.02)

    @fs.jit
    def step(lengthscale: float) -> Tensor:
        optimizer.zero_grad()
        mismatch = kernel_matching_loss(flow(source), target, lengthscale)
        (mismatch / lengthscale**2 + 1e-4 * flow.effort()).backward()
        optimizer.step()
        return mismatch.detach()

    print(f"{len(source)} points onto {len(target)}")
    for k in range(1, options.steps + 1):
        lengthscale = 0.1 ** (k / options.steps)  # the outline first, then the details
        loss = step(lengthscale)
        if k in (1, options.steps) or k % 50 == 0:
            print(
                f"  step {k:3}/{options.steps}  scale {lengthscale:.2f}  loss {loss:.2e}",
                flush=True,
            )

    before, after = (kernel_matching_loss(x, target, 0.1) for x in (source, flow(source)))
    draw(flow, source, target, options.picture)
    print(f"Mismatch left: {after / before:.2%}")
    print(f"The clouds and the bent grid: {options.picture}")


if __name__ == "__main__":
    main()
