"""Published checkpoints, from the folder where the original keeps them. Nothing is downloaded."""

import os
import urllib.parse
from pathlib import Path
from typing import Any

from fusile.compat.torch.serialization import load


def load_url(url: str, model_dir: Any = None, map_location: Any = None) -> Any:
    home = os.environ.get("TORCH_HOME", "~/.torch")
    folder = Path(model_dir or os.environ.get("TORCH_MODEL_ZOO", Path(home, "models")))
    path = folder.expanduser() / Path(urllib.parse.urlparse(url).path).name
    if not path.is_file():
        raise FileNotFoundError(f"fusile's torch dialect downloads nothing; save {url} as {path}")
    return load(path, map_location)
