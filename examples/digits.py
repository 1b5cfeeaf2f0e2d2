"""Train a classifier and a variational autoencoder on scikit-learn's 8x8 handwritten digits."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fusile as fs
from fusile import Tensor, nn
from fusile.nn.functional import cross_entropy

PIXELS, LATENTS, BATCH = 64, 8, 64


def perceptron(inputs: int, outputs: int, width: int = 256) -> nn.Sequential:
    hidden = [nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()]
    return nn.Sequential(*hidden, nn.Linear(width, outputs))


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = perceptron(PIXELS, 10)

    def forward(self, x: Tensor) -> Tensor:
        if self.training:  # noise keeps it from learning so few images by heart
            x = fs.random.normal(x, 0.2)
        return self.layers(x)

    def loss(self, x: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(self(x), labels, label_smoothing=0.1)


class Autoencoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = perceptron(PIXELS, 2 * LATENTS)
        self.decoder = perceptron(LATENTS, PIXELS)

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and the standard deviation of each image's code."""
        mean, log_std = self.encoder(x).chunk(2, axis=1)
        return mean, fs.exp(log_std)

    def decode(self, z: Tensor) -> Tensor:
        return fs.sigmoid(self.decoder(z))

    def loss(self, x: Tensor) -> Tensor:
        """The negative evidence lower bound, up to a constant, for pixels with Gaussian noise."""
        mean, std = self.encode(x)
        z = fs.random.normal(mean, std)
        misfit = fs.sum((x - self.decode(z)) ** 2 / (2 * 0.15**2), axis=1)
        divergence = fs.sum((mean**2 + std**2 - 1) / 2 - fs.log(std), axis=1)
        return fs.mean(misfit + divergence)


def train(model: nn.Module, *data: Tensor, epochs: int, lr: float = 3e-3) -> None:
    optimizer = fs.optim.Adam(model.parameters(), lr)

    @fs.jit
    def step(rows: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = model.loss(*[column[rows] for column in data])
        loss.backward()
        optimizer.step()
        return loss.detach()

    size = len(data[0])
    for epoch in range(1, epochs + 1):
        order = fs.random.permutation(size)
        losses = [step(order[start : start + BATCH]) for start in range(0, size, BATCH)]
        optimizer.param_groups[0]["lr"] = lr * (1 - epoch / epochs)
        if epoch == 1 or epoch % 10 == 0:
            loss = np.mean([loss.item() for loss in losses])
            print(f"  epoch {epoch:3}/{epochs}  loss {loss:7.3f}", flush=True)
    model.eval()


def draw(panels: dict[str, Tensor], path: Path, columns: int = 20) -> None:
    """One titled grid of digits for each entry."""
    heights = [len(images) // columns for images in panels.values()]
    figure = Figure(figsize=(10, 0.5 * sum(heights) + 0.4 * len(panels)), layout="constrained")
    for axes, (title, images) in zip(
        figure.subplots(len(panels), height_ratios=heights), panels.items()
    ):
        tiles = fs.pad(images.reshape(-1, columns, 8, 8), [(0, 0), (0, 0), (1, 1), (1, 1)])
        grid = tiles.swapaxes(1, 2).reshape(-1, columns * 10)
        axes.imshow(np.asarray(grid), cmap="gray_r", vmin=0, vmax=1, interpolation="nearest")
        axes.set(xticks=[], yticks=[])
        axes.set_title(title, loc="left")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="for the weights, noise and batches")
    parser.add_argument("--picture", type=Path, default=Path("output/digits.png"))
    options = parser.parse_args()
    fs.manual_seed(options.seed)

    images, labels = load_digits(return_X_y=True)
    images = (images / 16).astype("float32")
    split = train_test_split(images, labels, test_size=0.25, stratify=labels, random_state=0)
    x, x_held, y, y_held = map(fs.asarray, split)

    print(f"Classifier, on {len(x)} digits")
    classifier = Classifier()
    train(classifier, x, y, epochs=60)

    print("Variational autoencoder")
    autoencoder = Autoencoder()
    train(autoencoder, x, epochs=100)

    with fs.no_grad():
        right = fs.sum(fs.argmax(classifier(x_held), axis=1) == y_held).item()
        shown = fs.concat([x_held[y_held == digit][:2] for digit in range(10)])
        codes, _ = autoencoder.encode(shown)
        panels = {
            "Held-out digits": shown,
            f"Their reconstructions from {LATENTS} numbers": autoencoder.decode(codes),
            "Samples: decoded random codes": autoencoder.decode(fs.random.randn(80, LATENTS)),
        }
    draw(panels, options.picture)
    print(f"Held-out accuracy: {right / len(x_held):.1%} ({right} of {len(x_held)})")
    print(f"Reconstructions and samples: {options.picture}")


if __name__ == "__main__":
    main()
