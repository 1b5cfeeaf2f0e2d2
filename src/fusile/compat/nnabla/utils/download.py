"""Files from the web, kept in nnabla's own folder so that its downloads are reused."""

import os
from typing import Any

from fusile.compat._common import downloads


def get_data_home() -> str:
    folder = os.path.join(os.path.expanduser("~"), "nnabla_data")
    os.makedirs(folder, exist_ok=True)
    return folder


def download(
    url: str, output_file: Any = None, open_file: bool = True, allow_overwrite: bool = False
) -> Any:
    """A file that is there already is kept, unless `allow_overwrite`."""
    path = output_file or os.path.join(get_data_home(), url.rpartition("/")[2])
    if allow_overwrite or not os.path.isfile(path):
        downloads.fetch(url, path)
    return open(path, "rb") if open_file else None
