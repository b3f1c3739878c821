"""What cannot join a call is refused before it takes effect, even if the tool catches the error."""

import asyncio
import http.server
import logging.handlers
import multiprocessing
import os
import socket
import sqlite3
import ssl
import subprocess
import sys
import threading
import urllib.request
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, suppress
from multiprocessing.pool import ThreadPool

import aiosqlite
import asyncpg
import httpx
import psycopg
import psycopg2
import pytest
import trustme
from sqlalchemy import text

from signoff import CustomerManager, Gate, InvalidInputError, ToolContext
from signoff.errors import AgentPipelineError
from signoff.gate.sandbox import patches
from signoff.threads import background_loop
from signoff.tools.definition import define_tool
from tests.existing_app import UNTOUCHED, WRITE, on_drivers, only_postgres, only_sqlite

COUNT = "SELECT count(*) FROM orders"
HIDDEN = "SELECT take()"


def swallowed(func):
    def act():
        with suppress(Exception):
            func()

    return act


def connect(app, driver):
    return {"sqlite3": sqlite3, "psycopg": psycopg, "psycopg2": psycopg2}[driver].connect(app.location)


def send(connection, statement):
    cursor = connection.cursor()
    cursor.execute(statement)
    row = cursor.description and cursor.fetchone()
    connection.commit()
    return row and row[0]


def writes(app):
    if app.on_sqlite:
        return [WRITE, "DROP TABLE orders"]
    app.sql(f"CREATE FUNCTION take() RETURNS void LANGUAGE sql AS '{WRITE}'")
    return [WRITE, HIDDEN]


@on_drivers("sqlite3", "psycopg", "psycopg2")
def test_a_new_driver_connection_is_refused_and_in_a_read_tool_only_reads(app, driver):
    def run(statement):
        with closing(connect(app, driver)) as connection:
            return send(connection, statement)

    assert f"its own {driver} connection" in app.failure(swallowed(lambda: run(WRITE)), network=True)
    for write in writes(app):
        app.failure(lambda: run(write), "read")  # noqa: B023
    kept = []
    assert app.read(lambda: (kept.append(connect(app, driver)), send(kept[0], COUNT))[1]) == 2
    if driver != "sqlite3":  # which belongs to the tool's thread
        with closing(kept[0]):
            send(kept[0], WRITE)
        assert app.rows() != UNTOUCHED


@only_postgres
@pytest.mark.parametrize("autocommit", [False, True])
def test_an_open_psycopg_connection_is_refused_and_stays_the_apps(app, autocommit):
    def copy():
        with early.cursor().copy("COPY orders FROM STDIN") as rows:
            rows.write_row((20, "new", 1))

    with psycopg.connect(app.location, autocommit=autocommit) as early:
        assert "its own psycopg connection" in app.failure(lambda: send(early, WRITE))
        steps = [lambda write=write: send(early, write) for write in writes(app)]
        for step in (*steps, copy, lambda: early.cursor().executemany(WRITE, [()])):
            assert "may only read" in app.failure(swallowed(step), "read")
        assert app.read(lambda: early.execute(COUNT).fetchone()[0]) == 2
        send(early, WRITE)
    assert app.rows() != UNTOUCHED


@on_drivers("aiosqlite", "asyncpg")
def test_an_async_driver_is_refused_and_in_a_read_tool_only_reads(app, driver):
    loop = background_loop("tools")

    async def opened():
        return await (
            aiosqlite.connect(app.location, isolation_level=None) if app.on_sqlite else asyncpg.connect(app.location)
        )

    def doing(statement, connection=None):
        async def act():
            own = connection or await opened()
            try:
                await (own.execute_fetchall if app.on_sqlite else own.execute)(statement)
            finally:
                if own is not connection:
                    await own.close()

        return act

    early = asyncio.run_coroutine_threadsafe(opened(), loop).result()
    try:
        assert "A database tool cannot" in app.failure(doing(WRITE))
        assert f"its own {driver} connection" in app.failure(doing(WRITE, early), network=True)
        for write in writes(app):
            for connection in (None, early):
                assert "may only read" in app.failure(doing(write, connection), "read")
        app.read(doing(COUNT, early))
        asyncio.run_coroutine_threadsafe(doing(WRITE, early)(), loop).result()
        assert app.rows() != UNTOUCHED
    finally:
        asyncio.run_coroutine_threadsafe(early.close(), loop).result()


@pytest.fixture(params=["http"])
def site(request):
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.hits.append(self.path.partition("?")[0])
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.hits, server.url = [], f"{request.param}://127.0.0.1:{server.server_port}"
        server.trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if request.param == "https":
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            authority.configure_trust(server.trust)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@only_sqlite
@pytest.mark.parametrize("site", ["http", "https"], indirect=True)
def test_the_network_is_refused_without_leave_even_on_a_pooled_connection(app, site):
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=site.trust)
    )

    async def with_asyncio():
        async with httpx.AsyncClient(verify=site.trust, trust_env=False) as own:
            await own.get(site.url)

    def on_a_thread():
        with ThreadPool(1) as pool:
            pool.apply(client.get, [site.url])

    with httpx.Client(verify=site.trust, trust_env=False) as client:
        for fetch in (lambda: client.get(site.url), lambda: opener.open(site.url).close(), on_a_thread, with_asyncio):
            client.get(site.url)
            site.hits.clear()
            act = fetch if fetch is with_asyncio else swallowed(fetch)
            assert "network=True" in app.failure(act)
            assert site.hits == []
            app.read(act)
            app.request(act, network=True, approval="auto")
            assert site.hits == ["/", "/"]
    with pytest.raises(InvalidInputError, match="network must be"):
        app.request(on_a_thread, "read", network=True)


@only_sqlite
def test_logging_and_tracing_are_not_refused(app, site, monkeypatch):
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    logger, provider = logging.Logger("app"), TracerProvider()
    logger.addHandler(logging.handlers.HTTPHandler(site.url.partition("//")[2], "/log"))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{site.url}/spans")))
    traced = provider.get_tracer("app").start_as_current_span("work")
    assert app.request(traced(lambda: logger.error("refunding")), approval="auto").status == "done"
    assert site.hits == ["/log", "/spans"]
    assert "network" in app.failure(traced(lambda: socket.create_connection(site.server_address)))
    provider.shutdown()


@only_sqlite
def test_other_processes_are_refused_and_no_job_is_left_queued(app, tmp_path):
    made = tmp_path / "made"
    program = [sys.executable, "-c", f"open({str(made)!r}, 'w')"]
    with ProcessPoolExecutor(1) as executor, multiprocessing.Pool(1) as pool:
        for start in (
            lambda: subprocess.run(program),
            lambda: os.system(subprocess.list2cmdline(program)),
            lambda: os.fork() or os._exit(0),
            lambda: multiprocessing.Process(target=made.touch).start(),
            lambda: executor.submit(made.touch),
            lambda: pool.apply(made.touch),
        ):
            assert "another process" in app.failure(swallowed(start))
        assert executor.submit(abs, -1).result() == pool.apply(abs, [-1]) == 1
    assert not made.exists()
    app.read(lambda: subprocess.run(program).returncode)
    assert made.exists()


def add_customer(location):
    from signoff import Customer

    CustomerManager(location).add_customer(Customer())


def test_a_pool_that_a_read_tool_forked_is_no_part_of_that_call(app):
    def act(ctx: ToolContext):
        return [ctx.session.scalar(text(COUNT)), executor.submit(abs, -1).result()]

    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as executor:
        assert app.read(act) == [2, 1]
        executor.submit(add_customer, app.location).result()
    assert CustomerManager(app.location).count() == 1


def test_a_thread_pool_from_before_the_call_is_followed_job_by_job(app):
    engine = app.engine()

    def refund():
        with engine.begin() as own:
            own.execute(text("UPDATE orders SET total = total - 10 WHERE id = 7"))

    with ThreadPool(1) as pool:
        app.keeps_the_promise(lambda: pool.apply(refund))


def test_a_read_tool_may_use_another_gate(app):
    def take(ctx: ToolContext):
        """Take."""
        ctx.session.execute(text(WRITE))

    inner = Gate(app.location, [define_tool(take, effect="database")])
    assert app.read(lambda: inner.request("take", {}, key="inner").status) == "awaiting_approval"


def test_a_library_that_is_first_imported_in_a_tool_is_patched(sqlite_database):
    code = f"""import sqlite3, sys
from signoff import Gate, tool

@tool(effect="database", approval="auto")
def act() -> None:
    '''Act.'''
    assert "gevent" not in sys.modules
    import gevent
    gevent.spawn(lambda: sqlite3.connect({sqlite_database!r})).join()

print(Gate({sqlite_database!r}).request("act", {{}}, key="k").error)"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "its own sqlite3 connection" in printed


def test_a_library_that_cannot_be_patched_still_imports_but_stops_tools(app, tmp_path, monkeypatch):
    app.read(lambda: 1)
    (tmp_path / "newer_driver.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(patches._waiting, "newer_driver", patches.PATCHES["asyncpg"])
    monkeypatch.setattr(patches, "_failed", {})
    import newer_driver  # noqa: F401

    del sys.modules["newer_driver"]
    with pytest.raises(AgentPipelineError, match="this version of newer_driver"):
        app.request(lambda: 1)
