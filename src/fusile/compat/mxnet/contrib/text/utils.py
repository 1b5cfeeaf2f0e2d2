"""Counts of words."""

import collections
import re
from typing import Any


def count_tokens_from_str(
    source_str: str,
    token_delim: str = " ",
    seq_delim: str = "\n",
    to_lower: bool = False,
    counter_to_update: Any = None,
) -> Any:
    """The delimiters are regular expressions."""
    counter = collections.Counter() if counter_to_update is None else counter_to_update
    words = re.split(f"{token_delim}|{seq_delim}", source_str)
    counter.update(word.lower() if to_lower else word for word in words if word)
    return counter
