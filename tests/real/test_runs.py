"""Whole runs against llama.cpp."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from signoff import AgentPipeline
from signoff.persistence import AgentPresetManager, LLMApiConfigManager

pytestmark = pytest.mark.real

RESUME = """
import sys
from signoff import AgentPipeline

pipeline = AgentPipeline(sys.argv[1])
[approval] = pipeline.approvals.pending()
pipeline.approvals.approve(approval.id, by="mei")
print(pipeline.resume("t1").model_dump_json())
"""


@pytest.fixture
def served(sdk_database, level):
    """The SDK's sample database, with its level 2 pointed at the served model."""
    levels = LLMApiConfigManager(sdk_database)
    row = levels.get_config(2)
    row.base_url, row.model_name, row.options = level().base_url, "smollm2", {"temperature": 0, "max_output_tokens": 96}
    levels.upsert_config(row)
    return sdk_database


def test_the_sdks_stored_preset_pauses_and_resumes_in_another_process(served):
    presets = AgentPresetManager(served)
    preset = presets.get_agent_preset("math-assistant")
    preset.approvals = {"calculate": "single"}
    presets.upsert_agent_preset(preset)

    events = list(AgentPipeline(served).agent("math-assistant").stream("What is 17 plus 25?", thread_id="t1"))
    paused = events[-1].result
    assert paused.status == "awaiting_approval" and paused.tool_result is None
    args = paused.approvals[0].args
    assert (args["operation"], float(args["a"]), float(args["b"])) == ("add", 17, 25)

    child = subprocess.run([sys.executable, "-c", RESUME, served], capture_output=True, text=True, check=True)
    done = json.loads(child.stdout)
    assert (done["status"], done["iterations"], done["tool_result"]["content"]) == ("completed", 2, 42)
    assert done["output_text"] and done["total_tokens"] > paused.total_tokens

    if path := os.environ.get("SIGNOFF_REAL_TRANSCRIPT"):
        lines = ["First process, its events:", *(event.model_dump_json() for event in events)]
        Path(path).write_text("\n".join([*lines, "Second process, after approving:", child.stdout]), encoding="utf-8")


def test_an_overflow_ends_the_run_and_the_thread_goes_on(served):
    agent = AgentPipeline(served).agent("math-assistant")
    result = agent.run("word " * 5_000, thread_id="t1")
    assert result.status == "context_limited" and "exceeds the available context size" in result.error
    assert agent.run("What is 17 plus 25?", thread_id="t1").status == "completed"
