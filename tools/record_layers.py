"""Record what PyTorch's layers compute for the cases in tests/support/layer_table.py.

Run `python tools/record_layers.py` to write tests/recordings/layers.jsonl again.
"""

import json
import runpy
from pathlib import Path

import torch
from torch.nn.utils import spectral_norm, weight_norm

TESTS = Path(__file__).parents[1] / "tests"


def main() -> None:
    table, lines = runpy.run_path(str(TESTS / "support" / "layer_table.py")), []
    for case in table["CASES"]:
        made = table["built"](case, torch, spectral_norm=spectral_norm, weight_norm=weight_norm)
        record = [table["label"](case), table["summary"](*made, torch)]
        lines.append(json.dumps(record, separators=(",", ":")) + "\n")
    (TESTS / "recordings" / "layers.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
