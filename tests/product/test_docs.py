"""The README and the manual: their examples run, their links hold, and the reference is fresh."""

import re
import runpy
import textwrap
from pathlib import Path

import pytest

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


def test_examples_are_found_with_their_lines():
    text = "```sh\nmake\n```\n```python\nx = 1\n```\n- item\n  ```python\n  y = x\n  ```\n"
    assert list(examples(text)) == ["\n" * 4 + "x = 1\n", "\n" * 8 + "y = x\n"]
    assert ROOT / "docs" / "training.md" in PAGES


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, install):
    """Top to bottom, with their own assertions. A dialect that they install goes afterwards."""
    if page.name == "jax.md":
        pytest.importorskip("jax")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for source in PAGES[page]:
        exec(compile(source, page, "exec"), namespace)


def prose(page):
    return re.sub(r"(?ms)^ *```.*?```$", "", TEXTS[page])


def links(page):
    """The file and the heading of each link within the repository."""
    text = re.sub(r"`[^`]*`", "", prose(page))
    for path, heading in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", text):
        yield (page.parent / path).resolve() if path else page, heading


def headings(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


def test_links_lead_somewhere():
    broken = [
        f"{page.name}: {target.name}#{heading}"
        for page in TEXTS
        for target, heading in links(page)
        if not target.exists() or (heading and heading not in headings(target))
    ]
    assert not broken


def test_every_page_and_example_is_listed():
    indexes = ROOT / "README.md", ROOT / "docs" / "api" / "README.md"
    assert not TEXTS.keys() - {*indexes, *(target for x in indexes for target, _ in links(x))}
    table = TEXTS[ROOT / "docs" / "examples.md"]
    assert not [x.name for x in ROOT.glob("examples/*.py") if f"| `{x.name}` |" not in table]


@pytest.fixture(scope="module")
def tool():
    return runpy.run_path(str(ROOT / "tools" / "write_reference.py"))


def test_every_public_name_has_a_docstring(tool):
    assert not tool["undocumented"]()


def test_the_api_reference_is_fresh(tool):
    written = {page.name: text for page, text in TEXTS.items() if page.parent == tool["FOLDER"]}
    assert written == tool["pages"](), "run python tools/write_reference.py"
