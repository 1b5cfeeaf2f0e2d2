"""Loggers that have their handler already."""

import logging
from logging import CRITICAL, DEBUG, ERROR, INFO, NOTSET, WARNING

__all__ = ["CRITICAL", "DEBUG", "ERROR", "INFO", "NOTSET", "WARNING", "getLogger", "get_logger"]

_LAYOUT = "{levelname:.1}{asctime} {process} {pathname}:{funcName}:{lineno}] {message}"
_prepared: set[str] = set()


def get_logger(
    name: str | None = None,
    filename: str | None = None,
    filemode: str | None = None,
    level: int = WARNING,
) -> logging.Logger:
    """Only the first call for a name sets it up. The root logger is left as it is."""
    logger = logging.getLogger(name)
    if name is None or name in _prepared:
        return logger
    if filename:
        logger.addHandler(logging.FileHandler(filename, filemode or "a"))
    else:
        logger.addHandler(console := logging.StreamHandler())
        console.setFormatter(logging.Formatter(_LAYOUT, "%m%d %H:%M:%S", "{"))
    logger.setLevel(level)
    _prepared.add(name)
    return logger


getLogger = get_logger
