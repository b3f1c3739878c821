"""Each released format has a database in tests/data: a made-up shop, with a refund waiting on the thread `paused`."""

import gzip
from pathlib import Path

import pytest
from langgraph.types import Command

from signoff import AgentPipeline, CustomerManager
from signoff.testing import ScriptedModel

RELEASED = sorted((Path(__file__).parent.parent / "data").glob("format-*.sqlite.gz"))


@pytest.mark.parametrize("stored", RELEASED, ids=lambda path: path.name)
@pytest.mark.parametrize("through", ["pipeline", "graph"])
def test_a_paused_run_of_a_released_format_resumes(stored, through, tmp_path):
    path, model = tmp_path / "crm.sqlite", ScriptedModel(["Refunded."])
    path.write_bytes(gzip.decompress(stored.read_bytes()))
    pipeline = AgentPipeline(path, llm_client=model)
    [approval] = pipeline.approvals.pending()
    if through == "graph":
        answer = Command(resume={"decisions": [{"type": "approve", "by": "mei"}]})
        pipeline.agent("shop").graph.invoke(answer, {"configurable": {"thread_id": "paused"}})
    else:
        pipeline.approvals.approve(approval.id, by="mei")
    result = pipeline.resume("paused")
    assert (result.status, result.tool_result.content["status"], result.iterations) == ("completed", "refunded", 3)
    assert [message.content for message in model.requests[0][1:4]] == ["你好", "您好。", "Refund order 1"]
    assert CustomerManager(path).search("Alice").items
