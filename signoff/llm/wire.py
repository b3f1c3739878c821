"""Sends a level's requests over HTTP and reads the answers, with a deadline and retries."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import orjson
from langchain_core.messages import BaseMessage

from signoff.llm import transport
from signoff.llm.draft import Draft
from signoff.llm.failures import Failure, read_error
from signoff.llm.levels import LLMConfig
from signoff.llm.providers import WANTS_RESPONSES
from signoff.llm.replay import stamped
from signoff.llm.reply import AsyncPieces, Pieces, Reply
from signoff.llm.request import Request

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientSession

_MAX_BYTES = 256_000_000
"""An answer that never ends must not fill the memory. A million streamed tokens stay below this."""


class Wire:
    """Sends conversations to one endpoint, with the same tools and options each time."""

    def __init__(self, config: LLMConfig, options: dict[str, Any]) -> None:
        """`options` are request fields in the chat completions form, with `max_output_tokens` for the cap."""
        config.secrets()
        self._config, self._options = config, options
        self._request = Request(config, options)
        self._host = urlsplit(self._request.url).netloc
        self._route: dict[str, Any] | None = None

    def ask(self, messages: Sequence[BaseMessage], stream: bool) -> Pieces:
        return transport.follow(self._job(messages, stream))

    def aask(self, messages: Sequence[BaseMessage], stream: bool) -> AsyncPieces:
        return transport.afollow(self._job(messages, stream))

    def _job(self, messages: Sequence[BaseMessage], stream: bool) -> transport.Exchange:
        key, own_headers = self._config.secrets()
        headers = {"Content-Type": "application/json", "User-Agent": "signoff"}
        if key:
            headers["Authorization"] = f"Bearer {key}"
        headers.update(own_headers)
        request = self._request
        body, stamp = request.body(messages, stream)  # in the caller's thread, which keeps the shared loop free

        async def job(session: "ClientSession", send: transport.Send) -> Reply:
            converse = partial(self._converse, session, headers, send if stream else None)
            try:
                try:
                    return stamped(await converse(request, body), stamp)
                except Failure as refusal:
                    if self._config.api or request.api == "responses" or not WANTS_RESPONSES.search(refusal.what):
                        raise
                    return stamped(await self._move_to_responses(converse, messages, stream, refusal), stamp)
            except Failure as failure:
                error = failure.final(self._config.model_name, (key, *own_headers.values()))
            raise error  # outside the `except`, so that the unmasked failure is not its context

        return job

    async def _move_to_responses(
        self,
        converse: Callable[[Request, bytes], Awaitable[Reply]],
        messages: Sequence[BaseMessage],
        stream: bool,
        refusal: Failure,
    ) -> Reply:
        """Ask again at the Responses API, as the server said to, and stay there if that works.

        A deployment or a gateway can give a model any name, so the table cannot know every model that needs it.
        """
        request = Request(self._config, self._options, "responses")
        try:
            reply = await converse(request, request.body(messages, stream)[0])
        except Failure as failure:
            if failure.status not in (404, 405):
                raise
            refusal.hint = "This base_url has no Responses API. On Azure, use the one that ends in /openai/v1."
            raise refusal from None
        self._request = request
        return reply

    async def _converse(
        self,
        session: "ClientSession",
        headers: dict[str, str],
        send: transport.Send | None,
        request: Request,
        body: bytes,
    ) -> Reply:
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._config.timeout
        attempts = 0
        while True:
            draft = Draft()
            try:
                await self._attempt(session, request, body, headers, deadline, draft, send)
                return draft.reply()
            except Failure as caught:
                failure = caught
            delay = failure.retry_delay(attempts)
            failure.attempts = attempts = attempts + 1
            # A retry would show the reader the start of the reply a second time.
            seen = send and (draft.text or draft.reasoning)
            if seen or delay is None or attempts > self._config.max_retries or loop.time() + delay >= deadline:
                raise failure
            await asyncio.sleep(delay)

    async def _attempt(
        self,
        session: "ClientSession",
        request: Request,
        body: bytes,
        headers: dict[str, str],
        deadline: float,
        draft: Draft,
        send: transport.Send | None,
    ) -> None:
        import aiohttp

        timer = asyncio.timeout_at(deadline)
        try:
            async with timer:
                if self._route is None:
                    self._route = await asyncio.to_thread(transport.route, request.url)
                if self._route.get("proxy", "").startswith("socks"):
                    raise Failure("is behind a SOCKS proxy", "Set HTTPS_PROXY to an HTTP proxy, or add it to NO_PROXY.")
                post = session.post(request.url, data=body, headers=headers, allow_redirects=False, **self._route)
                async with post as response:
                    await self._read(request, response, draft, timer, send)
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            if draft.finish:
                return  # only the usage, or the stream's last bytes, went missing
            if timer.expired():
                what = f"timed out: {self._host} wrote nothing for {self._config.timeout:g} seconds"
                raise Failure(what, "Try again, or raise the level's timeout.") from None
            what = f"lost or could not make its connection to {self._host}: {type(error).__name__}: {error}"
            hint = "Check the level's base_url, and that the server is up."
            raise Failure(what, hint, transient=not isinstance(error, aiohttp.ClientSSLError)) from None
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            what = f"sent something that is not a chat completion ({type(error).__name__}: {error})"
            raise Failure(what, "Check the level's base_url, which usually ends in /v1.", transient=True) from None

    async def _read(
        self,
        request: Request,
        response: "ClientResponse",
        draft: Draft,
        timer: asyncio.Timeout,
        send: transport.Send | None,
    ) -> None:
        kind = response.headers.get("Content-Type", "")
        good = response.status == 200
        events = good and ("event-stream" in kind or (send is not None and "json" not in kind))
        now, read_event = asyncio.get_running_loop().time, request.protocol.read_event
        waiting: list[bytes] = []
        size = progress = 0
        while True:
            data = await response.content.readany()
            size += len(data)
            if size > _MAX_BYTES:
                raise Failure("sent an answer that does not end", "Set the level's max_output_tokens.")
            waiting.append(data)
            if events and (b"\n" in data or not data):
                lines = b"".join(waiting).split(b"\n")
                waiting = [lines.pop()] if data else []
                done = False
                try:
                    for line in lines:
                        if line[:5] == b"data:" and (payload := line[5:].strip()):
                            if done := payload == b"[DONE]":
                                break
                            read_event(orjson.loads(payload), draft)
                finally:
                    for delta in draft.deltas() if send else ():
                        send(delta)  # type: ignore[misc]
                if done and not draft.finish:
                    break
                # Only new content moves the deadline; keep-alives do not. After the finish reason we wait briefly
                # for the usage, and after [DONE] only long enough to reuse the connection.
                before, progress = (
                    progress,
                    len(draft.text) + len(draft.reasoning) + len(draft.refusal) + draft.fragments,
                )
                if done or draft.finish or progress > before:
                    timer.reschedule(now() + min(self._config.timeout, 0.2 if done else 10 if draft.finish else 1e9))
            if not data:
                break
        if not good:
            raise read_error(response.status, b"".join(waiting), response.headers, self._config.dialect)
        if not events:
            request.protocol.read_whole(orjson.loads(b"".join(waiting)), draft)
            for delta in draft.deltas() if send else ():
                send(delta)  # type: ignore[misc]
        if not draft.finish:
            raise Failure("broke off its stream before the reply was finished", "Try again.", transient=True)
