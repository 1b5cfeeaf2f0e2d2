"""The pages and the example that need PyTorch or JAX."""

import re
import runpy
import sys

import pytest
from support.manual import ROOT, WITH_A_HOST, run_examples

torch = pytest.importorskip("torch")
pytest.importorskip("jax")


@pytest.mark.parametrize("page", WITH_A_HOST, ids=lambda page: page.name)
def test_examples_run(page):
    torch._dynamo.reset()
    run_examples(page)


def test_the_pytorch_example_learns(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["with_pytorch", "--batch", "256", "--steps", "60"])
    runpy.run_path(str(ROOT / "examples" / "with_pytorch.py"), run_name="__main__")
    printed = capsys.readouterr().out
    losses = [float(x) for x in re.findall(r"loss +(\S+)", printed)]
    assert "alone: nan" in printed and losses[-1] < losses[0] / 2
