import asyncio
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider

from signoff import AgentPreset, AgentPresetManager, LLMApiConfig, LLMApiConfigManager, LLMInvocationError, telemetry
from signoff.testing import Endpoint, Say, call
from tests.desk import Desk


class Collector(HTTPServer):
    """An OTLP/HTTP receiver on loopback."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.bodies, self.status = [], 200

    def spans(self):
        telemetry.uninstrument()
        resources = [each for body in self.bodies for each in ExportTraceServiceRequest.FromString(body).resource_spans]
        spans = [span for resource in resources for scope in resource.scope_spans for span in scope.spans]
        return sorted(spans, key=lambda span: span.start_time_unix_nano)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Tally(SpanProcessor):
    def __init__(self):
        self.started, self.ended = [], []

    def on_start(self, span, parent_context=None):
        self.started.append(span)

    def on_end(self, span):
        self.ended.append(span)


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def provider_with(processor):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(processor)
    return provider


@pytest.fixture(autouse=True)
def collector(monkeypatch):
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with Collector() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        yield server
        telemetry.uninstrument()
        server.shutdown()


@pytest.fixture
def desk(sqlite_database):
    return Desk(sqlite_database)


def test_a_run_is_an_agent_span_over_its_model_and_tool_calls(desk, collector):
    telemetry.instrument()
    telemetry.instrument()
    reply = Say(calls=[call("look_up", order_id=1)], input_tokens=30, output_tokens=7, cached_tokens=10)
    desk.agent(reply, "Done.").run("Look", "t")
    agent, chat, tool, _ = spans = collector.spans()
    assert [span.name for span in spans] == [
        "invoke_agent desk",
        "chat ScriptedModel",
        "execute_tool look_up",
        "chat ScriptedModel",
    ]
    assert {(span.trace_id, span.parent_span_id) for span in spans[1:]} == {(agent.trace_id, agent.span_id)}
    assert {attributes(span)["gen_ai.conversation.id"] for span in spans} == {"t"}
    usage = [attributes(chat)[f"gen_ai.usage.{kind}_tokens"] for kind in ("input", "output", "cache_read.input")]
    assert usage == [30, 7, 10]
    assert (attributes(tool)["gen_ai.tool.name"], attributes(agent)["signoff.run.status"]) == ("look_up", "completed")


def test_no_content_leaves_by_default(desk, collector):
    telemetry.instrument()
    agent = desk.agent(Say("private", [call("send", to="private")]), LLMInvocationError("private"))
    [approval] = agent.run("private", "t").approvals
    desk.approvals.reject(approval.id, by="private", reason="private")
    with pytest.raises(LLMInvocationError):
        desk.pipeline.resume("t")
    spans = collector.spans()
    assert [attributes(span).get("error.type") for span in spans] == [None] * 2 + [
        "LLMInvocationError",
        "rejected",
        "LLMInvocationError",
    ]
    assert [event.name for span in spans for event in span.events] == [
        "signoff.approval_requested",
        "signoff.approval_decided",
    ]
    assert b"private" not in b"".join(collector.bodies)


def test_content_follows_the_conventions_when_asked_for(desk, collector):
    telemetry.instrument(content=True)
    desk.agent(call("look_up", order_id=1), "一百").run("How much?")
    _, first, tool, second = map(attributes, collector.spans())
    assert json.loads(first["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "How much?"}]}
    ]
    assert (tool["gen_ai.tool.call.arguments"], tool["gen_ai.tool.call.result"]) == ('{"order_id":1}', "100")
    assert json.loads(second["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": "一百"}]


@pytest.mark.parametrize("content", [False, True])
def test_every_way_in_and_out_ends_its_spans(desk, content):
    telemetry.instrument(provider_with(tally := Tally()), content=content)
    message = {"messages": [("user", "Hello")]}
    desk.agent("Hello").graph.invoke(message, {"configurable": {"thread_id": "plain"}})
    asyncio.run(desk.agent(call("refund", order_id=1)).graph.ainvoke(message, {"configurable": {"thread_id": "t"}}))
    with pytest.raises(LLMInvocationError):
        desk.agent(LLMInvocationError("Down")).run("Hello")
    for events in (
        desk.agent("One two three").stream("Hello"),
        desk.agent(call("look_up", order_id=1), "Done.").graph.stream(message, {"configurable": {"thread_id": "left"}}),
    ):
        next(events), next(events)
        events.close()
    assert [span.name for span in tally.started].count("invoke_agent desk") == 5
    assert len(tally.ended) == len(tally.started)


def test_the_callers_span_is_the_parent(desk):
    telemetry.instrument(provider := provider_with(tally := Tally()))
    with provider.get_tracer("app").start_as_current_span("request") as request:
        list(desk.agent("Hello").stream("Hello"))
    assert tally.started[1].parent.span_id == request.get_span_context().span_id


def test_a_refusing_collector_breaks_no_run(desk, collector):
    collector.status = 400
    telemetry.instrument()
    assert desk.agent("Hello").run("Hello").status == "completed"
    assert collector.spans()


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_a_raising_processor_breaks_no_run(desk, hook):
    setattr(tally := Tally(), hook, lambda *args, **kwargs: 1 / 0)
    telemetry.instrument(provider_with(tally))
    assert desk.agent(call("look_up", order_id=1), "Done.").run("Hello").status == "completed"
    assert not any(span.is_recording() for span in tally.started)


def test_the_standard_variable_switches_the_command_line_on(sqlite_database, collector):
    AgentPresetManager(sqlite_database).add_agent_preset(AgentPreset(apid="a", prompt="", llm_level=1))
    with Endpoint(["Hello"]) as endpoint:
        level = LLMApiConfig(level=1, base_url=endpoint.url, api_key="key", model_name="model")
        LLMApiConfigManager(sqlite_database).upsert_config(level)
        subprocess.run([sys.executable, "-m", "signoff", "--db", sqlite_database, "run", "a", "Hi"], check=True)
    assert [span.name for span in collector.spans()] == ["invoke_agent a", "chat model"]
