"""Train a small denoising diffusion model on scikit-learn's 8x8 digits, and draw new ones."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import fusile as fs
from fusile import Tensor, nn
from fusile.recipes import sinusoidal_embedding

PIXELS, WIDTH, BATCH, LEVELS = 64, 192, 128, 100


def signal(level: Tensor) -> Tensor:
    """The share of an image's variance that is left at a level of noise from 0 to `LEVELS`."""
    return fs.cos(0.995 * level / LEVELS * fs.pi / 2) ** 2


class Denoiser(nn.Module):
    """Guesses the clean image from a noisy one, its level of noise and its digit."""

    def __init__(self) -> None:
        super().__init__()
        self.image, self.level = nn.Linear(PIXELS, WIDTH), nn.Linear(32, WIDTH)
        self.digit = nn.Embedding(10, WIDTH)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH))
            for _ in range(3)
        )
        self.out = nn.Linear(WIDTH, PIXELS)

    def forward(self, x: Tensor, level: Tensor, digits: Tensor) -> Tensor:
        context = self.level(sinusoidal_embedding(level[:, 0], 32)) + self.digit(digits)
        h = self.image(x)
        for block in self.blocks:
            h = h + block(h + context)
        return self.out(h)

    def loss(self, clean: Tensor, digits: Tensor) -> Tensor:
        level = fs.random.randint(1, LEVELS + 1, (len(clean), 1))
        noisy = fs.random.normal(fs.sqrt(signal(level)) * clean, fs.sqrt(1 - signal(level)))
        return fs.mean((self(noisy, level, digits) - clean) ** 2)

    @fs.no_grad()
    def sample(self, digits: Tensor) -> Tensor:
        """The images at every level, from pure noise to clean (Ho et al., 2020)."""

        def denoise(x: Tensor, level: Tensor) -> tuple[Tensor, Tensor]:
            clean = fs.clip(self(x, level, digits), -1, 1)
            now, then = signal(level), signal(level - 1)
            beta = 1 - now / then
            mean = (fs.sqrt(then) * beta * clean + fs.sqrt(1 - beta) * (1 - then) * x) / (1 - now)
            x = fs.random.normal(mean, fs.sqrt(beta * (1 - then) / (1 - now)))
            return x, x

        levels = fs.arange(LEVELS, 0, -1).reshape(-1, 1, 1)
        return fs.scan(denoise, fs.random.randn(len(digits), PIXELS), levels)[1]


def draw(panels: dict[str, Tensor], path: Path) -> None:
    """One titled grid for each array of shape (rows, columns, pixels)."""
    figure = Figure(figsize=(11, 5.8), layout="constrained")
    for axes, (title, images) in zip(figure.subplots(1, len(panels)), panels.items()):
        tiles = fs.pad(images.reshape(10, 10, 8, 8) + 1, [(0, 0), (0, 0), (1, 1), (1, 1)])
        axes.imshow(np.asarray(tiles.swapaxes(1, 2).reshape(100, 100)), "gray_r", vmin=0, vmax=2)
        axes.set(title=title, xticks=[], yticks=[])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--picture", type=Path, default=Path("output/diffusion.png"))
    options = parser.parse_args()
    fs.manual_seed(0)

    images, digits = load_digits(return_X_y=True)
    images, digits = fs.asarray(images / 8 - 1, fs.float32), fs.asarray(digits)
    model = Denoiser()
    optimizer = fs.optim.AdamW(model.parameters(), lr=3e-3)
    schedule = fs.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)

    @fs.jit
    def step() -> Tensor:
        rows = fs.random.randint(len(images), size=BATCH)
        optimizer.zero_grad()
        loss = model.loss(images[rows], digits[rows])
        loss.backward()
        optimizer.step()
        return loss.detach()

    for k in range(1, options.steps + 1):
        loss = step()
        schedule.step()
        if k in (1, options.steps) or k % 500 == 0:
            print(f"  step {k:4}/{options.steps}  loss {loss:.3f}", flush=True)

    history = model.sample(fs.arange(100) // 10)
    stages = history[LEVELS // 10 - 1 :: LEVELS // 10, ::10].swapaxes(0, 1)
    draw({"From noise to a digit": stages, "Ten samples of each": history[-1]}, options.picture)
    print(f"Samples: {options.picture}")


if __name__ == "__main__":
    main()
