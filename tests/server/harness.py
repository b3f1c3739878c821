"""A small bank to serve, and real servers and clients on loopback."""

import json
import queue
import socket
import threading
import time
from contextlib import contextmanager
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

import httpx
import uvicorn
from sqlalchemy import text

from signoff import AgentPreset, AgentPresetManager, ApprovalPolicy, ToolContext, open_database
from signoff.errors import OutcomeUnknownError
from signoff.testing import Call, Say
from signoff.tools.definition import define_tool

ANSWER = "It is all done, 谢谢 and goodbye."
PAY = 'pay {"amount": 5}'
gates: dict[str, threading.Event] = {}


def pay(amount: Decimal, ctx: ToolContext, reference: int = 0, memo: str = "") -> str:
    """Pay an amount."""
    values = {"amount": str(amount), "reference": reference, "memo": memo}
    ctx.session.execute(text("INSERT INTO payment VALUES (:amount, :reference, :memo)"), values)
    return "paid"


def reprice(price: int, ctx: ToolContext) -> str:
    """Set the price."""
    ctx.session.execute(text("UPDATE item SET price = :price"), {"price": price})
    return "set"


def remit(calls: list[tuple[str, dict[str, str]]], ctx: ToolContext) -> str:
    """Note a payment, and then make these calls."""
    for tool, args in calls:
        ctx.after_commit(tool, **args)
    return pay(Decimal(1), ctx)


def look(name: str) -> str:
    """Look something up, once its gate is open."""
    assert name not in gates or gates[name].wait(30)
    return f"found {name}"


def wire(to: str) -> str:
    """Send money out."""
    if to == "nowhere":
        raise OutcomeUnknownError("The bank hung up.")
    return f"sent to {to}"


TOOLS = [
    define_tool(pay, effect="database"),
    define_tool(pay, name="tip", effect="database", approval="batch"),
    define_tool(pay, name="hurry", effect="database", approval=ApprovalPolicy("single", expires_in=0.3)),
    define_tool(wire, approval=ApprovalPolicy("single")),
    define_tool(wire, name="big_wire", approval=ApprovalPolicy("single", role="finance", quorum=2, expires_in=7200)),
    define_tool(reprice, effect="database"),
    define_tool(remit, effect="database"),
    define_tool(look, effect="read"),
]


def obey(messages):
    """A model that makes the calls in a message of lines like `pay {"amount": 5}`, and otherwise answers."""
    last = messages[-1]
    calls = [Call(*line.split(" ", 1)) for line in last.text.splitlines() if line.endswith("}")]
    return calls if calls and last.type == "human" else Say(ANSWER, reasoning="Nothing is left.")


def install(location, tools=TOOLS):
    with open_database(location).write() as sql:
        sql.execute("CREATE TABLE payment (amount TEXT, reference BIGINT, memo TEXT)")
        sql.execute("CREATE TABLE item (id INTEGER PRIMARY KEY, price INTEGER, label TEXT)")
        sql.execute("INSERT INTO item VALUES (1, 10, 'tea')")
    preset = AgentPreset(
        apid="bank", name="Bank", prompt="A secret prompt.", llm_level=1, tools=[t.name for t in tools]
    )
    AgentPresetManager(location).add_agent_preset(preset)


def payments(location):
    with open_database(location).read() as sql:
        return [tuple(row) for row in sql.execute("SELECT amount, reference, memo FROM payment").fetchall()]


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


@contextmanager
def serving(app, **options):
    """The URL of the app, on a thread of this process."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, access_log=False, ws="none", **options))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            eventually(lambda: server.started or not thread.is_alive())
            assert server.started
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(30)


@contextmanager
def recording():
    """The URL of a server that accepts any POST, as a receiver or as a proxy, and a queue of what it got."""
    received = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.put((self.path, dict(self.headers), self.rfile.read(int(self.headers["content-length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", received
        finally:
            server.shutdown()


class Frame(NamedTuple):
    id: str | None
    event: dict


def frames(response):
    assert response.status_code == 200, response.read()
    fields = {}
    for line in response.iter_lines():
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line:
            if "data" in fields:
                yield Frame(fields.get("id"), json.loads(fields["data"]))
            fields = {}


def until(stream, kind):
    """The frames up to the next one of this type."""
    taken = []
    for frame in stream:
        taken.append(frame)
        if frame.event["type"] == kind:
            return taken
    raise AssertionError(f"the stream ended with no {kind}: {taken}")


def types(found):
    return [frame.event["type"] for frame in found]


def said(found, kind="text"):
    return "".join(frame.event["text"] for frame in found if frame.event["type"] == kind)


class Client(httpx.Client):
    def __init__(self, url, token=None, **options):
        options.setdefault("headers", {"authorization": f"Bearer {token}"} if token else {})
        super().__init__(base_url=url, timeout=30, trust_env=False, verify=False, **options)
        self.token = token

    def start(self, thread, text):
        return self.stream("POST", f"/api/threads/{thread}/runs", json={"apid": "bank", "text": text})

    def say(self, thread, text):
        with self.start(thread, text) as response:
            return list(frames(response))

    def ask(self, thread, text):
        """The first approval that the message leads to."""
        return self.say(thread, text)[-1].event["result"]["approvals"][0]

    def listen(self, thread, after=None, **params):
        headers = {"last-event-id": after} if after else {}
        return self.stream("GET", f"/api/threads/{thread}/events", headers=headers, params=params)

    def events(self, thread, after=None):
        with self.listen(thread, after) as response:
            return list(frames(response))

    def items(self, path, **params):
        return self.get(path, params=params).raise_for_status().json()["items"]


def chunk(text=None, finish=None):
    """A piece of a streamed reply, for `Raw`."""
    return {"choices": [{"index": 0, "delta": {"content": text}, "finish_reason": finish}]}
