"""Record which of the calls in tests/support/spelling_table.py PyTorch accepts, and what it gives.

Run `python tools/record_spellings.py` to write tests/recordings/spellings.jsonl again.
"""

import json
import runpy
from pathlib import Path

import numpy as np
import torch

import fusile

TESTS = Path(__file__).parents[1] / "tests"


def main() -> None:
    table, lines = runpy.run_path(str(TESTS / "support" / "spelling_table.py")), []
    outcome = table["outcome"]
    for name in table["shared_names"](fusile, torch):
        accepted = {x: found for x in table["ARGUMENTS"] if (found := outcome(torch, name, x))}
        # Where NumPy accepts a call too, the tests ask it for the result.
        calls = {x: None if outcome(np, name, x) else found for x, found in accepted.items()}
        lines.append(json.dumps([name, calls], separators=(",", ":")) + "\n")
    (TESTS / "recordings" / "spellings.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
