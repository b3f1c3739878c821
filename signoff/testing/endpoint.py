"""An OpenAI-compatible server on loopback that plays a script, and is as strict as the provider that it imitates."""

import contextlib
import json
import socket
import ssl
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

import orjson

from signoff.errors import InvalidInputError
from signoff.llm.levels import LLMConfig
from signoff.testing import bodies
from signoff.testing.provider_quirks import QUIRKS
from signoff.testing.request_rules import check_request, check_schemas
from signoff.testing.script import Broken, Hang, HttpError, Raw, Say, Script, count_tokens, filled
from signoff.testing.transcript import check_transcript


class Endpoint:
    """Use it in a `with` block. It takes a `ScriptedModel`'s replies, and `HttpError`, `Broken`, `Hang` and `Raw`."""

    def __init__(
        self,
        replies: Any,
        provider: str = "compatible",
        *,
        delay: float = 0,
        chunk_delay: float = 0,
        context: int | None = None,
        api_key: str | None = None,
        tls: ssl.SSLContext | None = None,
    ) -> None:
        """Past `context` tokens it overflows in the provider's way. With `api_key` it refuses any other key."""
        if provider not in QUIRKS:
            raise InvalidInputError(f"Unknown provider {provider!r}.", hint=f"Use one of {', '.join(QUIRKS)}.")
        self.provider = provider
        self.delay = delay
        self.chunk_delay = chunk_delay
        self.context = context
        self.api_key = api_key
        self.requests: list[dict[str, Any]] = []
        """The body of every request so far."""
        self.headers: list[dict[str, str]] = []
        """Their headers, named in lower case."""
        self.refused: list[str] = []
        """Why requests were refused as malformed."""
        self.connections = 0
        self.hung_up = threading.Event()
        """Set when a client leaves in the middle of an answer."""
        self.spent_credit = QUIRKS[provider].spent_credit
        """The provider's error for an empty account, to put in a script."""
        self.rate_limit = QUIRKS[provider].rate_limit
        """Its error for too many requests or tokens."""
        self.policy_block = QUIRKS[provider].policy_block
        """Its error for a request that its policy forbids."""
        self._tls = tls
        self._quirks = QUIRKS[provider]
        self._script = Script(replies)

    def __enter__(self) -> Self:
        self._server = _Server(self)
        self.url = f"{'https' if self._tls else 'http'}://127.0.0.1:{self._server.server_address[1]}/v1"
        self._thread = threading.Thread(target=self._server.serve, name="signoff-endpoint", daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.closing.set()
        socket.create_connection(self._server.socket.getsockname()).close()  # wakes the thread from accept()
        self._thread.join()
        self._server.server_close()
        for connection in list(self._server.open):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def config(self, **overrides: Any) -> LLMConfig:
        """A level that talks to this endpoint."""
        ours = {"base_url": self.url, "api_key": self.api_key or "test-key", "model_name": self._quirks.model}
        return LLMConfig(**{**ours, "provider": None if self.provider == "compatible" else self.provider, **overrides})

    def _answer(self, path: str, headers: dict[str, str], body: dict[str, Any]) -> Any:
        self.requests.append(body)
        self.headers.append(headers)
        if self.api_key and headers.get("authorization") != f"Bearer {self.api_key}":
            given = headers.get("authorization", "").removeprefix("Bearer ")
            return HttpError(401, {"message": f"Incorrect API key provided: {given}", "code": "invalid_api_key"})
        try:
            if path.endswith("/responses") and self._quirks.has_responses:
                check_schemas(body.get("tools", []), self._quirks)
                check_transcript(messages := bodies.response_messages(body))
            elif path.endswith("/chat/completions"):
                check_request(body, self._quirks)
                messages = body["messages"]
            else:
                return HttpError(404, f"No route {path}")
        except (AssertionError, LookupError, TypeError) as error:
            self.refused.append(str(error))
            return HttpError(400, f"Invalid request: {error}")
        sent = count_tokens(orjson.dumps([[list(each.values()) for each in messages], body.get("tools")]).decode())
        if self.context and sent > self.context:
            if overflow := self._quirks.overflow:
                said: dict[str, Any] = dict(overflow.error)  # type: ignore[arg-type]
                said["message"] = said["message"].format(sent=sent, limit=self.context)
                return replace(overflow, error=said)
            sent = self.context
        try:
            reply = self._script.next(lambda: _as_langchain(messages))
        except Exception as error:
            return HttpError(400, f"The script failed: {type(error).__name__}: {error}")
        if isinstance(reply, Broken):
            return replace(reply, reply=filled(reply.reply, sent, self._quirks.call_id))
        return filled(reply, sent, self._quirks.call_id) if isinstance(reply, Say) else reply


def _as_langchain(messages: list[dict[str, Any]]) -> list[Any]:
    from langchain_core.messages import convert_to_messages

    return convert_to_messages([message | {"content": message.get("content") or ""} for message in messages])


class _Server(ThreadingHTTPServer):
    request_queue_size = 2_048

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.closing = threading.Event()
        self.open: set[socket.socket] = set()
        super().__init__(("127.0.0.1", 0), _Handler)

    def server_bind(self) -> None:
        self.socket.bind(self.server_address)  # skips the base class's DNS look-up, which can take seconds
        self.server_address = self.socket.getsockname()

    def get_request(self) -> tuple[socket.socket, Any]:
        request, address = super().get_request()
        if tls := self.endpoint._tls:
            request = tls.wrap_socket(request, server_side=True, do_handshake_on_connect=False)
        return request, address

    def serve(self) -> None:
        while not self.closing.is_set():
            self.handle_request()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        if self.closing.is_set():
            return False
        self.endpoint.connections += 1
        self.open.add(request)
        return True

    def close_request(self, request: Any) -> None:
        self.open.discard(request)
        request.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 65_536
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        try:
            super().handle()
        except OSError:
            self.server.endpoint.hung_up.set()

    def finish(self) -> None:
        with contextlib.suppress(OSError):
            super().finish()

    def do_POST(self) -> None:
        endpoint, path = self.server.endpoint, self.path.partition("?")[0]
        try:
            body = orjson.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))))
        except orjson.JSONDecodeError as error:
            return self._send(400, {"error": {"message": f"The body is not JSON: {error}"}})
        reply = endpoint._answer(path, {name.lower(): value for name, value in self.headers.items()}, body)
        if endpoint.delay:
            self.server.closing.wait(endpoint.delay)
        if isinstance(reply, HttpError):
            self._send(reply.status, bodies.error(reply, endpoint._quirks), reply.headers)
        elif isinstance(reply, Hang):
            self._hang(reply, bool(body.get("stream")))
        elif isinstance(reply, Raw):
            self._stream(reply.parts, reply.content_type)
        else:
            self._say(reply, body, path.endswith("/responses"))

    def _say(self, reply: Say | Broken, request: dict[str, Any], responses_api: bool) -> None:
        say = reply.reply if isinstance(reply, Broken) else reply
        quirks, model = self.server.endpoint._quirks, request["model"]
        if not request.get("stream"):
            whole = bodies.response(say, model) if responses_api else bodies.completion(say, request, quirks)
            return self._send(200, whole, broken=isinstance(reply, Broken))
        chunks, ending = (
            bodies.response_events(say, model) if responses_api else bodies.completion_chunks(say, request, quirks)
        )
        if isinstance(reply, Broken):
            self._stream(chunks[: reply.after], broken=True)
        else:
            self._stream([*chunks, *ending, *(() if responses_api else [b"data: [DONE]\n\n"])])

    def _hang(self, hang: Hang, stream: bool) -> None:
        closing = self.server.closing
        if hang.keep_alive:
            beats = iter(lambda: None if closing.wait(0.02) else b": keep-alive\n\n" if stream else b"\n", None)
            self._stream(beats, "text/event-stream" if stream else "application/json", broken=True)
        closing.wait()
        self.close_connection = True

    def _head(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _send(self, status: int, body: Any, headers: Mapping[str, str] | None = None, *, broken: bool = False) -> None:
        data = json.dumps(body).encode()
        self._head(status, {"Content-Type": "application/json", "Content-Length": str(len(data)), **(headers or {})})
        self.wfile.write(data[: len(data) // 2] if broken else data)
        self.close_connection |= broken

    def _stream(self, parts: Iterable[Any], content_type: str = "text/event-stream", *, broken: bool = False) -> None:
        self._head(200, {"Content-Type": content_type, "Transfer-Encoding": "chunked"})
        for part in parts:
            if callable(part):
                part()
                continue
            data = part if isinstance(part, bytes) else b"data: %b\n\n" % orjson.dumps(part)
            self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))
            self.wfile.flush()
            if self.server.endpoint.chunk_delay:
                self.server.closing.wait(self.server.endpoint.chunk_delay)
        if not broken:
            self.wfile.write(b"0\r\n\r\n")
        self.close_connection |= broken
