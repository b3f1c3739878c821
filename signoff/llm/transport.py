"""Runs every HTTP request on one background event loop, which owns the process's connection pool.

Sync callers and other event loops hand their requests to it and read the results from a queue. So the HTTP code exists
only in async form, and a caller's loop can close without breaking the pool. Deltas that pile up in the queue while a
reader is busy are joined into one.
"""

import asyncio
import contextlib
import importlib
import math
import os
import queue
import ssl
import urllib.request
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import Context
from functools import cache
from itertools import groupby
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from signoff.llm.reply import IDLE, IDLE_SECONDS, AsyncPieces, Delta, Pieces, Reply, deltas_since
from signoff.threads import background_loop, spawn

if TYPE_CHECKING:
    from aiohttp import ClientSession

Send = Callable[[Delta], None]
Exchange = Callable[["ClientSession", Send], Coroutine[Any, Any, Reply]]
_Item = Delta | Reply | Exception


class _Workers(ThreadPoolExecutor):
    """The executor for DNS look-ups. The default one refuses work once the main thread has ended."""

    def submit(self, fn: Any, /, *args: Any, **kwargs: Any) -> Future[Any]:
        return spawn(fn, *args, **kwargs)


class _Pool:
    """The HTTP session of the background loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.session: ClientSession | None = None
        self._importing = asyncio.Lock()
        loop.set_default_executor(_Workers())

    def start(self, job: Exchange, put: Callable[[_Item], None]) -> Callable[[], object]:
        """Run a job, and return what cancels it."""
        tasks: list[asyncio.Task[None]] = []
        # An empty context, or a pooled connection would keep its first caller's variables alive.
        self.loop.call_soon_threadsafe(
            lambda: tasks.append(self.loop.create_task(self._run(job, put))), context=Context()
        )
        return lambda: self.loop.call_soon_threadsafe(lambda: tasks[0].cancel())

    async def _run(self, job: Exchange, put: Callable[[_Item], None]) -> None:
        try:
            put(await job(self.session or await self._open(), put))
        except Exception as error:
            put(error)

    async def _open(self) -> "ClientSession":
        async with self._importing:  # or each of a burst of first requests would hold a thread
            aiohttp = await asyncio.to_thread(importlib.import_module, "aiohttp")  # an import reads files, which blocks
        if self.session is None:
            self.session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=50),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=10),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
            # This timer never fires. It keeps the session from being collected at exit, which would print a warning
            # and, in a forked child, close the parent's connections.
            self.loop.call_later(math.inf, self.session.close)
        return self.session


_pools: dict[asyncio.AbstractEventLoop, _Pool] = {}


def _pool() -> _Pool:
    loop = background_loop("http")  # a forked child gets a new one
    return _pools.get(loop) or _pools.setdefault(loop, _Pool(loop))


def follow(job: Exchange) -> Pieces:
    """Run a job and yield what it sends, its reply last, and an idle delta after each silence."""
    import aiohttp  # noqa: F401  (on a new thread, the import would take memory that this one has to spare)

    inbox: queue.SimpleQueue[_Item] = queue.SimpleQueue()
    cancel, last = _pool().start(job, inbox.put), None
    try:
        while not isinstance(last, Reply):
            try:
                *_, last = items = [inbox.get(timeout=IDLE_SECONDS), *(inbox.get() for _ in range(inbox.qsize()))]
            except queue.Empty:
                items = [IDLE]
            yield from _joined(items)
    finally:
        if not isinstance(last, Reply):
            cancel()


async def afollow(job: Exchange) -> AsyncPieces:
    """`follow` for an event loop."""
    loop = asyncio.get_running_loop()
    inbox: asyncio.Queue[_Item] = asyncio.Queue()

    def put(item: _Item) -> None:
        with contextlib.suppress(RuntimeError):  # the reader's loop has closed
            loop.call_soon_threadsafe(inbox.put_nowait, item)

    cancel, last = _pool().start(job, put), None
    try:
        while not isinstance(last, Reply):
            *_, last = items = [await inbox.get(), *(inbox.get_nowait() for _ in range(inbox.qsize()))]
            for piece in _joined(items):
                yield piece
    finally:
        if not isinstance(last, Reply):
            cancel()


def _joined(items: list[_Item]) -> Iterator[Delta | Reply]:
    for kind, group in groupby((item for item in items if isinstance(item, Delta)), lambda delta: delta.kind):
        yield from deltas_since(kind, [delta.text for delta in group], 0)
    if isinstance(items[-1], Exception):
        raise items[-1]
    if isinstance(items[-1], Reply):
        yield items[-1]


def route(url: str) -> dict[str, Any]:
    """The proxy and the certificates for a URL, by the usual environment variables. It may read files."""
    parts, proxies = urlsplit(url), urllib.request.getproxies()
    options: dict[str, Any] = {}
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    if proxy and not urllib.request.proxy_bypass(parts.netloc):
        options["proxy"] = proxy if "://" in proxy else f"http://{proxy}"
    if parts.scheme == "https":
        options["ssl"] = _trust(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))
    return options


@cache
def _trust(file: str | None, folder: str | None) -> ssl.SSLContext:
    import certifi

    context = ssl.create_default_context(cafile=file or None, capath=folder or None)
    if not (file or folder):
        context.load_verify_locations(certifi.where())  # python.org's macOS builds come with no roots
    return context
