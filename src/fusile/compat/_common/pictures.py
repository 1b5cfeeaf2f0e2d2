"""Pictures, by way of Pillow."""

import io
from typing import Any

from fusile.compat._common import missing


def pillow(module: str = "Image") -> Any:
    return missing.extra(f"PIL.{module}", "images")


def encoded(pixels: Any, suffix: str, **options: Any) -> bytes:
    """The contents of a file with this suffix, from bytes of shape (height, width[, channels])."""
    if (kind := pillow().registered_extensions().get(suffix.lower())) is None:
        raise ValueError(f"{suffix!r} is not a known kind of picture")
    picture = pillow().fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    picture.save(contents := io.BytesIO(), kind, **options)
    return contents.getvalue()
