"""Downloads that a program asks for. Only a whole file is ever kept."""

import sys
from collections.abc import Iterator
from typing import Any

from fusile.compat._common import files

_PATIENCE = 60  # seconds of silence


def fetch(url: str, path: Any) -> None:
    import http.client  # these two are slow to import
    import urllib.request

    print(f"Downloading {url}", file=sys.stderr)
    try:
        with urllib.request.urlopen(url, timeout=_PATIENCE) as reply:
            files.write(path, _pieces(reply))
    except (OSError, http.client.HTTPException) as failure:
        raise OSError(f"cannot download {url} to {path}: {failure}") from None


def _pieces(reply: Any) -> Iterator[bytes]:
    while piece := reply.read(1 << 20):
        yield piece
    if getattr(reply, "length", None):
        raise OSError(f"its last {reply.length} bytes did not come")
