"""The README and the manual: their examples run, their links hold, and the reference is fresh."""

import re
import runpy

import pytest
from support.manual import PAGES, ROOT, TEXTS, WITH_A_HOST, examples, run_examples


def test_examples_are_found_with_their_lines():
    text = "```sh\nmake\n```\n```python\nx = 1\n```\n- item\n  ```python\n  y = x\n  ```\n"
    assert list(examples(text)) == ["\n" * 4 + "x = 1\n", "\n" * 8 + "y = x\n"]
    assert ROOT / "docs" / "training.md" in PAGES


@pytest.mark.parametrize(
    "page", [x for x in PAGES if x not in WITH_A_HOST], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch, install):
    """A dialect that they install goes afterwards."""
    monkeypatch.chdir(tmp_path)
    run_examples(page)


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
