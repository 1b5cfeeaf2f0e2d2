"""`chainerx`, as it is in a Chainer that was built without it."""

from typing import Any

from fusile.compat._common import missing


def is_available() -> bool:
    return False


class ndarray:
    """No array is one."""

    def __init__(self, *args: Any, **options: Any) -> None:
        missing.feature("chainerx.ndarray")


class Device:
    """No device is one."""
