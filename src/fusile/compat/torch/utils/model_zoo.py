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
    promised = re.search(r"-([0-9a-f]{8,})\.", path.name)

    def check(fresh: str) -> None:
        digest = hashlib.sha256(Path(fresh).read_bytes()).hexdigest()
        if promised and not digest.startswith(promised[1]):
            raise RuntimeError(f"{url} does not have the hash that its name promises")

    if not path.is_file():
        downloads.fetch(url, path, check=check)
    return load(path, map_location)
