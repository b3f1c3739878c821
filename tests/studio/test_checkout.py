"""`langgraph dev` on the checkout's own `langgraph.json`."""

import shutil
import sysconfig
from pathlib import Path

from signoff import AgentPipeline
from signoff.demo import shopkeeper
from signoff.studio import studio_id
from signoff.testing import ScriptedModel


def test_the_demo_is_served_with_no_key_and_shares_its_threads(running, tmp_path):
    shutil.copy(Path(__file__).parents[2] / "langgraph.json", tmp_path)
    command = [str(Path(sysconfig.get_path("scripts"), "langgraph")), "dev"]
    with running(command, tmp_path, tmp_path / "server.log") as server:
        pipeline = AgentPipeline(tmp_path / "data" / "demo.sqlite", llm_client=ScriptedModel(shopkeeper))
        assert pipeline.agent("shop").run("Refund order 1", "t1").status == "awaiting_approval"
        approve = {"resume": {"decisions": [{"type": "approve"}]}}
        state = server.client.runs.wait(studio_id("t1"), "shop", command=approve)
    assert state["messages"][-1]["content"].endswith("of order 1 has been refunded.")
    assert pipeline.status("t1").tool_result.ok
    assert not (tmp_path / "default.sqlite").exists()
    assert "blocking call" not in (tmp_path / "server.log").read_text().lower()
