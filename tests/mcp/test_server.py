import asyncio
import http.client
import json
import runpy
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from signoff import AgentPipeline, AgentPreset, AgentPresetManager, Rule, tool
from signoff.mcp import create_server

APP = str(Path(__file__).with_name("till.py"))


@pytest.fixture
def pipeline(database):
    runpy.run_path(APP)
    preset = AgentPreset(apid="till", prompt="", llm_level=1, tools=["balance", "pay_out", "lock_door"])
    AgentPresetManager(database).add_agent_preset(preset)
    pipeline = AgentPipeline(database)
    with pipeline.database.write() as sql:
        sql.execute("CREATE TABLE till (id INTEGER PRIMARY KEY, cents INTEGER, pin TEXT)")
        sql.execute("INSERT INTO till VALUES (1, 1050, 'for the approver')")
    return pipeline


@pytest.fixture
def command(database):
    return [sys.executable, "-m", "signoff", "--db", database, "--app", APP, "mcp", "till"]


def cents(pipeline):
    with pipeline.database.read() as sql:
        return sql.execute("SELECT cents FROM till").fetchone()[0]


async def ask(client, name, **arguments):
    return (await client.call_tool(name, arguments)).structured_content


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.02)


def in_process(pipeline, scenario, preset="till"):
    from fastmcp import Client

    async def main():
        async with Client(create_server(pipeline, preset)) as client:
            await scenario(client.session)

    asyncio.run(main())


def test_on_stdio_a_gated_call_waits_in_the_inbox_and_runs_once_without_being_asked_again(pipeline, command):
    async def main():
        async with Client(StdioServerParameters(command=command[0], args=command[1:])) as client:
            hints = {
                tool.name: (hint.read_only_hint, hint.destructive_hint, hint.idempotent_hint, hint.open_world_hint)
                for tool in (await client.list_tools()).tools
                if (hint := tool.annotations)
            }
            assert hints == {
                "balance": (True, False, True, True),
                "pay_out": (False, True, False, False),
                "lock_door": (False, True, True, True),
                "get_approval_outcome": (True, False, True, True),
            }
            assert (await client.call_tool("balance", {})).content[0].text == '{"余额":10.5}'
            waiting = await ask(client, "pay_out", cents=50)
            [approval] = pipeline.approvals.pending()
            assert (waiting["status"], waiting["approval_id"]) == ("awaiting_approval", approval.id)
            assert approval.changes[0].after["cents"] == 1000 and "for the approver" not in json.dumps(waiting)
            assert await ask(client, "get_approval_outcome", approval_id=approval.id) == waiting
            assert cents(pipeline) == 1050
            pipeline.approvals.approve(approval.id, by="mei")
            await until(lambda: cents(pipeline) != 1050)
            outcome = await ask(client, "get_approval_outcome", approval_id=approval.id)
            assert (outcome["status"], outcome["result"], cents(pipeline)) == ("completed", "paid 50", 1000)

    asyncio.run(main())


def test_over_http_it_serves_its_own_origin_only_and_stops_on_ctrl_c(pipeline, command, listen, port):
    server = listen(*command, "--port", port)

    async def main():
        async with Client(f"http://127.0.0.1:{port}/mcp") as client:
            assert await ask(client, "balance") == {"余额": 10.5}

    def status(**headers):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("POST", "/mcp", "{}", {"Content-Type": "application/json", **headers})
        with connection.getresponse() as response:
            connection.close()
            return response.status

    asyncio.run(main())
    assert status(Host=f"elsewhere.example:{port}") == 421
    assert {status(Origin=page) for page in ("https://elsewhere.example", "http://127.0.0.1:1", "null")} == {403}
    assert status(Origin=f"http://127.0.0.1:{port}") == status()
    server.send_signal(signal.SIGINT)
    assert server.wait(60) in (0, 130)


def test_a_port_in_use_is_a_plain_error(pipeline, command):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ended = subprocess.run([*command, "--port", str(taken.getsockname()[1])], capture_output=True, text=True)
    assert ended.returncode == 1 and "already in use" in ended.stderr and "Traceback" not in ended.stderr


def test_bad_calls_are_errors_that_bother_nobody(pipeline):
    async def scenario(client):
        for name, arguments, words in [
            ("pay_out", {"cents": "many"}, "valid integer"),
            ("pay_out", {"cents": -1}, "positive amount"),
            ("pay_out", {"cents": 1, "approved": True}, "no such parameter"),
            ("not_in_the_preset", {}, "Unknown tool"),
            ("get_approval_outcome", {}, "approval_id"),
        ]:
            result = await client.call_tool(name, arguments)
            assert result.is_error and words in result.content[0].text

    in_process(pipeline, scenario)
    assert pipeline.approvals.history() == [] and cents(pipeline) == 1050


def test_reads_sent_at_once_share_runs_and_each_gets_its_own_result_without_waiting_for_a_slow_one(pipeline):
    released, ran = threading.Event(), []

    @tool(effect="read")
    def double(number: int) -> int:
        """Double a number."""
        ran.append(number)
        if number == 0:
            assert released.wait(60)
        if number == 13:
            raise ValueError("Unlucky.")
        return number * 2

    async def scenario(client):
        slow, *quick = [asyncio.create_task(client.call_tool("double", {"number": n})) for n in [*range(30), "many"]]
        writes = asyncio.gather(*(ask(client, "pay_out", cents=cents) for cents in (1, 2)))
        *results, invalid = await asyncio.gather(*quick)
        unlucky = results.pop(12)
        assert [result.structured_content["result"] for result in results] == [n * 2 for n in range(1, 30) if n != 13]
        assert unlucky.is_error and "Unlucky" in unlucky.content[0].text
        assert invalid.is_error and "valid integer" in invalid.content[0].text
        assert [waiting["args"] for waiting in await writes] == [{"cents": 1}, {"cents": 2}] and not slow.done()
        released.set()
        assert (await slow).structured_content == {"result": 0}
        await until(lambda: not pipeline.runs("running"))

    pipeline.gate.config.rules.append(Rule("single", rows_over=100))
    in_process(pipeline, scenario, AgentPreset(apid="sums", prompt="", llm_level=1, tools=["double", "pay_out"]))
    reads = pipeline.runs("completed")
    ends = [event for run in reads for event in pipeline.run_events(run.run_id) if event.type == "tool_end"]
    assert sorted(ran) == [*range(30)] and len(reads) < len(ends) == 31
    assert len({approval.thread_id for approval in pipeline.approvals.pending()}) == 2


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("held_by", ["tool", "preset", "rule", "function", "new tool"])
def test_a_read_that_may_need_approval_waits_alone(pipeline, held_by):
    def peek(number: int) -> int:
        """Look at a number."""
        return number

    tool(effect="read", approval=(lambda number: "single") if held_by == "tool" else "auto")(peek)
    rules = {"rule": [Rule("single", tool="peek")], "function": [lambda p: "single" if p.tool == "peek" else None]}
    pipeline.gate.config.rules.extend(rules.get(held_by, ()))
    approvals = {"peek": "single"} if held_by == "preset" else None

    async def scenario(client):
        if held_by == "new tool":
            tool(effect="read", approval="single")(peek)
        *held, free = await asyncio.gather(*(ask(client, "peek", number=n) for n in range(3)), ask(client, "balance"))
        assert [waiting["args"] for waiting in held] == [{"number": n} for n in range(3)] and free == {"余额": 10.5}
        pipeline.approvals.approve(held[1]["approval_id"], by="mei")
        assert (await ask(client, "get_approval_outcome", approval_id=held[1]["approval_id"]))["result"] == 1

    preset = AgentPreset(apid="peeks", prompt="", llm_level=1, tools=["peek", "balance"], approvals=approvals)
    in_process(pipeline, scenario, preset)
    assert len(pipeline.approvals.pending()) == 2 and not pipeline.runs("cancelled")


def test_the_client_learns_of_a_rejection_a_cancellation_and_an_edit(pipeline):
    async def scenario(client):
        first, second, third = [(await ask(client, "pay_out", cents=500))["approval_id"] for _ in range(3)]
        pipeline.approvals.reject(first, by="mei", reason="Too much.")
        rejected = await ask(client, "get_approval_outcome", approval_id=first)
        assert rejected["status"] == "rejected" and "Too much." in rejected["error"]
        pipeline.cancel(pipeline.approvals.get(second).thread_id)
        assert (await ask(client, "get_approval_outcome", approval_id=second))["status"] == "cancelled"
        edited = pipeline.approvals.approve(third, by="mei", args={"cents": 5})
        assert (await ask(client, "get_approval_outcome", approval_id=third))["approval_id"] == edited.id
        pipeline.approvals.approve(edited.id, by="mei")
        outcome = await ask(client, "get_approval_outcome", approval_id=third)
        assert (outcome["args"], outcome["result"]) == ({"cents": 5}, "paid 5")

    in_process(pipeline, scenario)
    assert cents(pipeline) == 1045


def test_a_new_server_runs_what_was_approved_meanwhile_and_leaves_other_threads_alone(pipeline):
    other = pipeline.call("till", "lock_door", {}, "someone-elses")

    async def before(client):
        await ask(client, "pay_out", cents=50)

    async def after(client):
        await until(lambda: cents(pipeline) == 1000)
        for unknown in (other.approvals[0].id, "made-up"):
            result = await client.call_tool("get_approval_outcome", {"approval_id": unknown})
            assert result.is_error and "No call to this server" in result.content[0].text

    in_process(pipeline, before)
    for approval in pipeline.approvals.pending():
        pipeline.approvals.approve(approval.id, by="mei")
    in_process(pipeline, after)
    assert pipeline.status("someone-elses").ready


def test_what_a_tool_prints_without_flushing_never_reaches_the_protocol(pipeline, command, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)

    async def scenario(client):
        await ask(client, "lock_door")

    in_process(pipeline, scenario)
    [approval] = pipeline.approvals.pending()
    pipeline.approvals.approve(approval.id, by="mei")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        asyncio.run(until(lambda: pipeline.status(approval.thread_id).status == "completed"))
        out, err = server.communicate()
    assert out == b"" and b"locking" in err


def test_calls_are_made_for_the_user_and_tenant_on_the_command_line(pipeline, command):
    asked = []

    async def as_acme():
        options = ["--user", "sam", "--tenant", "acme", "--context", '{"till": 2}']
        async with Client(StdioServerParameters(command=command[0], args=[*command[1:], *options])) as client:
            asked.append(await ask(client, "pay_out", cents=5))

    async def as_nobody(client):
        assert (await client.call_tool("get_approval_outcome", {"approval_id": asked[0]["approval_id"]})).is_error

    asyncio.run(as_acme())
    [approval] = pipeline.approvals.pending()
    assert (approval.requested_by, approval.tenant) == ("sam", "acme")
    with pipeline.database.read() as sql:
        assert sql.execute("SELECT context FROM signoff_rounds").fetchone()[0] == '{"till":2}'
    in_process(pipeline, as_nobody)
