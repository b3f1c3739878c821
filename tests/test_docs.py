"""Every Python example in the README and the docs runs, a page at a time, in a folder of its own."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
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


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    script = tmp_path / f"example_{page.stem}.py"
    script.write_text(program(page), encoding="utf-8")
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_API_KEY")}
    done = subprocess.run(
        [sys.executable, script],
        cwd=tmp_path,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
