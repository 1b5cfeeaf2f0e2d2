"""RecordIO: a file of byte strings, and the header that gives each a label.

A record is a mark, a length and the bytes, padded to four. Where the bytes hold the mark at a
multiple of four, the record is split into parts there, and the mark is left out.
"""

import io
import numbers
import os
import struct
from typing import Any, NamedTuple, NoReturn

import numpy as np

from fusile.compat._common import files, pictures
from fusile.compat.mxnet import _drafts
from fusile.compat.mxnet.base import MXNetError

__all__ = [
    "IRHeader",
    "MXIndexedRecordIO",
    "MXRecordIO",
    "pack",
    "pack_img",
    "unpack",
    "unpack_img",
]

_MARK = 0xCED7230A
_MARK_BYTES = struct.pack("<I", _MARK)
_LENGTH_BITS = 29
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_HEADER = struct.Struct("<IfQQ")


def _framed(contents: bytes) -> bytes:
    if (size := len(contents)) >> _LENGTH_BITS:
        raise MXNetError(f"a record must be shorter than 512 MiB, got {size} bytes")
    marks = (4 * np.flatnonzero(np.frombuffer(contents, "<u4", size // 4) == _MARK)).tolist()
    kinds, parts = [_FIRST, *[_MIDDLE] * (len(marks) - 1), _LAST] if marks else [_WHOLE], []
    for kind, start, end in zip(kinds, [0, *[k + 4 for k in marks]], [*marks, size]):
        head = struct.pack("<II", _MARK, kind << _LENGTH_BITS | end - start)
        parts += [head, contents[start:end], bytes(-end % 4)]
    return b"".join(parts)


class MXRecordIO:
    """Reads or writes records in turn. A reader may be shared with forked workers.

    An old file stays until its writer is closed or dropped, or this process reads it or ends.
    """

    is_open = False

    def __init__(self, uri: Any, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f"the flag must be 'r' or 'w', got {flag!r}")
        self.uri, self.flag, self.writable = files.expanded(uri), flag, flag == "w"
        self.open()

    def open(self) -> None:
        self._position = 0
        self._attach()

    def _paths(self) -> list[Any]:
        return [self.uri]

    def _attach(self) -> None:
        try:
            if self.writable:
                self._draft = _drafts.Draft(*self._paths())
            else:
                _drafts.finish(self.uri)
                self._file = open(self.uri, "rb")  # noqa: SIM115
        except OSError as cause:
            raise MXNetError(f"cannot open {self.uri!r}: {cause.strerror}") from cause
        self.is_open, self.pid = True, os.getpid()

    def _require(self, flag: str) -> None:
        if not self.is_open or flag != self.flag:
            raise MXNetError(f"{self.uri!r} is not open with the flag {flag!r}")

    def close(self) -> None:
        was_open, self.is_open = self.is_open, False
        if was_open and self.writable:
            self._draft.finish()
        elif was_open:
            self._file.close()

    def __del__(self) -> None:
        self.close()

    def reset(self) -> None:
        self.close()
        self.open()

    def __getstate__(self) -> dict[str, Any]:
        if self.writable:
            raise MXNetError("a RecordIO file that is being written cannot be pickled")
        return {key: value for key, value in vars(self).items() if key != "_file"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, is_open=False)
        if state["is_open"]:
            self._attach()

    def tell(self) -> int:
        return self._position

    def write(self, buf: bytes) -> None:
        self._append(_framed(bytes(buf)))

    def _append(self, record: bytes, *others: bytes) -> None:
        """The others go to the files after the first."""
        self._require("w")
        try:
            self._draft.write(record, *others)
        except OSError as cause:
            raise MXNetError(f"cannot write {self.uri!r}: {cause.strerror or cause}") from cause
        self._position += len(record)

    def read(self) -> bytes | None:
        """The next record, or None after the last."""
        self._require("r")
        if self.pid != os.getpid():  # a forked process shares its parent's place in the file
            self._attach()
        size, position = os.fstat(self._file.fileno()).st_size, self._position
        if position == size:
            return None
        parts: list[bytes] = []
        while True:
            if not 0 <= position <= size - 8:
                self._fail(position)
            self._file.seek(position)
            mark, word = struct.unpack("<II", self._file.read(8))
            kind, length = divmod(word, 1 << _LENGTH_BITS)
            expected = (_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST)
            if mark != _MARK or kind not in expected or position + 8 + length > size:
                self._fail(position)
            parts.append(self._file.read(length))
            position += 8 + length + -length % 4
            if kind in (_WHOLE, _LAST):
                self._position = position
                return _MARK_BYTES.join(parts)

    def _fail(self, position: int) -> NoReturn:
        cause = f"it is cut short or damaged, or is not RecordIO: no record is at byte {position}"
        raise MXNetError(f"cannot read {self.uri!r}: {cause}")


class MXIndexedRecordIO(MXRecordIO):
    """Each line of the index has a key, and its record's position."""

    def __init__(self, idx_path: Any, uri: Any, flag: str, key_type: Any = int) -> None:
        self.idx_path, self.key_type = files.located(idx_path), key_type
        super().__init__(uri, flag)

    def open(self) -> None:
        self.idx: dict[Any, int] = {}
        self.keys: list[Any] = []
        super().open()
        if not self.writable:
            self._read_index()

    def _paths(self) -> list[Any]:
        return [self.uri, self.idx_path]

    def _read_index(self) -> None:
        try:
            with open(self.idx_path, encoding="utf-8-sig") as lines:
                for line in filter(None, map(str.strip, lines)):
                    key, position = line.rsplit(None, 1)
                    self._note(key, int(position))
        except ValueError as cause:
            name = files.name_of(self.idx_path)
            raise MXNetError(f"cannot read {name!r} as keys and positions: {cause}") from None

    def _note(self, key: Any, position: int) -> None:
        self.keys.append(key := self.key_type(key))
        self.idx[key] = position

    def seek(self, idx: Any) -> None:
        self._position = self.idx[idx]

    def read_idx(self, idx: Any) -> bytes | None:
        self.seek(idx)
        return self.read()

    def write_idx(self, idx: Any, buf: bytes) -> None:
        position = self.tell()
        self.write(buf)
        self._append(b"", f"{self.key_type(idx)}\t{position}\n".encode())
        self._note(idx, position)


class IRHeader(NamedTuple):
    """If the label is an array, the flag is its length."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: Any, s: bytes) -> bytes:
    _, label, *ids = header
    if isinstance(label, numbers.Number):
        return _HEADER.pack(0, label, *ids) + s
    label = np.asarray(label, "<f4")
    return _HEADER.pack(label.size, 0, *ids) + label.tobytes() + s


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    reader = files.Reader(s, "the record", MXNetError)
    header = IRHeader(*_HEADER.unpack(reader.take(_HEADER.size)))
    if header.flag:
        header = header._replace(label=reader.array([header.flag], "<f4"))
    return header, s[reader.position :]


def pack_img(header: Any, img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """The channels are blue, green and red, as in OpenCV."""
    pixels = _swapped(np.clip(np.asarray(img), 0, 255).astype(np.uint8))
    how = {"compress_level": min(quality, 9)} if img_fmt.lower() == ".png" else {"quality": quality}
    return pack(header, pictures.encoded(pixels, img_fmt, **how))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Any]:
    """`iscolor` is 1 for three channels, 0 for grey, and -1 for what the image has."""
    header, encoded = unpack(s)
    try:
        image = pictures.pillow().open(io.BytesIO(encoded))
        if iscolor >= 0 or image.mode not in ("L", "RGB", "RGBA"):
            image = image.convert("RGB" if iscolor else "L")
        return header, _swapped(np.array(image))
    except OSError as cause:
        raise MXNetError(f"the record does not hold a whole image: {cause}") from None


def _swapped(pixels: Any) -> Any:
    """Exchanges red and blue."""
    if pixels.ndim == 2 or pixels.shape[2] == 1:
        return pixels.reshape(pixels.shape[:2])
    return pixels[..., [2, 1, 0, 3][: pixels.shape[2]]]
