import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from signoff import AgentPipeline, AgentPreset, AgentPresetManager, InvalidInputError, LLMApiConfig, LLMApiConfigManager
from signoff.persistence import open_database
from signoff.runs.live import News
from signoff.server import create_app
from signoff.server.tokens import create_token
from tests.server.harness import Client, eventually, frames, said, serving, types, until
from tests.workers import fleet
from tests.workers.process import Process


@pytest.fixture(scope="module")
def client(pair):
    """Of a server that has no --app, so that it could run nothing itself."""
    token = create_token(pair.pipeline.database, "mei", "approver")
    (log := pair.folder / "server.log").touch()
    server = Process(["--db", pair.url, "--json", "serve", "--workers", "--port", "0"], {}, log)
    try:
        with Client(fleet.until(lambda: re.search(r'"url": ?"(.+?)"', log.read_text()))[1], token) as made:
            yield made
    finally:
        server.kill()
        server.wait()


@contextmanager
def turn(client, thread, text, apid="till"):
    with client.stream("POST", f"/api/threads/{thread}/runs", json={"apid": apid, "text": text}) as response:
        yield frames(response)


def test_workers_need_postgresql(sqlite_database):
    with pytest.raises(InvalidInputError, match="Workers need PostgreSQL"):
        create_app(AgentPipeline(sqlite_database), workers=True)


def test_a_server_hears_nothing_from_the_workers_of_another_schema(postgres_database):
    with open_database(postgres_database).write() as sql:
        sql.execute("CREATE SCHEMA acme")
    theirs = open_database(f"{postgres_database}{'&' if '?' in postgres_database else '?'}options=-csearch_path%3Dacme")
    ours = AgentPipeline(postgres_database)
    app = create_app(ours, workers=True)

    def hears(thread_id):
        News(thread_id=thread_id).send(ours.database)
        return thread_id in app.state.service.dispatcher.tails

    with closing(theirs), serving(app):
        eventually(lambda: hears("first"))
        News(thread_id="theirs").send(theirs)
        eventually(lambda: hears("last"))
        assert {*app.state.service.dispatcher.tails} == {"first", "last"}


def test_run_pauses_on_a_worker_and_streams_on_after_the_decision(pair, client):
    with turn(client, "served", "pay") as stream:
        first = list(stream)
    assert types(first) == ["run_start", "step_start", "step_end", "approval_requested", "run_end"]
    assert client.post("/api/threads/served/runs", json={"apid": "till", "text": "More"}).status_code == 409
    [approval] = first[-1].event["result"]["approvals"]
    client.post(f"/api/approvals/{approval['id']}/approve").raise_for_status()
    rest = client.events("served", first[-1].id)
    assert [kind for kind in types(rest) if kind != "text"] == [
        *("approval_decided", "run_start", "tool_start", "tool_end", "step_start", "step_end", "run_end")
    ]
    assert said(rest) == "Done: pay"
    assert pair.payments(pair.pipeline.status("served")) == 1


def test_a_message_that_is_sent_again_is_queued_once(pair, client):
    def send(_):
        message, headers = {"apid": "till", "text": "Hi"}, {"idempotency-key": "k"}
        return said(frames(client.post("/api/threads/again/runs", json=message, headers=headers)))

    with ThreadPoolExecutor() as pool:
        assert [*pool.map(send, range(3)), send(3)] == ["Done: Hi"] * 4
    assert len(pair.pipeline.runs(thread_id="again")) == 1


def test_text_and_calls_show_before_the_journal_has_them(pair, client):
    text = "hold " + "and 慢慢 " * 60
    with turn(client, "live", text) as stream:
        seen = until(stream, "tool_start")
        run = pair.pipeline.status("live")
        pair.open_gate(run)
        seen += until(stream, "text")
    assert 0 < len(said(seen)) < len(text)  # the journal only has whole replies
    seen += client.events("live", seen[-1].id)
    assert said(seen) == f"Done: {text}"
    assert (types(seen).count("tool_start"), types(seen).count("step_start"), types(seen)[-1]) == (1, 2, "run_end")


def test_failure_on_a_worker_ends_the_stream_and_can_be_tried_again(pair, client):
    AgentPresetManager(pair.url).add_agent_preset(AgentPreset(apid="odd", prompt="Try.", llm_level=3, tools=[]))
    assert client.post("/api/threads/odd/runs", json={"apid": "none", "text": "Hi"}).is_client_error
    with turn(client, "odd", "Hi", apid="odd") as stream:
        failed = list(stream)
    assert types(failed) == ["run_start", "run_error"]
    assert "level 3" in failed[-1].event["error"]
    level = LLMApiConfig(level=3, base_url=pair.endpoint.url, api_key="made-up", model_name="scripted")
    LLMApiConfigManager(pair.url).upsert_config(level)
    assert client.post("/api/threads/odd/resume").status_code == 202
    assert said(client.events("odd", failed[-1].id)) == "Done: Hi"
