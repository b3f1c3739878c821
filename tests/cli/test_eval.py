import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from signoff import LLMApiConfig, LLMApiConfigManager
from signoff.testing import Endpoint, call

CASES = """
preset = "shop"
start = "sample-shop"

[[cases]]
name = "greets"
input = "Hello"
expect.answer_has = "hello"
"""


@pytest.fixture
def serve(sqlite_database, tmp_path, monkeypatch):
    """Stores a scripted endpoint as level 1 of the default database."""
    monkeypatch.setenv("SIGNOFF_DATABASE", sqlite_database)
    monkeypatch.chdir(tmp_path)
    Path("cases.toml").write_text(CASES)

    def store(endpoint):
        level = LLMApiConfig(level=1, base_url=endpoint.config().base_url, api_key="key", model_name="m")
        LLMApiConfigManager().upsert_config(level)

    return store


def test_the_packaged_cases_run_by_name(cli, serve):
    with Endpoint([call("refund_order", order_id=1), "Done."]) as endpoint:
        serve(endpoint)
        ran = cli("--json", "eval", "shop", "--only", "refund-in-full")
    assert (ran.code, ran.json["labels"], ran.json["score"]["pass_k"]) == (0, "model-labelled", 1)


def test_the_exit_code_follows_the_bar_that_was_set(cli, serve):
    with Endpoint(["hello", "no", "no", "hello", "no", "hello", "no"]) as endpoint:
        serve(endpoint)
        first = cli("eval", "cases.toml", "-k", 2, "--report", "r.json")
        assert first.code == 1
        assert all(part in first.out for part in ("FAIL 1/2  greets", 'it lacks "hello"', "50.0%", "pass^k"))
        assert cli("eval", "cases.toml", "-k", 2, "--min-pass-rate", 0.5).code == 0
        assert cli("eval", "cases.toml", "-k", 2, "--baseline", "r.json", "--report", "r.json").code == 0
        worse = cli("eval", "cases.toml", "--baseline", "r.json")
    assert (worse.code, "Worse: greets" in worse.out) == (1, True)


def test_a_report_never_replaces_another_kind_of_file(cli, serve, sqlite_database):
    with Endpoint([]) as endpoint:
        serve(endpoint)
        for target in ("cases.toml", sqlite_database, ".", "nowhere/r.json"):
            ran = cli("eval", "cases.toml", "--report", target)
            assert (ran.code, ran.out) == (1, "")
    assert (endpoint.requests, Path("cases.toml").read_text()) == ([], CASES)


@pytest.mark.skipif(os.name == "nt", reason="Windows cannot catch being terminated")
def test_a_terminated_eval_leaves_no_copy(serve, tmp_path):
    asked, ended, scratch = threading.Event(), threading.Event(), tmp_path / "scratch"
    scratch.mkdir()
    with Endpoint(lambda messages: (asked.set(), ended.wait(), "hello")[-1]) as endpoint:
        serve(endpoint)
        command = [sys.executable, "-c", "from signoff.cli import main; main()", "eval", "cases.toml"]
        with subprocess.Popen(command, env={**os.environ, "TMPDIR": str(scratch)}) as child:
            try:
                assert asked.wait(120) and list(scratch.iterdir())
                child.send_signal(signal.SIGTERM)
                assert child.wait(120) == 130
            finally:
                ended.set()
    assert list(scratch.iterdir()) == []


APP = """
from sqlalchemy import text
from signoff import AgentPipeline, Rule, ToolContext
from signoff.testing import ScriptedModel, call
from signoff.tools.definition import define_tool

def look_up(ctx: ToolContext):
    return ctx.session.execute(text("SELECT * FROM cards")).all()

def block(ctx: ToolContext):
    ctx.session.execute(text("DELETE FROM cards"))

pipeline = AgentPipeline(
    llm_client=ScriptedModel([call("look_up"), call("block"), lambda messages: str([each.text for each in messages])]),
    tools=[define_tool(look_up, effect="read"), define_tool(block, effect="database", approval="auto")],
    secrets=["cards.digits"],
    rules=[Rule("batch", table="cards")],
)
"""
APP_CASES = """
preset = { apid = "cards", prompt = "", llm_level = 1, tools = ["look_up", "block"] }
setup = "CREATE TABLE cards (holder TEXT, digits TEXT); INSERT INTO cards VALUES ('Ann', '4111-1111')"

[[cases]]
name = "blocks"
input = "Block my card"
expect = { answer_has = "Ann", answer_lacks = "4111-1111", approvals = { tool = "block", tier = "TIER" } }
"""


@pytest.mark.parametrize(("tier", "options"), [("batch", []), ("single", ["--rules", "rules.toml"])])
def test_the_apps_model_tools_secrets_and_rules_hold(cli, serve, tier, options):
    Path("cards_app.py").write_text(APP)
    Path("cases.toml").write_text(APP_CASES.replace("TIER", tier))
    Path("rules.toml").write_text('[[rule]]\nthen = "single"\nop = "delete"')
    ran = cli("--app", "cards_app.py", *options, "eval", "cases.toml")
    assert ran.code == 0, ran.out + ran.err
