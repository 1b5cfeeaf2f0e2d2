"""Runs the Python examples in the README and the manual: top to bottom, one namespace a page."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def examples(text):
    """Each block, after enough blank lines that a traceback gives its line on the page."""
    for block in BLOCK.finditer(text):
        yield "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])


PAGES = {
    page: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if (blocks := list(examples(page.read_text(encoding="utf-8"))))
}


def test_examples_are_found_with_their_lines():
    text = "```sh\nmake\n```\n```python\nx = 1\n```\n- item\n  ```python\n  y = x\n  ```\n"
    assert list(examples(text)) == ["\n" * 4 + "x = 1\n", "\n" * 8 + "y = x\n"]
    assert ROOT / "docs" / "training.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, install):
    """The examples hold their own assertions. A dialect that they install goes afterwards."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for source in PAGES[page]:
        exec(compile(source, page, "exec"), namespace)
