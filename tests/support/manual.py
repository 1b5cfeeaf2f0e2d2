"""The pages of the manual, and their examples."""

import re
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


def examples(text):
    """Each block, after enough blank lines that a traceback gives its line on the page."""
    for block in BLOCK.finditer(text):
        yield "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])


TEXTS = {
    page: page.read_text(encoding="utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
PAGES = {page: blocks for page, text in TEXTS.items() if (blocks := list(examples(text)))}
WITH_A_HOST = [ROOT / "README.md", ROOT / "docs" / "pytorch.md", ROOT / "docs" / "jax.md"]


def run_examples(page):
    """Top to bottom, with their own assertions."""
    namespace = {"__name__": "__main__"}
    for source in PAGES[page]:
        exec(compile(source, page, "exec"), namespace)
