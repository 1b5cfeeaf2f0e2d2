"""A zip archive of networks and parameters. Nothing is ever extracted to the disk."""

import io
import zipfile
import zlib
from typing import Any

from fusile.compat._common import files, hdf5

SIGNATURE = b"PK"
_FAILURES = zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError


def write(path: Any, parts: dict[str, bytes]) -> None:
    contents = io.BytesIO()
    with zipfile.ZipFile(contents, "w") as archive:
        for name, part in {"nnp_version.txt": b"0.1\n", **parts}.items():
            archive.writestr(name, part)
    files.write(path, [contents.getbuffer()])


def members(source: files.Reader, suffixes: tuple[str, ...]) -> list[bytes]:
    """The contents of those with these suffixes, apart from solvers' states."""
    room = hdf5.BEST_RATIO * source.left
    try:
        with zipfile.ZipFile(io.BytesIO(source.rest())) as archive:
            found = [x for x in archive.infolist() if x.filename.endswith(suffixes)]
            found = [x for x in found if "_optimizer." not in x.filename]
            if not found:
                raise ValueError(f"it has no {' or '.join(suffixes)} file")
            is_plain = all(x.compress_type in (0, zipfile.ZIP_DEFLATED) for x in found)
            if not is_plain or sum(x.file_size for x in found) > room:
                raise ValueError("its members are larger than it could hold")
            return [archive.open(x).read(x.file_size + 1) for x in found]
    except _FAILURES as failure:
        source.fail(f"it is not an nnp archive, or is cut short or damaged ({failure})")
