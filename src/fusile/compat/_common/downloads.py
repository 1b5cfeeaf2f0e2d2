"""Downloads that a program asks for. Only a whole file is ever kept."""

import sys
from collections.abc import Callable, Iterator
from typing import Any

from fusile.compat._common import files

_PATIENCE = 60  # seconds of silence


def fetch(url: str, path: Any, retries: int = 0, check: Callable[[str], Any] | None = None) -> None:
    """`check` is given the new file, and may raise an error. Then `path` stays as it was."""
    import http.client  # these two are slow to import
    import urllib.request

    def receive(fresh: str) -> None:
        for left in reversed(range(retries + 1)):
            print(f"Downloading {url}", file=sys.stderr)
            try:
                with urllib.request.urlopen(url, timeout=_PATIENCE) as reply:
                    files.write(fresh, _pieces(reply))
                break
            except (OSError, http.client.HTTPException) as failure:
                if not left:
                    raise OSError(f"cannot download {url} to {path}: {failure}") from None
        if check is not None:
            check(fresh)

    files.write_by(path, receive)


def _pieces(reply: Any) -> Iterator[bytes]:
    while piece := reply.read(1 << 20):
        yield piece
    if getattr(reply, "length", None):
        raise OSError(f"its last {reply.length} bytes did not come")
