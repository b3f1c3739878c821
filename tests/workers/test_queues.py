"""What a worker's DBOS does and does not send. A new release of DBOS is most likely to break these."""

import queue
import threading

import pytest
import sqlalchemy as sa

from signoff.runs.jobs import for_workers, prepare_queue
from tests.workers.fleet import until

queues = pytest.importorskip("signoff.workers.queues")


def test_dbos_keeps_no_loop_but_ours_and_a_search_starts_a_job(fleet, monkeypatch):
    monkeypatch.setattr(queues, "_UNPROMPTED_SECONDS", 3600)
    database, threads = for_workers(fleet.pipeline.database), queue.Queue()
    prepare_queue(database)

    def job(thread_id):
        threads.put(thread_id)

    def loops():
        targets = (getattr(thread, "_target", None) for thread in threading.enumerate())
        return sorted(each.__name__ for each in targets if getattr(each, "__module__", "").startswith("dbos"))

    running = queues.Queues(database, "test", {queues.JOB: job}, frozen_seconds=20)
    try:
        running.open(f"{queues.RUNS}public", worker_concurrency=1, partition_concurrency=1)
        waiting_for_news = ["_run_event_loop", "queue_worker_thread", "run_notification_listener", "run_notifier"]
        until(lambda: loops() == waiting_for_news, 30)
        fleet.submit("Hello", "t")
        running.search(f"{queues.RUNS}public")
        assert threads.get(timeout=30) == "t"
    finally:
        running.close()


def test_a_transaction_begins_with_its_first_write_or_lock(fleet):
    engine = queues._engine(fleet.pipeline.database, 20)

    def begins(*statements, isolation="READ COMMITTED"):
        with engine.execution_options(isolation_level=isolation).begin() as connection:
            for statement in statements:
                connection.execute(sa.text(statement))
            return connection.connection.driver_connection.info.transaction_status.name == "INTRANS"

    assert not begins("SELECT 1", "WITH RECURSIVE a AS (SELECT 1) SELECT * FROM a")
    assert begins("SELECT 1", isolation="REPEATABLE READ")
    assert begins("SELECT 1", "SELECT * FROM payments FOR UPDATE SKIP LOCKED", "SELECT 1")
    assert begins("SELECT pg_try_advisory_xact_lock(1)")
    assert begins("WITH gone AS (DELETE FROM payments RETURNING 1) SELECT * FROM gone")
    assert begins("SET LOCAL statement_timeout = 9000", "SELECT 1")
    engine.dispose()
