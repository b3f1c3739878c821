"""What a new process loads. Most of its start-up time and memory is imports."""

import gc
import subprocess
import sys

import pytest

import signoff
from signoff import AgentPreset, AgentPresetManager
from signoff.testing import Endpoint, call

APP = """
import atexit, os, sys
from signoff import LLMConfig, register_llm, tool

register_llm(1, LLMConfig(os.environ["MODEL_URL"], "key", "model"))

@tool(effect="read")
def look_up() -> str:
    return "paid"

atexit.register(lambda: print(*sys.modules))
"""
RUN = """
import app
from signoff import AgentPipeline, AgentPreset

agent = AgentPipeline("new.sqlite").agent(AgentPreset(apid="desk", prompt="", llm_level=1, tools=["look_up"]))
assert agent.run("Is it paid?", "t").output_text == "Yes"
assert [event.text for event in agent.stream("Sure?", "t") if event.type == "text"]
"""
COMMAND = ["-m", "signoff", "--db", "stored.sqlite", "--app", "app", "run", "desk", "Is it paid?"]
UNUSED_BY_A_RUN = {
    *("sqlalchemy", "alembic", "signoff.crm.models", "psycopg", "sqlglot", "jsonschema", "signoff.gate.trials"),
    *("openai", "langchain_openai", "langchain_core.language_models.chat_models", "langchain_core.tools"),
    "signoff.gate.sandbox.sqlite.capture",
}


def python(folder, monkeypatch, *args):
    (folder / "app.py").write_text(APP)
    AgentPresetManager(folder / "stored.sqlite").upsert_agent_preset(
        AgentPreset(apid="desk", prompt="", llm_level=1, tools=["look_up"])
    )
    with Endpoint([call("look_up"), "Yes", "Quite"]) as endpoint:
        monkeypatch.setenv("MODEL_URL", endpoint.url)
        done = subprocess.run([sys.executable, *args], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_a_run_on_a_new_database_loads_no_orm_client_or_chat_model(tmp_path, monkeypatch):
    loaded = set(python(tmp_path, monkeypatch, "-c", RUN).stdout.split())
    assert "langgraph" in loaded and not loaded & UNUSED_BY_A_RUN


def test_signoff_run_with_a_stored_preset_loads_none_either(tmp_path, monkeypatch):
    done = python(tmp_path, monkeypatch, *COMMAND)
    loaded = set(done.stderr.split())
    assert done.stdout == "Yes\n" and "langgraph" in loaded and not loaded & UNUSED_BY_A_RUN


def test_a_file_that_the_app_leaves_open_is_saved_at_exit(tmp_path):
    (tmp_path / "app.py").write_text("class Log:\n    file = open('notes.txt', 'wb')\nLog.file.write(b'Loaded')")
    subprocess.run([sys.executable, "-m", "signoff", "--app", "app", "recover"], cwd=tmp_path, check=True)
    assert (tmp_path / "notes.txt").read_text() == "Loaded"


@pytest.mark.parametrize("enabled", [True, False])
def test_importing_a_name_leaves_the_collector_as_it_was(enabled):
    (gc.enable if enabled else gc.disable)()
    try:
        assert signoff.Gate and not hasattr(signoff, "no_such_name")
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_a_command_collects_garbage_as_usual_once_started_and_not_at_exit():
    program = """
import atexit, gc
from signoff.cli import main

usual = gc.get_threshold()
atexit.register(lambda: print(gc.get_freeze_count() > 0))
try:
    main()
finally:
    print(gc.get_threshold() == usual)
    kept = [[] for _ in range(600_000)]
    print(gc.get_threshold() == usual)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, "--version"], text=True)
    assert printed.split()[2:] == ["False", "True", "True"]
