"""`signoff studio`, through the real server."""

import socket
import sqlite3
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace
from uuid import UUID

import httpx
import pytest

from signoff import AgentPipeline, AgentPreset, AgentPresetManager, LLMApiConfig, LLMApiConfigManager
from signoff.cli import invoke
from signoff.graphs.wiring import EDGES
from signoff.studio import studio_id
from signoff.testing import Endpoint, HttpError, call
from tests.studio.shop_app import TOOLS

APPROVE = {"resume": {"decisions": [{"type": "approve", "by": "mei"}]}}
ODD_APID = "售后 a/b:c.js"
APP = f"""
import runpy
from signoff import tool_registry

for tool in runpy.run_path({str(Path(__file__).with_name("shop_app.py"))!r})["TOOLS"]:
    tool_registry.register(tool.name, tool)
"""


def model(messages):
    """`refund 1 2` refunds each order in a round of its own, and `use X` calls that tool."""
    asked = max(index for index, message in enumerate(messages) if message.type == "human")
    verb, *rest = messages[asked].text.split()
    left = rest[sum(message.type == "tool" for message in messages[asked:]) :]
    if verb == "fail":
        return HttpError(400)
    if left and verb in ("refund", "use"):
        return call("refund", order_id=int(left[0])) if verb == "refund" else call(left[0])
    return f"That is all: {messages[-1].text}"


def preset(apid, **settings):
    return AgentPreset(**{"apid": apid, "prompt": "", "llm_level": 3, "tools": [t.name for t in TOOLS], **settings})


@pytest.fixture(scope="module")
def studio(tmp_path_factory, running):
    home, temporary = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("temporary")
    log = tmp_path_factory.mktemp("log") / "server.log"
    (home / "app.py").write_text(APP)
    (home / "note.txt").write_text("from home")
    pipeline = AgentPipeline(home / "crm.sqlite", tools=TOOLS)

    def query(statement, *parameters):
        with closing(sqlite3.connect(pipeline.database.location, timeout=30, isolation_level=None)) as sql:
            return sql.execute(statement, parameters).fetchall()

    query("CREATE TABLE refund (order_id INTEGER, amount INTEGER, tags TEXT)")
    presets = AgentPresetManager(pipeline.database)
    for each in (preset("shop"), preset(ODD_APID), preset("broken", tools=["missing"]), preset("damaged")):
        presets.add_agent_preset(each)
    query("UPDATE signoff_agentpreset SET tools = 'not JSON' WHERE apid = 'damaged'")
    with Endpoint(model, chunk_delay=0.005) as endpoint:
        config = endpoint.config()
        level = LLMApiConfig(level=3, base_url=config.base_url, api_key=config.api_key, model_name=config.model_name)
        LLMApiConfigManager(pipeline.database).upsert_config(level)
        pipeline.agent("shop").run("refund 1", "before the start")
        command = [sys.executable, "-B", "-m", "signoff", "--db", "crm.sqlite", "--app", "app.py", "studio"]
        with running(command, home, log, TMPDIR=str(temporary)) as server:
            yield SimpleNamespace(
                client=server.client,
                url=server.url,
                pipeline=pipeline,
                presets=presets,
                log=log,
                refunds=lambda order: query("SELECT amount, tags FROM refund WHERE order_id = ?", order),
            )
        assert not endpoint.refused
    assert server.returncode == 0, log.read_text()
    assert {path.name for path in home.iterdir() if not path.name.startswith("crm.sqlite")} == {"app.py", "note.txt"}
    assert list(temporary.iterdir()) == []
    assert "blocking call" not in log.read_text().lower()


def say(studio, text, thread=None, apid="shop"):
    thread = thread or studio.client.threads.create()["thread_id"]
    studio.client.runs.wait(thread, apid, input={"messages": [{"role": "user", "content": text}]})
    return thread


def listed(studio, thread_id):
    [thread] = studio.client.threads.search(metadata={"signoff_thread_id": thread_id})
    return thread


def question(studio, thread):
    [interrupt] = studio.client.threads.get_state(thread)["interrupts"]
    return interrupt


def test_a_thread_paused_before_the_start_is_listed_and_approved_once(studio):
    thread = listed(studio, "before the start")
    assert (thread["status"], thread["values"]["status"]) == ("interrupted", "awaiting_approval")
    [[interrupt]] = thread["interrupts"].values()
    assert interrupt["value"]["action_requests"][0]["changes"][0]["after"]["order_id"] == 1
    for _ in range(2):
        assert studio.client.runs.wait(thread["thread_id"], "shop", command=APPROVE)["status"] == "completed"
    assert studio.refunds(1) == [(10, "")]
    assert studio.pipeline.status("before the start").status == "completed"
    assert studio.pipeline.approvals.history("before the start")[0].closed_by == "mei"


@pytest.mark.parametrize(
    ("order", "thread_id"),
    [*enumerate(["客户/7 ?", UUID(int=1).hex, str(UUID(int=2))], 10)],
)
def test_a_thread_of_any_id_paused_after_the_start_is_approved_in_studio(studio, order, thread_id):
    paused = studio.pipeline.agent(ODD_APID).run(f"refund {order}", thread_id)
    thread = studio_id(paused.thread_id)
    [latest, *_] = studio.client.threads.get_history(thread)
    assert latest["checkpoint"]["thread_id"] == thread
    assert question(studio, thread)["value"]["action_requests"][0]["id"] == paused.approvals[0].id
    studio.client.runs.wait(thread, ODD_APID, command=APPROVE, checkpoint=latest["checkpoint"])
    assert studio.refunds(order) == [(10, "")]
    assert studio.pipeline.agent(ODD_APID).run("thanks", paused.thread_id).output_text == "That is all: thanks"
    assert len(listed(studio, paused.thread_id)["values"]["messages"]) == 6


def test_a_pause_in_studio_is_resumed_from_python_and_studio_follows(studio):
    thread = say(studio, "refund 20 21")
    for order, status in [(20, "interrupted"), (21, "idle")]:
        [approval] = studio.pipeline.approvals.pending(thread)
        assert question(studio, thread)["value"]["action_requests"][0]["id"] == approval.id
        studio.pipeline.approvals.approve(approval.id, by="li")
        studio.pipeline.resume(thread)
        assert (studio.refunds(order), studio.client.threads.get(thread)["status"]) == ([(10, "")], status)
    state = studio.client.threads.get_state(thread)
    assert (state["values"]["status"], state["next"]) == ("completed", [])


def test_a_rejection_from_python_beats_a_later_approval_in_studio(studio):
    thread = say(studio, "refund 30")
    studio.pipeline.approvals.reject(studio.pipeline.approvals.pending(thread)[0].id, by="li")
    with pytest.raises(Exception, match="rejected by li"):
        studio.client.runs.wait(thread, "shop", command=APPROVE)
    assert studio.pipeline.resume(thread).status == "completed"
    assert studio.refunds(30) == []


def test_the_form_is_typed_and_its_edits_come_back_as_text(studio):
    thread = say(studio, "refund 40")
    interrupt = question(studio, thread)
    assert interrupt["response_schema"]["$defs"]["Choice"]["properties"]["type"]["enum"] == [
        "approve",
        "edit",
        "reject",
    ]
    action = {"name": "refund", "args": {"order_id": "40", "amount": "5", "tags": '["late"]'}}
    edit = {"decisions": [{"type": "edit", "edited_action": action}]}
    studio.client.runs.wait(thread, "shop", command={"resume": edit})
    again = question(studio, thread)
    assert again["value"]["action_requests"][0]["changes"][0]["after"]["amount"] == 5
    assert studio.refunds(40) == []
    studio.client.runs.wait(thread, "shop", command={"resume": {again["id"]: APPROVE["resume"]}})
    assert studio.refunds(40) == [(5, "late")]


@pytest.mark.parametrize("others", [[], ["events"]])
def test_tokens_stream_in_messages_mode(studio, others):
    thread = studio.client.threads.create()["thread_id"]
    message = {"messages": [{"type": "human", "content": [{"type": "text", "text": "hello"}]}]}
    parts = studio.client.runs.stream(thread, "shop", input=message, stream_mode=["messages-tuple", *others])
    chunks = [part.data[0] for part in parts if part.event == "messages" and part.data[0]["type"] != "human"]
    assert {chunk["type"] for chunk in chunks} == {"AIMessageChunk"}
    assert "".join(chunk["content"] for chunk in chunks) == studio.pipeline.status(thread).output_text != ""


def test_every_preset_is_drawn_whole_and_has_schemas(studio):
    assistants = {each["graph_id"]: each["assistant_id"] for each in studio.client.assistants.search(limit=100)}
    expected = {("__start__", "budget"), *((source, target) for source in EDGES for target in EDGES[source])}
    for apid in ("shop", ODD_APID, "broken"):
        drawn = studio.client.assistants.get_graph(assistants[apid], xray=True)
        assert {(edge["source"], edge["target"]) for edge in drawn["edges"]} == expected
        assert {node["id"] for node in drawn["nodes"]} == {"__start__", *EDGES, "__end__"}
        schemas = studio.client.assistants.get_schemas(assistants[apid])
        assert list(schemas["input_schema"]["properties"]) == ["messages"]
        assert {"messages", "status"} <= schemas["state_schema"]["properties"].keys()


def test_a_preset_that_cannot_resolve_says_why_and_works_once_it_is_mended(studio):
    assert "Runs of 'broken' will fail" in studio.log.read_text()
    with pytest.raises(Exception, match="missing"):
        say(studio, "hello", apid="broken")
    studio.presets.upsert_agent_preset(preset("broken"))
    assert studio.pipeline.status(say(studio, "hello", apid="broken")).status == "completed"


def test_presets_that_came_later_or_live_in_code_are_served(studio):
    studio.presets.add_agent_preset(preset("later"))
    assert studio.pipeline.status(say(studio, "hello", apid="later")).apid == "later"
    studio.pipeline.agent(preset("in code")).run("refund 50", "coded")
    studio.client.runs.wait(studio_id("coded"), "in code", command=APPROVE)
    say(studio, "thanks", studio_id("coded"), "in code")
    assert (studio.refunds(50), studio.pipeline.status("coded").output_text) == ([(10, "")], "That is all: thanks")


def test_a_call_made_without_a_model_is_approved_in_studio(studio):
    studio.pipeline.call("shop", "refund", {"order_id": 55}, "direct")
    assert studio.client.runs.wait(studio_id("direct"), "shop", command=APPROVE)["status"] == "completed"
    assert studio.refunds(55) == [(10, "")]


def test_a_run_with_no_thread_keeps_its_record_and_its_approval(studio):
    studio.client.runs.wait(None, "shop", input={"messages": [{"role": "user", "content": "refund 56"}]})
    [paused] = (run for run in studio.pipeline.runs(search="refund 56") if run.user_input == "refund 56")
    studio.pipeline.approvals.approve(paused.approvals[0].id, by="li")
    assert (studio.pipeline.resume(paused.thread_id).status, studio.refunds(56)) == ("completed", [(10, "")])


def test_tools_run_in_the_users_folder_and_blocking_is_still_detected(studio):
    assert studio.pipeline.status(say(studio, "use read_note")).tool_result.content == "from home"
    assert "Blocking call to time.sleep" in studio.pipeline.status(say(studio, "use block")).tool_result.error


def test_a_failed_run_is_an_error_and_the_thread_goes_on(studio):
    thread = studio.client.threads.create()["thread_id"]
    with pytest.raises(Exception, match="400"):
        say(studio, "fail", thread)
    failed = studio.client.threads.get(thread)
    assert (failed["status"], "HTTP 400" in failed["error"]["message"]) == ("error", True)
    assert studio.client.threads.get(say(studio, "hello", thread))["status"] == "idle"


def test_cancelling_and_deleting_show_on_the_other_side(studio):
    for thread_id in ("cancelled", "deleted here", "deleted there"):
        studio.pipeline.agent("shop").run("refund 60", thread_id)
        assert listed(studio, thread_id)["status"] == "interrupted"
    studio.pipeline.cancel("cancelled")
    studio.pipeline.delete_thread("deleted here")
    studio.client.threads.delete(studio_id("deleted there"))
    assert (listed(studio, "cancelled")["status"], listed(studio, "cancelled")["interrupts"]) == ("idle", {})
    for thread_id in ("deleted here", "deleted there"):
        assert studio.client.threads.search(metadata={"signoff_thread_id": thread_id}) == []
        assert studio.pipeline.approvals.pending(thread_id) == []


def test_neither_a_copy_nor_a_replay_of_a_pause_pays_again(studio):
    thread = say(studio, "refund 70")
    pause = studio.client.threads.get_state(thread)["checkpoint"]
    copy = studio.client.threads.copy(thread)["thread_id"]
    studio.client.runs.wait(thread, "shop", command=APPROVE)
    studio.client.runs.wait(thread, "shop", command=APPROVE, checkpoint=pause, raise_error=False)
    studio.client.runs.wait(copy, "shop", command=APPROVE, raise_error=False)
    assert studio.refunds(70) == [(10, "")]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": "https://smith.langchain.com"}, 200),
        ({"origin": "http://localhost:3000"}, 200),
        ({"origin": "https://smith.langchain.com.example.org"}, 403),
        ({"origin": "null"}, 403),
        ({"host": "example.org"}, 403),
    ],
)
def test_other_web_pages_are_turned_away(studio, headers, status):
    assert httpx.post(f"{studio.url}/threads/search", json={}, headers=headers, trust_env=False).status_code == status


def test_a_taken_port_and_an_empty_database_are_plain_errors(capfd):
    def fail(port):
        assert invoke("studio", "--no-browser", "--port", str(port)) == 1
        return capfd.readouterr().err

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"Port {port} cannot be used" in fail(port)
    assert "no preset to serve" in fail(port)


def test_a_run_that_left_no_checkpoint_is_shown_from_its_journal(studio):
    studio.pipeline.agent("shop").run("hello", "no checkpoint")
    with studio.pipeline.database.write() as sql:
        sql.execute("DELETE FROM signoff_checkpoints WHERE thread_id = 'no checkpoint'")
    values = studio.client.threads.get(studio_id("no checkpoint"))["values"]
    assert (values["status"], values["messages"][-1]["content"]) == ("completed", "That is all: hello")
