"""Train a convolutional network to read digits that lie anywhere on a noisy canvas."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import fusile as fs
from fusile import Tensor, nn
from fusile.nn.functional import cross_entropy

SIDE, BATCH = 16, 64


def scatter(digits: Tensor) -> Tensor:
    """Each 8x8 digit at a random place on a canvas of its own."""
    margin = SIDE - 8
    padded = fs.pad(digits, [(0, 0), (margin, margin), (margin, margin)])
    rows, columns = fs.random.randint(margin + 1, size=(2, len(digits), 1)) + fs.arange(SIDE)
    canvases = padded[fs.arange(len(digits))[:, None, None], rows[:, :, None], columns[:, None]]
    return fs.random.normal(canvases[:, None], 0.15)


def convnet() -> nn.Sequential:
    def block(inputs: int, outputs: int) -> list[nn.Module]:
        convolution = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]

    features = [*block(1, 16), *block(16, 32), nn.MaxPool2d(2), *block(32, 64)]
    return nn.Sequential(*features, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(64, 10))


def draw(losses: list[float], images: Tensor, guesses: Tensor, labels: Tensor, path: Path) -> None:
    figure = Figure(figsize=(12, 4.8), layout="constrained")
    left, right = figure.subfigures(1, 2, width_ratios=(1, 1.8))
    curve = left.subplots()
    curve.semilogy(losses, linewidth=0.8)
    curve.set(title="Training", xlabel="step", ylabel="cross-entropy")
    right.suptitle("Held-out digits as read, with mistakes first")
    for axes, k in zip(right.subplots(4, 8).flat, fs.argsort((guesses == labels).long())):
        guess, label = guesses[k].item(), labels[k].item()
        axes.imshow(np.asarray(images[k, 0]), "gray_r", vmin=0, vmax=1)
        title, colour = (guess, "black") if guess == label else (f"{guess}, not {label}", "red")
        axes.set_title(title, color=colour, fontsize=10)
        axes.set(xticks=[], yticks=[])
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=600)
    parser.add_argument("--picture", type=Path, default=Path("output/convnet.png"))
    options = parser.parse_args()
    fs.manual_seed(0)

    digits = load_digits()
    images = (digits.images / 16).astype("float32")
    split = train_test_split(images, digits.target, stratify=digits.target, random_state=0)
    x, x_held, y, y_held = map(fs.asarray, split)

    model = convnet()
    optimizer = fs.optim.AdamW(model.parameters(), lr=0.01)
    schedule = fs.optim.lr_scheduler.CosineAnnealingLR(optimizer, options.steps)

    @fs.jit
    def step() -> Tensor:
        rows = fs.random.randint(len(x), size=BATCH)
        optimizer.zero_grad()
        loss = cross_entropy(model(scatter(x[rows])), y[rows])
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = []
    for k in range(1, options.steps + 1):
        losses.append(step().item())
        schedule.step()
        if k in (1, options.steps) or k % 100 == 0:
            print(f"  step {k:3}/{options.steps}  loss {losses[-1]:.3f}", flush=True)

    with fs.no_grad():
        canvases = scatter(x_held)
        guesses = fs.argmax(model.eval()(canvases), axis=1)
    print(f"Held-out accuracy: {fs.mean(guesses == y_held):.1%}")
    draw(losses, canvases, guesses, y_held, options.picture)
    print(f"The loss and some predictions: {options.picture}")


if __name__ == "__main__":
    main()
