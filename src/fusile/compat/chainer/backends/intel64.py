"""iDeep, which is never available."""

from fusile.compat._common import missing


class mdarray:
    """No array is one."""


def is_ideep_available() -> bool:
    return False


def should_use_ideep(level: str) -> bool:
    return False


def check_ideep_available() -> None:
    missing.feature("chainer.backends.intel64 (iDeep)")
