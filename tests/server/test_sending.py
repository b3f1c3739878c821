"""Sending a message when replies get lost and other tabs act."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.harness import ANSWER, PAY, frames, gates, said, types, until


@pytest.fixture
def location(database):
    return database


def send(client, text, *, key=None, **fields):
    headers = {"idempotency-key": key} if key else {}
    return client.post("/api/threads/t/runs", json={"apid": "bank", "text": text, **fields}, headers=headers)


def test_another_tab_learns_of_a_deletion_and_its_message_is_refused(sam, pipeline):
    seen = sam.say("t", "hello")[0].event["run_id"]
    assert send(sam, "more", after_run=seen).status_code == 200
    with sam.listen("t", follow=True) as response:
        stream = frames(response)
        until(stream, "run_end")
        assert sam.delete("/api/threads/t").status_code == 204
        sam.say("t", "a new conversation under the old id")
        assert list(stream)[-1].event == {"type": "thread_deleted", "thread_id": "t"}
    assert send(sam, "unseen", after_run=seen).status_code == 404
    assert [run.user_input for run in pipeline.runs()] == ["a new conversation under the old id"]


def test_a_stream_shows_a_stop_and_the_next_turn_while_the_old_tool_is_still_at_work(sam, pipeline):
    gates["slow"] = threading.Event()
    with sam.start("t", 'look {"name": "slow"}') as response:
        until(frames(response), "tool_start")
    with sam.listen("t", follow=True) as response:
        stream = frames(response)
        until(stream, "tool_start")
        pipeline.cancel("t")
        assert until(stream, "run_end")[-1].event["result"]["status"] == "cancelled"
        pipeline.agent("bank").run("next", "t")
        assert types(until(stream, "run_end"))[0] == "run_start"


def test_a_deleted_turn_is_not_replayed_from_the_servers_memory(sam, mei, pipeline):
    gates["private"] = threading.Event()
    with sam.start("t", 'look {"name": "private"}') as response:
        until(frames(response), "tool_start")
    pipeline.cancel("t")
    pipeline.delete_thread("t")
    pipeline.agent("bank").run("hello", "t")
    assert "private" not in repr(mei.events("t"))


def test_a_message_that_is_sent_again_runs_once(sam, pipeline):
    send(sam, "earlier")
    with ThreadPoolExecutor() as pool:
        answers = list(pool.map(lambda _: list(frames(send(sam, "hello", key="k"))), range(4)))
    send(sam, "hello", key="another")
    answers.append(list(frames(send(sam, "hello", key="k"))))
    _, once, _ = pipeline.runs()
    for answer in answers:
        assert ({frame.event["run_id"] for frame in answer}, said(answer)) == ({once.run_id}, ANSWER)
    assert send(sam, "something else", key="k").status_code == 422


def test_a_repeat_of_a_paused_turn_gets_its_approval_and_only_its_sender_may_repeat_it(sam, person, pipeline):
    first, again = (list(frames(send(sam, PAY, key="k")))[-1].event["result"] for _ in range(2))
    assert first["approvals"] == again["approvals"] and len(pipeline.approvals.pending()) == 1
    assert send(sam, PAY, key="another").status_code == 409
    assert send(person("kim"), PAY, key="k").status_code == 403
