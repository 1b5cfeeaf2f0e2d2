"""What `check_precision` returns."""

import linecache
from dataclasses import dataclass
from typing import Any

from fusile._inspect.summary import Line


@dataclass(frozen=True)
class Loss:
    """An op that costs a result or a gradient more than half of its digits.

    The digits and the two values are those of the worst element of the first that it `affects`.
    """

    line: Line
    op: str
    cause: str
    affects: tuple[str, ...]
    digits_kept: float
    digits_lost: float
    index: tuple[int, ...]
    value: Any
    wide_value: Any
    spread: float  # how far the wide value moves when the inputs move by a rounding

    @property
    def source(self) -> str:
        """The text of the line."""
        return linecache.getline(self.line.file, self.line.number).strip()

    def __str__(self) -> str:
        first, *others = self.affects
        digits = f"{self.digits_kept:.1f} of {self.digits_kept + self.digits_lost:.1f} digits"
        shown, place = int(self.digits_kept) + 4, f"at {list(self.index)} " * bool(self.index)
        direction = "backward" if self.line.is_gradient else "forward"
        text = [
            str(self.line),
            f"  {self.cause} in {self.op}, in the {direction} pass",
            f"  {first} keeps {digits}: {place}it is {self.value:.{shown}g}, "
            f"and {self.wide_value:.{shown}g} in the wider type",
        ]
        if self.spread > 10**-self.digits_kept * abs(self.wide_value) / 2:
            text.append(f"  rounding the inputs alone moves it by about {self.spread:.1g}")
        if others:
            more = f" and {len(others) - 3} more" * (len(others) > 3)
            text.append(f"  it also affects {', '.join(others[:3])}{more}")
        return "\n".join(text)


@dataclass(frozen=True, repr=False)
class PrecisionReport:
    """`digits` has the correct digits of each result and gradient, by name. Print the report."""

    losses: list[Loss]
    digits: dict[str, float]
    wide_type: str

    @property
    def ok(self) -> bool:
        """Whether every result and gradient keeps at least half of its digits."""
        return not self.losses

    def __repr__(self) -> str:
        if self.losses:
            return "\n".join([f"Digits are lost, beside {self.wide_type}:", *map(str, self.losses)])
        least = min(self.digits, key=self.digits.__getitem__)
        fewest = f"the fewest digits are {self.digits[least]:.1f}, in {least}"
        return f"No loss of precision, beside {self.wide_type}: {fewest}."
