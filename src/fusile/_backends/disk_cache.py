"""Compiled code, kept between processes. A cache that cannot be used is simply left out."""

import hashlib
import os
import stat
import tempfile
from contextlib import suppress

from fusile._base import settings

_DIGEST_BYTES = 32


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def _is_private(status: os.stat_result) -> bool:
    """What is in the cache gets run, so nobody else may have been able to write it."""
    if not hasattr(os, "getuid"):
        return True
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def fetch(key: str) -> bytes | None:
    with suppress(OSError), open(settings.cache_dir / f"{key}.kernel", "rb") as file:
        digest, code = file.read(_DIGEST_BYTES), file.read()
        if _is_private(os.fstat(file.fileno())) and digest == _digest(key, code):
            return code
    return None


def keep(key: str, code: bytes) -> None:
    try:
        settings.cache_dir.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(".draft.kernel", dir=settings.cache_dir)
        try:
            with open(descriptor, "wb") as file:
                file.write(_digest(key, code) + code)
            os.replace(draft, settings.cache_dir / f"{key}.kernel")
        except BaseException:
            os.unlink(draft)
            raise
    except OSError as failure:
        settings.log(f"cannot write to the cache: {failure}")
