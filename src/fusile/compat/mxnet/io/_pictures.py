"""What `ImageRecordIter` reads, and does to each picture, which is (height, width, channels)."""

import math
import random
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusile.compat._common import pictures
from fusile.compat.mxnet import image
from fusile.compat.mxnet.image._pixels import like, saturated


class Records(image.ImageIter):
    """Two with equal seeds keep in step, as those for pictures and for their masks must."""

    _orders: Any = None

    def __init__(self, *args: Any, seed: int = 0, seed_aug: int | None = None, **options: Any):
        self._orders = np.random.default_rng(seed % 2**32)
        self._changes = None if seed_aug is None else np.random.default_rng(seed_aug % 2**32)
        super().__init__(*args, **options)

    def _take(self, rows: Any) -> tuple[list[Any], list[Any]]:
        if self._changes is None:
            return super()._take(rows)
        before = random.getstate(), np.random.get_state()  # which the augmenters draw from
        random.seed(seed := int(self._changes.integers(2**32)))
        np.random.seed(seed)
        try:
            return super()._take(rows)
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])

    def _part(self, keys: list[Any], index: int, count: int) -> list[Any]:
        """Unlike its base's, the parts leave no record out."""
        return np.array_split(keys, count)[index].tolist()


def _within(bound: float) -> float:
    return random.uniform(-bound, bound)


@dataclass
class Changes:
    """The fields are the iterator's options, in the order in which they act."""

    size: tuple[int, int]  # the width and the height that come out
    inter_method: int = 1
    fill_value: int = 255
    resize: int = -1
    rotate: int = -1
    max_rotate_angle: int = 0
    max_shear_ratio: float = 0
    min_random_scale: float = 1
    max_random_scale: float = 1
    min_aspect_ratio: float | None = None
    max_aspect_ratio: float = 0
    min_img_size: float = 0
    max_img_size: float = 1e10
    pad: int = 0
    random_resized_crop: bool = False
    min_random_area: float = 1
    max_random_area: float = 1
    min_crop_size: int = -1
    max_crop_size: int = -1
    rand_crop: bool = False
    brightness: float = 0
    contrast: float = 0
    saturation: float = 0
    random_h: int = 0
    random_s: int = 0
    random_l: int = 0
    pca_noise: float = 0
    mean: Any = 0
    max_random_contrast: float = 0
    max_random_illumination: float = 0
    scale: Any = 1
    mirror: bool = False
    rand_mirror: bool = False

    def __call__(self, x: Any) -> Any:
        if self.resize > 0:
            x = image.resize_short(x, self.resize, self.inter_method)
        x = self._warped(x)
        if self.pad > 0:
            pad = self.pad
            x = image.copyMakeBorder(x, pad, pad, pad, pad, value=self.fill_value)
        y = self._recoloured(self._cropped(x)) - self.mean
        y = y * (1 + _within(self.max_random_contrast)) + _within(self.max_random_illumination)
        is_mirrored = self.mirror or (self.rand_mirror and random.random() < 0.5)
        return like(x, (y[:, :: -1 if is_mirrored else 1] * self.scale).astype(np.float32))

    def _ratios(self) -> tuple[float, float]:
        least, most = self.min_aspect_ratio, self.max_aspect_ratio
        return (1 - most, 1 + most) if least is None else (least, most)

    def _warped(self, x: Any) -> Any:
        """Stretched, turned and sheared about its centre."""
        zoom = random.uniform(self.min_random_scale, self.max_random_scale)
        ratio = 1 if self.random_resized_crop else random.uniform(*self._ratios())
        angle = math.radians(self.rotate if self.rotate > 0 else _within(self.max_rotate_angle))
        shear, old = _within(self.max_shear_ratio), np.array(x.shape[1::-1])
        new = np.clip(zoom * old, self.min_img_size, self.max_img_size)
        if (zoom, ratio, angle, shear) == (1, 1, 0, 0) and (new == old).all():
            return x
        turn = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        back = np.linalg.inv(np.array([[1, shear * ratio], [0, ratio]]) @ turn)
        back *= (1 + ratio) / (2 * zoom)
        # Pillow's positions are those of pixels' corners, and the original's of their centres.
        matrix = np.column_stack([back, (old + 1 - back @ (new + 1)) / 2]).ravel().tolist()
        pillow, pixels = pictures.pillow(), x.asnumpy()
        method = {0: pillow.NEAREST, 2: pillow.BICUBIC}.get(self.inter_method, pillow.BILINEAR)
        how = tuple(map(int, new)), pillow.AFFINE, matrix, method, 1, self.fill_value
        planes = [pillow.fromarray(plane).transform(*how) for plane in np.moveaxis(pixels, 2, 0)]
        return like(x, np.dstack(planes))

    def _cropped(self, x: Any) -> Any:
        method, size = self.inter_method, self.size
        crop = image.random_crop if self.rand_crop else image.center_crop
        areas = self.min_random_area, self.max_random_area
        if self.random_resized_crop and (*areas, *self._ratios()) != (1, 1, 1, 1):
            return image.random_size_crop(x, size, areas, self._ratios(), method)[0]
        if self.max_crop_size > 0:
            side = random.randint(self.min_crop_size, self.max_crop_size)
            return image.imresize(crop(x, (side, side))[0], size[0], size[1], method)
        height, width = x.shape[:2]
        if (growth := max(size[0] / width, size[1] / height)) > 1:
            width, height = max(int(growth * width), size[0]), max(int(growth * height), size[1])
            x = image.imresize(x, width, height, method)
        return crop(x, size)[0]

    def _recoloured(self, x: Any) -> Any:
        if self.brightness or self.contrast or self.saturation:
            jitter = image.ColorJitterAug(self.brightness, self.contrast, self.saturation)
            x = like(x, saturated(jitter(x).asnumpy(), np.uint8))
        if self.random_h or self.random_s or self.random_l:
            shifts = self.random_h / 180, self.random_s / 255, self.random_l / 255
            x = like(
                x, saturated(255 * shifted(x.asnumpy() / 255, *map(_within, shifts)), np.uint8)
            )
        if self.pca_noise:
            return image.LightingAug(self.pca_noise)(x).asnumpy().clip(0, 255)
        return x.asnumpy()


def shifted(rgb: Any, hue: float, saturation: float, lightness: float) -> Any:
    """Add to each colour's coordinates in HSL. All run from 0 to 1, and are clipped there."""
    top, first = rgb.max(-1, keepdims=True), rgb.argmax(-1, keepdims=True)
    chroma = top - rgb.min(-1, keepdims=True)
    second, third = (np.take_along_axis(rgb, (first + k) % 3, -1) for k in (1, 2))
    h = (2 * first + (second - third) / np.maximum(chroma, 1e-9)) / 6 % 1
    light = top - chroma / 2
    s = chroma / np.maximum(1 - abs(2 * light - 1), 1e-9)
    h, s, light = (np.clip(x, 0, 1) for x in (h + hue, s + saturation, light + lightness))
    sector = (12 * h + [0, 8, 4]) % 12
    return light - s * np.minimum(light, 1 - light) * np.clip(3 - abs(sector - 6), -1, 1)
