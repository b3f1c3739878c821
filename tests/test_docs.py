"""Every Python example in the README and the docs runs, a page at a time, in a folder of its own.

Every link leads to a page and a heading that exist.
"""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
MANUAL = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(MANUAL.rglob("*.md"))]
EXAMPLE = re.compile(r"^(<!-- not run: .+ -->\n+)?```python\n((?s:.*?))^```", re.MULTILINE)


def program(page):
    """The page's examples, each on its own line numbers, so that a traceback points into the page."""
    text, code = page.read_text(encoding="utf-8"), ""
    for match in EXAMPLE.finditer(text):
        compile(
            match[2], page.name, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        )  # even one that cannot run here must parse
        if not match[1]:
            code += "\n" * (text.count("\n", 0, match.start(2)) - code.count("\n")) + match[2]
    return code


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=name)
def test_examples_run(page, tmp_path):
    script = tmp_path / f"example_{page.stem}.py"
    script.write_text(program(page), encoding="utf-8")
    environment = {key: value for key, value in os.environ.items() if not key.endswith("_API_KEY")}
    done = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def links(page):
    """The file and the anchor of each link that stays in the project."""
    found = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in found]


def anchors(page):
    """The anchors that GitHub makes of the page's headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    broken = [(to, anchor) for to, anchor in links(page) if not to.exists() or (anchor and anchor not in anchors(to))]
    assert broken == []


def test_the_index_lists_every_page():
    index = MANUAL / "README.md"
    assert set(MANUAL.rglob("*.md")) - {to for to, _ in links(index)} == {index}


def test_pages_that_the_source_and_the_notebooks_name_exist():
    files = [*(ROOT / "signoff").rglob("*.py"), *(ROOT / "notebooks").glob("*.ipynb")]
    named = {path for file in files for path in re.findall(r"docs/[\w/-]+\.md", file.read_text(encoding="utf-8"))}
    assert named and [path for path in named if not (ROOT / path).exists()] == []
