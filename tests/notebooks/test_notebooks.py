"""The notebooks, in a real kernel, with no key."""

import os
from pathlib import Path

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from signoff.testing import Endpoint, call

FOLDER = Path(__file__).parents[2] / "notebooks"
EXPECTED = {
    "01-quick-start": [
        *("<svg", "awaiting_approval", "&quot;Hangzhou&quot;", "'Guangzhou'", "completed", "'Hangzhou'"),
        *("Undo relocate", "'Guangzhou'"),
    ],
    "02-approval-after-a-restart": ["awaiting_approval", "shop_refund", "completed", "approved by mei", "order: 1\n"],
    "03-limits-memory-and-cost": [
        *("tool_rounds_limited", "cost_limited", "context_limited"),
        *("I can see: Two / Three", "I can see: My name is Mei. / Four", "thrifty", "I can see: Green / Blue"),
    ],
    "04-add-approvals-to-an-existing-agent": [
        *("refunded 0 -> 120", "refunded: 0", "is refunded for sam", "refunded: 120"),
        *("450", "That total is wrong.", "refunded: 0"),
    ],
}


@pytest.fixture(autouse=True)
def _kernel_has_no_key_and_no_home(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "TMPDIR"):
        monkeypatch.setenv(name, str(tmp_path))


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_what_its_text_says(path, tmp_path):
    stored = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in stored.cells)
    kernels = [[]]
    for cell in stored.cells:
        if "restart" in cell.metadata.get("tags", ()):
            kernels.append([])
        kernels[-1].append(cell)
    shown = ""
    for cells in kernels:
        part = nbformat.v4.new_notebook(cells=cells, metadata=stored.metadata)
        NotebookClient(part, timeout=200, resources={"metadata": {"path": tmp_path}}).execute()
        for output in (output for cell in part.cells for output in cell.get("outputs", ())):
            assert output.get("name") != "stderr", output.text
            shown += output.get("text") or output.data.get("text/html") or output.data["text/plain"]
    for expected in EXPECTED[path.stem]:
        assert expected in shown
        shown = shown.partition(expected)[2]


CHAT = """
from signoff.chat import Deepseek

def send(to: str) -> str:
    "Send a mail."
    return "sent"

llm = Deepseek("key", base_url={url!r})
"""


def test_a_chat_asks_in_the_notebook_and_raises_if_nobody_reads_it(tmp_path):
    manager, kernel = start_new_kernel(cwd=str(tmp_path), startup_timeout=200)

    def run(code, answer=None):
        shown = []
        options = {"allow_stdin": bool(answer), "stdin_hook": lambda _: kernel.input(answer), "timeout": 200}
        kernel.execute_interactive(code, output_hook=lambda message: shown.append(message["content"]), **options)
        return str([content for content in shown if "code" not in content])

    try:
        with Endpoint(lambda messages: call("send", to="mei") if len(messages) == 1 else messages[-1].text) as model:
            run(CHAT.format(url=model.url))
            approved = run("llm.invoke('Go', tools=[send]).content", "y")
            assert "text/html" in approved
            assert "'sent'" in approved
            assert "rejected" in run("(await llm.ainvoke('Go', tools=[send])).content", "n")
            assert "needs approval" in run("llm.invoke('Go', tools=[send])")
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel()
