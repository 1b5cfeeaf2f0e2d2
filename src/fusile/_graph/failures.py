"""Errors that only the data can reveal, so they arise while a plan runs."""

import hashlib
from typing import Any, NamedTuple

from fusile._base.errors import Site, error


class Failure(Exception):
    """An error in a back end, with the node's position in the program in place of a line."""

    def __init__(self, position: Any, kind: type[Exception], op: str, message: str) -> None:
        super().__init__(position, kind, op, message)
        self.position = position

    def at(self, site: Site | None) -> Exception:
        """The error that the user sees."""
        _, kind, op, message = self.args
        return error(kind, op, message, site)


class Refusal(NamedTuple):
    """Why an op refuses the values of an argument.

    All that a kernel can report is a bad index, so each reason has an index that no array has.
    """

    op: str
    message: str

    def as_index(self) -> int:
        """It depends on the text alone, so a kernel on disk serves every process."""
        digest = hashlib.blake2b(repr(self).encode(), digest_size=7).digest()
        _refusals[index := -(3 << 61) - int.from_bytes(digest)] = self
        return index

    @staticmethod
    def of(index: int) -> tuple[type[Exception], str, str] | None:
        """The error that a reported index stands for, if it is not really an index."""
        return (ValueError, *_refusals[index]) if index in _refusals else None


_refusals: dict[int, Refusal] = {}
