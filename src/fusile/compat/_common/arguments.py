"""The originals take one value wherever they take several."""

from typing import Any


def listed(x: Any) -> list[Any]:
    return list(x) if isinstance(x, list | tuple) else [x]
