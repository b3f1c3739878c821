"""Work that a tool hands to another thread, process or event loop."""

import asyncio
import logging
import multiprocessing
import queue
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from logging.handlers import QueueHandler
from multiprocessing.pool import ThreadPool

import anyio
import pytest
from langgraph.config import get_stream_writer
from langgraph.graph import StateGraph
from sqlalchemy import text

from tests.existing_app import UNTOUCHED, only_postgres, only_sqlite


def refunder(app):
    engine = app.engine()

    def refund():
        with engine.begin() as own:
            own.execute(text("UPDATE orders SET total = total - 10 WHERE id = 7"))

    return refund


@only_postgres
@pytest.mark.parametrize("kind", ["executor", "pool"])
def test_a_jobs_callback_is_part_of_the_tool(app, kind):
    refund = refunder(app)

    def act():
        go, done = threading.Event(), threading.Event()

        def then(_):
            try:
                refund()
            finally:
                done.set()

        if kind == "executor":
            executor.submit(go.wait).add_done_callback(then)
        else:
            pool.apply_async(go.wait, callback=then)
        go.set()
        done.wait(10)

    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        app.keeps_the_promise(act)


@only_sqlite
def test_a_thread_pool_that_a_trial_made_still_does_the_apps_own_work(app):
    pools = []
    app.ask(lambda: pools.append(app.enter_context(ThreadPool(1))))
    pools[0].apply(refunder(app))
    assert app.rows() != UNTOUCHED


@only_sqlite
@pytest.mark.parametrize(
    "kind", [queue.Queue, queue.SimpleQueue, multiprocessing.Queue, multiprocessing.SimpleQueue, asyncio.Queue]
)
def test_a_queue_from_before_the_call_is_refused(app, kind):
    outbox = kind()

    def act():
        with suppress(Exception):
            getattr(outbox, "put_nowait", outbox.put)("You were refunded.")

    assert "a queue" in app.failure(act)
    assert outbox.empty()
    app.read(act)
    assert (outbox.get_nowait if kind is asyncio.Queue else outbox.get)() == "You were refunded."


@only_sqlite
def test_a_queue_of_the_tools_own_and_a_pool_of_objects_are_free(app):
    parsers = queue.LifoQueue()
    parsers.put(int)

    def act():
        own, parser = queue.Queue(), parsers.get()
        threading.Thread(target=own.put, args=[parser("7")]).start()
        parsers.put(parser)
        return own.get()

    assert app.commit(act) == 7


@only_sqlite
def test_simple_queues_pipes_and_pools_of_the_tools_own_are_free(app):
    def act():
        jobs, results, unread = queue.SimpleQueue(), queue.SimpleQueue(), queue.SimpleQueue()
        for number in (1, 2):
            jobs.put(number)
            unread.put(number)
        counted = jobs.qsize(), jobs.empty()
        threading.Thread(target=lambda: results.put([jobs.get(), jobs.get_nowait()])).start()
        near, far = multiprocessing.Pipe()
        with near, far, ThreadPool(1) as pool, ThreadPoolExecutor(1) as executor:
            near.send(executor.submit(pool.apply, results.get).result())
            return [*counted, far.recv()]

    assert app.commit(act) == [2, False, [1, 2]]


@only_sqlite
def test_logging_through_a_queue_goes_on(app):
    records, logger = queue.SimpleQueue(), logging.Logger("shop")
    logger.addHandler(QueueHandler(records))
    app.ask(lambda: logger.warning("Refunding"))
    assert records.get_nowait().message == "Refunding"


@only_sqlite
def test_a_pipe_from_before_the_call_is_refused(app):
    near, far = map(app.enter_context, multiprocessing.Pipe())
    assert "a pipe" in app.failure(lambda: near.send("You were refunded."))
    assert not far.poll()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as mailer:
        assert "another process" in app.failure(lambda: mailer.stdin.write(b"You were refunded."))
        assert mailer.communicate(b"by the app")[0] == b"by the app"


@only_sqlite
@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_no_event_loop_sends_for_a_trial(app, library):
    new_loop = pytest.importorskip(library).new_event_loop
    server, loop = app.enter_context(socket.create_server(("127.0.0.1", 0))), new_loop()
    _, writer = loop.run_until_complete(asyncio.open_connection(*server.getsockname()))
    heard = app.enter_context(server.accept()[0])
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    go, handed = asyncio.Event(), []

    def on_its_own_loop(work):
        with asyncio.Runner(loop_factory=new_loop) as runner:
            return runner.run(work)

    async def mail():
        await go.wait()
        writer.write(b"You were refunded.")

    try:
        assert "network" in app.failure(lambda: on_its_own_loop(asyncio.open_connection(*server.getsockname())) and 1)
        assert app.commit(lambda: on_its_own_loop(asyncio.sleep(0, 7))) == 7
        app.request(lambda: handed.append(asyncio.run_coroutine_threadsafe(mail(), loop)))
        loop.call_soon_threadsafe(go.set)  # after the call
        for future in handed:
            future.exception(10)
    finally:
        loop.call_soon_threadsafe(writer.close)
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
    assert heard.recv(100) == b""


@only_sqlite
def test_a_job_for_anyios_threads_joins(app):
    refund = refunder(app)

    async def act():
        await anyio.to_thread.run_sync(refund)

    app.keeps_the_promise(act)


@only_sqlite
def test_a_grpc_call_is_refused(app):
    grpc, heard = pytest.importorskip("grpc"), []
    server = grpc.server(app.enter_context(ThreadPoolExecutor(1)))
    send = grpc.unary_unary_rpc_method_handler(lambda body, _: heard.append(body) or b"")
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("mail", {"send": send})])
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    server.start()
    app.callback(lambda: server.stop(0).wait())
    stub = app.enter_context(grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)])).unary_unary("/mail/send")
    assert "network=True" in app.failure(lambda: stub(b"trial") and None)
    app.read(lambda: stub(b"read") and None)
    assert heard == [b"read"]


@only_sqlite
def test_a_tool_may_stream_its_progress_to_a_graphs_caller(app):
    def node(_):
        app.commit(lambda: get_stream_writer()("working"))

    async def streamed():
        return {chunk async for chunk in graph.astream({}, stream_mode="custom")}

    graph = StateGraph(dict).add_node(node).set_entry_point("node").compile()
    assert asyncio.run(streamed()) == set(graph.stream({}, stream_mode="custom")) == {"working"}
