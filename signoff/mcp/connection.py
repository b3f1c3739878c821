"""One lasting session with an MCP server, for callers on any thread."""

import asyncio
import atexit
import os
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from fastmcp import Client
from fastmcp.client.transports import ClientTransport
from mcp import MCPError, types

from signoff.errors import InvalidInputError, OutcomeUnknownError
from signoff.tools.failures import describe

T = TypeVar("T")

_CONNECT_SECONDS = 60
_CLOSE_SECONDS = 10
_REFUSALS = (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


class Connection:
    """A session on a loop of its own, so that it outlives every run's loop. A broken one is opened again."""

    def __init__(self, transport: ClientTransport) -> None:
        self.closed = False
        self._transport = transport
        self._process = os.getpid()
        self._client: Client[Any] | None = None
        self._suspect = False
        self._opening = asyncio.Lock()
        self._stop = asyncio.Event()
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._serve, name="signoff-mcp", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def list_tools(self) -> list[types.Tool]:
        async def ask() -> list[types.Tool]:
            return await asyncio.wait_for((await self._open(check=False)).list_tools(), _CONNECT_SECONDS)

        return self._wait(ask())

    def read(self, name: str, arguments: dict[str, Any], timeout: float | None) -> types.CallToolResult:
        """Call a tool that changes nothing. A lost reply is a `ConnectionError`, so it is tried again."""
        return self._wait(self._call(name, arguments, timeout, changes=False))

    def act(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Call a tool that has an effect. It waits past the tool's timeout, since a late reply tells what happened."""
        return self._wait(self._call(name, arguments, None, changes=True))

    def close(self) -> None:
        """End the session, and the server's process if it was started for it."""
        if self.closed or self._process != os.getpid():
            return
        self.closed = True
        atexit.unregister(self.close)
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join(_CLOSE_SECONDS)

    def _serve(self) -> None:
        async def hold() -> None:
            await self._stop.wait()
            await self._drop()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(hold())

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if self.closed or self._process != os.getpid():
            work.close()
            raise InvalidInputError(
                "The session with the MCP server is closed, or belongs to the process that forked this one.",
                hint="Call register_mcp_tools again.",
            )
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _call(
        self, name: str, arguments: dict[str, Any], timeout: float | None, *, changes: bool
    ) -> types.CallToolResult:
        # Checked first, a server that died while idle gives a new session, and not a call whose fate nobody knows.
        client = await self._open(check=changes)
        try:
            return await client.call_tool_mcp(name, arguments, timeout=timeout)
        except (Exception, asyncio.CancelledError) as error:
            if isinstance(error, MCPError) and error.code in _REFUSALS:
                raise
            self._suspect = True
            if changes:
                raise OutcomeUnknownError(
                    f"The MCP server gave no result, but may have acted. {describe(error)}"
                ) from error
            raise ConnectionError(f"The MCP server gave no result. {describe(error)}") from error

    async def _open(self, *, check: bool) -> "Client[Any]":
        async with self._opening:
            if self._client is not None and (check or self._suspect):
                try:
                    await self._client.list_tools_mcp()  # every version of the protocol has this, unlike ping
                except Exception:
                    await self._drop()
            self._suspect = False
            if self._client is None:
                client = Client(self._transport, init_timeout=_CONNECT_SECONDS, cache=False)
                try:
                    self._client = await client.__aenter__()  # type: ignore[no-untyped-call]
                except Exception as error:
                    with suppress(Exception):
                        await client.close()  # type: ignore[no-untyped-call]
                    raise ConnectionError(f"Cannot connect to the MCP server. {describe(error)}") from error
            return self._client

    async def _drop(self) -> None:
        client, self._client = self._client, None
        if client is not None:
            with suppress(Exception):  # closing a broken session raises what broke it
                await client.close()  # type: ignore[no-untyped-call]
