"""Errors that only the data can reveal, so they arise while a plan runs."""

import enum
from typing import Any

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


class Refusal(enum.Enum):
    """Why an op refuses the values of an argument, as the op's name and a message.

    All that a kernel can report is a bad index, so each reason has an index that no array has.
    """

    NO_CLASS = "categorical", "the logits of a distribution have a NaN, or are all -inf"
    NOT_A_CHANCE = "bernoulli", "p must be from 0 to 1"
    NEGATIVE_SCALE = "normal", "the scale must not be negative"
    NOT_A_TARGET = "binary_cross_entropy", "the target must be from 0 to 1"

    @property
    def index(self) -> int:
        return -(3 << 61) - list(Refusal).index(self)

    @staticmethod
    def of(index: int) -> tuple[type[Exception], str, str] | None:
        """The error that a reported index stands for, if it is not really an index."""
        return next(((ValueError, *x.value) for x in Refusal if x.index == index), None)
