"""The folder where datasets are kept, which is Chainer's own, so that its downloads are reused."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from typing import Any

_dataset_root = os.environ.get("CHAINER_DATASET_ROOT") or os.path.expanduser("~/.chainer/dataset")
_PATIENCE = 60  # seconds of silence


def get_dataset_root() -> str:
    return _dataset_root


def set_dataset_root(path: str) -> None:
    global _dataset_root
    _dataset_root = path


def get_dataset_directory(dataset_name: str, create_directory: bool = True) -> str:
    path = os.path.join(_dataset_root, dataset_name)
    if create_directory:
        os.makedirs(path, exist_ok=True)
    return path


def write_whole(path: str, write: Callable[[str], Any]) -> Any:
    """`write` is given another path with the same last part, and only a finished file is kept."""
    folder, name = os.path.split(os.path.abspath(path))
    os.makedirs(folder, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=folder) as scratch:
        result = write(os.path.join(scratch, name))
        os.replace(os.path.join(scratch, name), path)
    return result


def cache_or_load_file(
    path: str, creator: Callable[[str], Any], loader: Callable[[str], Any]
) -> Any:
    return loader(path) if os.path.exists(path) else write_whole(path, creator)


def cached_download(url: str) -> str:
    name = hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()
    path = os.path.join(_dataset_root, "_dl_cache", name)
    if not os.path.exists(path):
        write_whole(path, lambda target: _download(url, target))
    return path


def _download(url: str, path: str) -> None:
    import http.client  # these two are slow to import
    import urllib.request

    print(f"Downloading {url}", file=sys.stderr)
    try:
        with urllib.request.urlopen(url, timeout=_PATIENCE) as source, open(path, "wb") as file:
            shutil.copyfileobj(source, file)
            if file.tell() != int(source.headers.get("Content-Length", file.tell())):
                raise OSError("it was cut short")
    except (OSError, http.client.HTTPException) as failure:
        raise OSError(f"cannot download {url}: {failure}") from None
