"""Classify an image with ResNet-18, using weights from the Hugging Face hub (47 MB)."""

import argparse
import json
from pathlib import Path

import numpy as np
from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure
from PIL import Image, ImageOps

import fusile as fs
from fusile import Tensor, nn

WEIGHTS, CLASS_NAMES = "timm/resnet18.a1_in1k", "microsoft/resnet-50"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of ImageNet's colours


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:
            shrink = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(shrink, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        y = fs.relu(self.bn1(self.conv1(x)))
        return fs.relu(self.bn2(self.conv2(y)) + self.downsample(x))


class ResNet18(nn.Module):
    """From He et al. (2016). The members' names are the checkpoint's."""

    def __init__(self, classes: int = 1000, width: int = 64) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = nn.Sequential(Block(width, width), Block(width, width))
        self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(n, 2 * n, stride=2), Block(2 * n, 2 * n))
            for n in (width, 2 * width, 4 * width)
        )
        self.fc = nn.Linear(8 * width, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(fs.relu(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(fs.mean(x, axis=(2, 3)))


def pretrained() -> tuple[ResNet18, list[str]]:
    """The model, and the names of its classes."""
    from huggingface_hub import hf_hub_download

    model = ResNet18()
    model.load_state_dict(fs.load(hf_hub_download(WEIGHTS, "model.safetensors")))
    names = json.loads(Path(hf_hub_download(CLASS_NAMES, "config.json")).read_bytes())["id2label"]
    return model.eval(), [names[str(k)].split(",")[0] for k in range(len(names))]


def classify(model: ResNet18, names: list[str], image: Image.Image, path: Path) -> None:
    """Print and draw the five likeliest classes of the image's central square."""
    square = ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), (224, 224))
    pixels = (fs.asarray(np.asarray(square)) / 255 - fs.asarray(MEAN)) / fs.asarray(STD)
    with fs.no_grad():
        logits = model(fs.moveaxis(pixels, 2, 0)[None])[0]
    chances, classes = (x.tolist() for x in fs.topk(fs.softmax(logits, 0), 5))
    for chance, k in zip(chances, classes):
        print(f"  {chance:6.1%}  {names[k]}")

    figure = Figure(figsize=(9, 3.6), layout="constrained")
    photo, bars = figure.subplots(1, 2)
    photo.imshow(square)
    photo.axis("off")
    drawn = bars.barh(range(5), chances, tick_label=[names[k] for k in classes])
    bars.bar_label(drawn, fmt="{:.1%}", padding=3)
    bars.set(title="ResNet-18's likeliest classes", xlabel="probability", xlim=(0, 1.15))
    bars.invert_yaxis()
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    portrait = get_sample_data("grace_hopper.jpg", asfileobj=False)
    parser.add_argument("image", nargs="?", default=portrait, help="Grace Hopper by default")
    parser.add_argument("--picture", type=Path, default=Path("output/resnet.png"))
    options = parser.parse_args()
    try:
        image = Image.open(options.image)
    except OSError as problem:
        parser.error(str(problem))

    print(f"Loading {WEIGHTS}", flush=True)
    classify(*pretrained(), image, options.picture)
    print(f"The image and its classes: {options.picture}")


if __name__ == "__main__":
    main()
