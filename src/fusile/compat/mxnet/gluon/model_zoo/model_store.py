"""Finds weights that the original has downloaded. Nothing is downloaded here."""

import os
from pathlib import Path
from typing import Any

from fusile.compat.mxnet import _datasets


def get_model_file(name: str, root: Any = None) -> str:
    folder = Path(_datasets.folder(root, "models"))
    found = [*folder.glob(f"{name}-{'[0-9a-f]' * 8}.params"), *folder.glob(f"{name}.params")]
    if not found:
        raise FileNotFoundError(f"there are no weights for {name}; put {name}.params in {folder}")
    return str(max(found, key=os.path.getmtime))
