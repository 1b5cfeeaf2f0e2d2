"""The log. Programs use this module as the logger, too."""

import logging
from typing import Any

logging.basicConfig(level=logging.INFO, format="%(asctime)s [%(name)s][%(levelname)s]: %(message)s")
logger = logging.getLogger("nnabla")


def __getattr__(name: str) -> Any:
    return getattr(logger, name)
