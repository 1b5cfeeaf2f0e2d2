"""Published checkpoints, kept in the folder where the original keeps them."""

import hashlib
import os
import re
import urllib.parse
from pathlib import Path
from typing import Any

from fusile.compat._common import downloads
from fusile.compat.torch.serialization import load


def load_url(url: str, model_dir: Any = None, map_location: Any = None) -> Any:
    """A name such as `net-5c106cde.pth` has the start of the file's SHA-256, which is checked."""
    home = os.environ.get("TORCH_HOME", "~/.torch")
    folder = Path(model_dir or os.environ.get("TORCH_MODEL_ZOO", Path(home, "models"))).expanduser()
    path = folder / Path(urllib.parse.urlparse(url).path).name
    if not path.is_file():
        folder.mkdir(parents=True, exist_ok=True)
        downloads.fetch(url, path)
        promised = re.search(r"-([0-9a-f]{8,})\.", path.name)
        if promised and not hashlib.sha256(path.read_bytes()).hexdigest().startswith(promised[1]):
            path.unlink()
            raise RuntimeError(f"{url} does not have the hash that its name promises")
    return load(path, map_location)
