"""The command line uses the gate or the pipeline that `--app` makes."""

import pytest

from signoff import Gate
from tests.desk import Desk

APP = """
from signoff import AgentPipeline, Gate
from signoff.tools.definition import define_tool
from tests.desk import refund

tools = [define_tool(refund, effect="database")]  # not registered
"""


@pytest.fixture
def shop(sqlite_database, monkeypatch):
    monkeypatch.delenv("SIGNOFF_DATABASE")
    return Desk(sqlite_database)


@pytest.fixture
def app(shop, tmp_path):
    def write(*lines):
        path = tmp_path / "the_app.py"
        path.write_text("\n".join([APP, f"where = {shop.location!r}", *lines]))
        return path

    return write


@pytest.mark.parametrize(
    "made",
    [
        "gate = Gate(where, tools)",
        "p = AgentPipeline(where, tools=tools)",
        "g = Gate(where, tools); p = AgentPipeline(g)",
    ],
)
def test_a_direct_request_is_listed_edited_approved_and_committed(cli, shop, app, made):
    approval, options = shop.gate.request("refund", {"order_id": 1}, key="k").approval, ["--app", app(made)]
    assert [each["key"] for each in cli(*options, "--json", "approvals", "list").json] == ["k"]
    edit = ["--args", '{"order_id": 1, "amount": 5}']
    edited = cli(*options, "--json", "approvals", "approve", approval.id, "--by", "mei", *edit)
    assert (edited.code, edited.json["status"]) == (3, "awaiting_approval")
    done = cli(*options, "approvals", "approve", edited.json["approval"]["id"], "--by", "mei")
    assert (done.code, shop.refunded) == (0, [5, 0, 0]) and 'k: done: "refunded"' in done.out


def test_a_decision_without_the_tool_stands_until_recover(cli, shop, app):
    approval = shop.gate.request("refund", {"order_id": 1}, key="k").approval
    ran = cli("--db", shop.location, "approvals", "approve", approval.id, "--by", "mei")
    assert (ran.code, shop.refunded) == (1, [0, 0, 0]) and "The decision stands" in ran.err
    assert "--app YOUR_MODULE recover" in ran.err  # without --app, that command would lack the tool as well
    ran = cli("--app", app("gate = Gate(where, tools)"), "--json", "recover")
    assert ([each["status"] for each in ran.json], shop.refunded) == (["done"], [50, 0, 0])


def test_one_of_several_gates_must_be_named(cli, shop, app):
    path = app("strict = Gate(where, [])", "full = Gate(where, tools)")
    shop.gate.approvals.approve(shop.gate.request("refund", {"order_id": 1}, key="k").approval.id, by="mei")
    assert f"{path}:full" in "".join(cli("--app", path, "recover").err.split())
    assert "no Gate" in cli("--app", f"{path}:other", "recover").err
    assert (cli("--app", f"{path}:full", "recover").code, shop.refunded) == (0, [50, 0, 0])


def test_a_file_of_rules_adds_to_the_apps(cli, shop, app, tmp_path):
    (tmp_path / "rules.toml").write_text('[[rule]]\nthen = "deny"\ntable = "orders"\nreason = "Frozen for the audit."')
    approval = shop.gate.request("refund", {"order_id": 1}, key="k").approval
    options = ["--app", app("gate = Gate(where, tools)"), "--rules", tmp_path / "rules.toml"]
    ran = cli("approvals", "approve", approval.id, "--by", "mei", *options)
    assert (ran.code, shop.refunded) == (1, [0, 0, 0]) and "denied: Frozen for the audit." in ran.out


def test_commands_that_run_no_agent_add_no_tables_to_a_gates_database(cli, tmp_path):
    gate = Gate(tmp_path / "app.sqlite", [])
    codes = {"recover": 0, "runs": 0, "usage": 0, "approvals list": 0, "receipts list": 0, "presets": 0, "llm": 0}
    codes |= {"trace t": 1, "replay t": 1, "cancel t": 1, "delete-thread t": 1}
    for command, code in codes.items():
        ran = cli("--db", gate.database.location, *command.split())
        assert (command, ran.code, gate.database.installed()) == (command, code, {"gate"})
