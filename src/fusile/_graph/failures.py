"""Errors that only the data can reveal, so they arise while a plan runs."""

from typing import Any

from fusile._base.errors import Site, error


class Failure(Exception):
    """From a back end, which knows a node's position in the program but not the user's line."""

    def __init__(self, position: Any, kind: type[Exception], op: str, message: str) -> None:
        super().__init__(position, kind, op, message)
        self.position = position

    def at(self, site: Site | None) -> Exception:
        """The error that the user sees."""
        _, kind, op, message = self.args
        return error(kind, op, message, site)
