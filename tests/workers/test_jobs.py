import subprocess
import sys
import time
from contextlib import ExitStack

import psutil

from signoff import AgentPipeline, AgentPreset, ApprovalPolicy
from signoff.cli import invoke
from signoff.testing import ScriptedModel, call
from signoff.tools.definition import define_tool
from tests.workers.fleet import until

CONNECTIONS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"


def test_decision_from_any_process_queues_the_resume(pair, capsys):
    yes, no = pair.submit("pay"), pair.submit("pay")
    [first], [second] = (pair.reaches(run, "awaiting_approval").approvals for run in (yes, no))
    assert [(change.table, change.op) for change in first.changes] == [("payments", "insert")]
    assert invoke("--db", pair.url, "approvals", "approve", first.id, "--by", "mei") == 0
    assert "The workers will go on" in capsys.readouterr().err
    pair.pipeline.approvals.reject(second.id, by="mei")
    assert pair.pipeline.recover() == []
    assert [pair.reaches(run, "completed").output_text for run in (yes, no)] == ["Done: pay"] * 2
    assert (pair.payments(yes), pair.payments(no)) == (1, 0)


def test_turns_keep_their_order_behind_a_pause_that_holds_no_worker(pair):
    texts = ["one", "two pay", "three", "four", "five"]
    turns = [pair.submit(text, "ordered") for text in texts]
    [approval] = pair.reaches(turns[1], "awaiting_approval").approvals
    until(pair.is_idle)
    assert [pair.pipeline.result(turn.run_id).status for turn in turns[2:]] == ["queued"] * 3
    pair.pipeline.approvals.approve(approval.id, by="mei")
    pair.reaches(turns[-1], "completed")
    sent = pair.endpoint.requests[-1]["messages"]
    assert [message["content"] for message in sent if message["role"] == "user"] == texts


def test_turn_waits_for_a_run_that_was_not_submitted(pair):
    def ask() -> str:
        """Ask."""
        return "asked"

    local = AgentPipeline(pair.url, llm_client=ScriptedModel([call("ask"), "Asked."]), tools=[define_tool(ask)])
    paused = local.agent(AgentPreset(apid="local", prompt="Ask.", llm_level=1, tools=["ask"])).run("Ask", "mixed")
    behind = pair.submit("Hello", "mixed")
    local.approvals.approve(paused.approvals[0].id, by="mei")
    until(pair.is_idle)
    assert local.result(behind.run_id).status == "queued"
    assert [result.output_text for result in local.recover()] == ["Asked."]
    pair.reaches(behind, "completed")


def test_expiry_and_a_late_result_queue_the_resume(pair):
    brief = {"pay": ApprovalPolicy("single", expires_in=0.3)}
    preset = AgentPreset(apid="brief", prompt="Pay.", llm_level=1, tools=["pay"], approvals=brief)
    expiring, late = pair.pipeline.submit(preset, "pay"), pair.submit("post")
    until(lambda: "end" in pair.kinds(expiring))  # asking the pipeline would itself apply the expiry
    assert pair.pipeline.result(expiring.run_id).tool_result.error_type == "rejected"
    assert pair.reaches(late, "awaiting_approval").approvals[0].kind == "outcome_unknown"
    pair.open_gate(late)
    assert pair.reaches(late, "completed").tool_result.content == "posted"
    assert pair.kinds(late).count("intent") == 1


def test_concurrency_is_limited_and_slow_runs_stay_with_their_workers(pair):
    held = [pair.submit(tool) for tool in ("pay_slowly", "pay_slowly", "hold", "hold", "hold")]
    until(lambda: sum(bool(pair.holders(run)) for run in held) == 4)
    time.sleep(5)  # longer than a frozen worker keeps its runs or its transactions
    holders = [worker.pid for run in held for worker in pair.holders(run)]
    assert sorted(holders) == sorted(2 * [worker.pid for worker in pair.workers])
    for run in held:
        pair.open_gate(run)
    for run in held:
        pair.reaches(run, "completed")
        assert "resume" not in pair.kinds(run)


def test_run_that_cannot_be_resolved_fails_and_the_next_goes_on(pair):
    lacking = AgentPreset(apid="lacking", prompt="Try.", llm_level=1, tools=["no_such_tool"])
    first, second = pair.pipeline.submit(lacking, "one", "lacking"), pair.submit("two", "lacking")
    assert "no_such_tool" in pair.reaches(first, "failed").error
    assert pair.reaches(second, "completed").output_text == "Done: two"


def test_cancel_stops_a_run_on_its_worker(pair):
    run = pair.submit("hold pay_slowly")
    until(lambda: pair.holders(run))
    assert pair.pipeline.cancel(run.thread_id).status == "cancelled"
    pair.open_gate(run)
    pair.reaches(pair.submit("Next", run.thread_id), "completed")
    assert pair.payments(run) == 0


def test_cancel_frees_a_worker_from_a_hung_model(pair):
    run = pair.submit("hang")
    until(lambda: any(request["messages"][-1]["content"] == "hang" for request in pair.endpoint.requests))
    assert pair.pipeline.cancel(run.thread_id).status == "cancelled"
    pair.reaches(pair.submit("Next", run.thread_id), "completed")  # a thread has one job at a time


def test_workers_take_back_a_run_that_was_resumed_by_hand_and_lost(pair):
    run = pair.submit("pay")
    [approval] = pair.reaches(run, "awaiting_approval").approvals
    script = f"""
import os, signoff
from signoff.gate import claims
from signoff.runs.journal import lifecycle
from signoff.runs.journal import runs
pipeline = signoff.AgentPipeline({pair.url!r})
with pipeline.database.write() as sql:
    lifecycle.take(sql, runs.get(sql, {run.run_id!r}), claims.new_claim(pipeline.database))
pipeline.approvals.approve({approval.id!r}, by="mei")
os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    pair.reaches(run, "completed")
    assert pair.payments(run) == 1


def test_dbos_keeps_no_text_key_or_pickle_and_prunes_finished_jobs(pair):
    pair.reaches(pair.submit("A private matter"), "completed")
    until(pair.is_idle)
    tables = [name for (name,) in pair.sql("SELECT tablename FROM pg_tables WHERE schemaname = 'dbos'")]
    stored = str([pair.sql(f"SELECT t::text FROM dbos.{table} t") for table in tables])
    assert "signoff.advance" in stored
    assert not any(word in stored for word in ("private", "Done", "sk-fleet", "pickle"))
    assert pair.sql("SELECT DISTINCT serialization, status FROM dbos.workflow_status") == [("portable_json", "SUCCESS")]
    pair.sql("UPDATE dbos.workflow_status SET completed_at = completed_at - 3600000")
    until(lambda: not pair.sql("SELECT 1 FROM dbos.workflow_status UNION ALL SELECT 1 FROM dbos.workflow_input"))


def test_workers_hear_of_a_job_and_listen_again_after_a_lost_connection(pair):
    listeners = f"{CONNECTIONS} AND query LIKE '%LISTEN signoff_jobs'"
    lost = {pid for (pid,) in pair.sql(listeners)}
    assert len(lost) == 2
    pair.sql("SELECT pg_terminate_backend(pid) FROM unnest(?::int[]) pid", list(lost))
    until(lambda: len({pid for (pid,) in pair.sql(listeners)} - lost) == 2)
    with pair.pipeline.database.connect() as connection:
        connection.execute("LISTEN signoff_jobs")
        run = pair.submit("Hello")
        [heard] = connection.notifies(timeout=30, stop_after=1)
    assert [(heard.payload,)] == pair.sql("SELECT seq || ' public' FROM signoff_runs WHERE id = ?", run.run_id)
    pair.reaches(run, "completed")


def test_workers_close_idle_connections_when_the_server_runs_short(pair):
    pair.reaches(pair.submit("pay"), "awaiting_approval")
    before = {pid for (pid,) in pair.sql(CONNECTIONS)}
    with ExitStack() as crowd:
        for _ in range(165 - len(before)):
            crowd.enter_context(pair.pipeline.database.connect())
        until(lambda: len(before - {pid for (pid,) in pair.sql(CONNECTIONS)}) >= 4)


def test_workers_talk_only_to_the_database_and_the_model(pair, postgres_server):
    known = {("127.0.0.1", postgres_server.port), ("127.0.0.1", int(pair.endpoint.url.split(":")[2].split("/")[0]))}
    sockets = [each for worker in pair.workers for each in psutil.Process(worker.pid).net_connections()]
    assert sockets
    assert {tuple(each.raddr) for each in sockets if each.status != psutil.CONN_CLOSE} <= known


def test_a_worker_acts_for_whoever_submitted_the_run(pair):
    run = pair.pipeline.submit("till", "whoami", user="sam", tenant="acme", context={"plan": "gold"})
    [approval] = pair.reaches(run, "awaiting_approval").approvals
    assert (approval.requested_by, approval.tenant) == ("sam", "acme")
    pair.pipeline.approvals.approve(approval.id, by="mei")
    assert pair.reaches(run, "completed").tool_result.content == ["sam", "acme", {"plan": "gold"}]


def test_workers_finish_an_agent_and_its_caller_after_one_decision(pair):
    run = pair.submit("cashier")
    [approval] = pair.reaches(run, "awaiting_approval").approvals
    behind = pair.submit("hello", run.thread_id)
    pair.pipeline.approvals.approve(approval.id, by="mei")
    assert pair.reaches(run, "completed").tool_result.content == "Done: pay"
    assert pair.payments(approval) == 1
    pair.reaches(behind, "completed")
