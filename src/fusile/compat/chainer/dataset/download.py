"""The folder where datasets are kept, which is Chainer's own, so that its downloads are reused."""

import hashlib
import os
from collections.abc import Callable
from typing import Any

from fusile.compat._common import downloads, files

_dataset_root = files.located(os.environ.get("CHAINER_DATASET_ROOT") or "~/.chainer/dataset")


def get_dataset_root() -> str:
    return _dataset_root


def set_dataset_root(path: str) -> None:
    global _dataset_root
    _dataset_root = files.located(path)


def get_dataset_directory(dataset_name: str, create_directory: bool = True) -> str:
    path = os.path.join(_dataset_root, dataset_name)
    if create_directory:
        os.makedirs(path, exist_ok=True)
    return path


def cache_or_load_file(
    path: str, creator: Callable[[str], Any], loader: Callable[[str], Any]
) -> Any:
    path = files.located(path)
    return loader(path) if os.path.exists(path) else files.write_by(path, creator)


def cached_download(url: str) -> str:
    name = hashlib.md5(url.encode(), usedforsecurity=False).hexdigest()
    path = os.path.join(get_dataset_directory("_dl_cache"), name)
    if not os.path.exists(path):
        downloads.fetch(url, path)
    return path
