"""The examples, run as a user would run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


def test_digits(tmp_path):
    pytest.importorskip("sklearn")
    image = pytest.importorskip("matplotlib.image")
    command = [sys.executable, EXAMPLES / "digits.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"Held-out accuracy: ([\d.]+)%", done.stdout)[1]) >= 97
    losses = [float(x) for x in re.findall(r"loss +(\S+)", done.stdout.split("autoencoder")[1])]
    assert losses[-1] < losses[0] / 2
    assert image.imread(tmp_path / "output" / "digits.png").std() > 0.1
