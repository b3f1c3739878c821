"""Nothing escapes a tool's transaction, and a read tool cannot write."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from multiprocessing.pool import ThreadPool

import pytest
from sqlalchemy import text
from sqlmodel import Session

from signoff import Customer, CustomerManager, InvalidInputError
from signoff.gate.execution import start

only_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
only_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)

WRITE = "UPDATE orders SET total = 1 WHERE id = 7"
UNTOUCHED = [(7, "paid", 50), (8, "paid", 80)]


def driver(session):
    return session.connection().connection.driver_connection


def swallowed(step):
    def run(session):
        with suppress(Exception):
            step(session) if callable(step) else session.execute(text(step))

    return run


def fail(session):
    raise ValueError("no")


def test_no_way_of_committing_escapes_a_trial_or_a_failure(bench):
    for commit in (
        lambda session: session.commit(),
        lambda session: session.connection().commit(),
        lambda session: session.connection().close(),
        lambda session: driver(session).commit(),
        lambda session: driver(session).cursor().connection.commit(),
        lambda session: driver(session).executescript(f"{WRITE}; COMMIT"),
        lambda session: driver(session).execute("SELECT 1; COMMIT"),
        lambda session: session.connection().execution_options(isolation_level="AUTOCOMMIT"),
        *("COMMIT", "/* x */ end", "RELEASE signoff_kept", "RELEASE signoff_call", "ROLLBACK", "BEGIN"),
        *("/* /* */ SELECT */ COMMIT", "PREPARE TRANSACTION 'x'", "VACUUM"),
    ):
        bench.round(bench.job(WRITE, swallowed(commit), swallowed("DELETE FROM orders")))
        bench.failure(WRITE, swallowed(commit), swallowed("DELETE FROM orders"), fail)
        assert bench.rows() == UNTOUCHED


def test_what_a_preview_cannot_show_is_refused(bench):
    for statement in ("CREATE TABLE t (n INT)", "DROP TABLE orders", "ALTER TABLE orders ADD n INT", "ANALYZE"):
        assert "a preview cannot show" in bench.failure(WRITE, statement)
    assert "cannot begin or end" in bench.failure(WRITE, "COMMIT")
    assert "one statement at a time" in bench.failure(lambda session: driver(session).executescript(WRITE))


@only_sqlite
def test_sqlites_own_ways_out_are_refused(bench, tmp_path):
    bench.sql("CREATE TABLE counted (n INTEGER PRIMARY KEY AUTOINCREMENT)")
    for statement in (
        f"ATTACH '{tmp_path / 'other.sqlite'}' AS other",
        *("PRAGMA foreign_keys=OFF", "PRAGMA defer_foreign_keys(1)", "PRAGMA user_version=5", "PRAGMA optimize"),
        *("DELETE FROM sqlite_sequence", "DELETE FROM temp.signoff_log", "DELETE FROM sqlite_master"),
        *("CREATE TEMP TABLE t (n)", "DROP TRIGGER temp.signoff_0_0", "REINDEX ix_message_sid"),
    ):
        bench.failure(WRITE, statement)
    assert not (tmp_path / "other.sqlite").exists()
    assert bench.changes("PRAGMA table_info(orders)", "PRAGMA foreign_keys", "SELECT * FROM json_each('[1]')") == []


@only_postgres
def test_postgres_own_ways_out_are_refused(bench):
    bench.sql(
        "CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'TRUNCATE orders'",
        "CREATE PROCEDURE save() LANGUAGE plpgsql AS 'BEGIN COMMIT; END'",
    )
    for statement in (
        *("TRUNCATE orders", "SELECT wipe()", "SELECT 1 AS n INTO copied", "CALL save()", "DO 'BEGIN END'"),
        *("SET LOCAL session_replication_role = replica", "SELECT set_config('signoff.tool', '', true)"),
        *("SELECT setval('orders_id_seq', 1)", "DELETE FROM signoff_log", "SET search_path = ''"),
    ):
        bench.failure(WRITE, statement)
    assert bench.recheck(bench.job(WRITE, "SELECT set_config('search_path', 'nowhere', false)")) == []
    assert len(bench.changes("SET LOCAL ROLE pg_write_all_data", "DELETE FROM orders")) == 2


@only_postgres
def test_a_commit_leaves_no_user_cursor_or_channel_on_the_connection(bench):
    bench.sql("""CREATE FUNCTION linger() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        EXECUTE 'DECLARE kept CURSOR WITH HOLD FOR TABLE orders'; LISTEN news;
        PERFORM set_config('session_authorization', 'pg_monitor', false); END $$""")
    state = """SELECT pg_backend_pid(), session_user, current_user, (SELECT count(*) FROM pg_listening_channels()),
        (SELECT count(*) FROM pg_cursors WHERE is_holdable)"""
    seen = []
    job = bench.job(lambda session: seen.append(session.execute(text(state)).one()), "SELECT linger()")
    assert bench.commit(job).ok and bench.commit(job).ok
    assert seen[0] == seen[1]


def test_journal_and_checkpoints_cannot_be_written_even_by_a_trigger_or_with_our_own_words(bench):
    ours = "UPDATE signoff_runs SET ready = 0"
    assert bench.commit(bench.job(WRITE), before=lambda sql: sql.execute(ours)).ok
    assert "signoff's own records" in bench.commit(bench.job(ours), before=lambda sql: sql.execute(ours)).error
    for table in ("signoff_journal", "signoff_checkpoints", "signoff_search_customer_queue"):
        assert "signoff's own records" in bench.failure(f"DELETE FROM {table}")
    bench.trigger("sly", "AFTER DELETE ON orders", "UPDATE signoff_approvals SET state = 'approved'")
    assert "signoff's own records" in bench.failure("DELETE FROM orders")


@only_sqlite
def test_once_the_transaction_is_lost_every_further_statement_fails(bench):
    lose = swallowed("INSERT OR ROLLBACK INTO orders VALUES (7, 'x', 1)")
    for after in ("DELETE FROM orders", swallowed("DELETE FROM orders"), lambda session: session.rollback()):
        assert "rolled back the tool's whole transaction" in bench.failure(WRITE, lose, after)
    first, lost, last = bench.round(bench.job(WRITE), bench.job(lose), bench.job("DELETE FROM orders WHERE id = 7"))
    assert not lost.ok and first.changes[0].after == last.changes[0].before


def test_commit_rollback_close_and_savepoints_mean_to_the_tool_what_they_always_do(bench):
    def add(session, key):
        session.execute(text(f"INSERT INTO orders VALUES ({key}, 'new', 1)"))

    def act(session):
        add(session, 20)
        session.commit()
        add(session, 21)
        session.rollback()
        with session:
            add(session, 22)
        with suppress(ZeroDivisionError), session:
            add(session, 26)
            raise ZeroDivisionError
        with suppress(Exception), session.begin_nested():
            add(session, 23)
            add(session, 7)
        with session.begin_nested():
            add(session, 24)
        session.begin_nested()
        add(session, 25)

    assert [after[0] for *_, after in bench.changes(act)] == [20, 22, 24, 25]
    assert bench.recheck(bench.job(act)) == []
    assert [row[0] for row in bench.rows()] == [7, 8, 20, 22, 24, 25]


def test_rollback_in_a_tool_undoes_neither_an_earlier_call_nor_the_checks_before_it(bench):
    undo = bench.job("DELETE FROM orders", lambda session: session.rollback(), "DELETE FROM orders WHERE id = 7")
    assert bench.round(bench.job(WRITE), undo)[1].changes[0].before["total"] == 1
    assert bench.commit(undo, before=lambda sql: sql.execute("UPDATE orders SET total = 2")).ok
    assert bench.rows() == [(8, "paid", 2)]


def test_swallowed_flush_error_fails_the_call(bench):
    CustomerManager(bench.database).add_customer(Customer())
    bench.failure(WRITE, lambda session: session.add(Customer(cid=1)), swallowed(lambda session: session.flush()))


def test_shared_engine_joins_a_database_tool_and_only_reads_in_any_other(bench):
    engine = bench.database.engine

    def in_a_session(_):
        with Session(engine) as own:
            own.execute(text(WRITE))
            own.commit()

    def in_autocommit(_):
        with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as own:
            own.execute(text(WRITE))

    def on_the_driver(_):
        with closing(engine.raw_connection()) as own:
            own.driver_connection.execute(WRITE)
            own.commit()

    def count(_):
        with engine.connect() as own:
            return own.execute(text("SELECT count(*) FROM orders")).scalar()

    for write in (in_a_session, in_autocommit, on_the_driver):
        assert not bench.read(write).ok
        assert len(bench.changes(write)) == 1
    assert bench.read(count).value == bench.commit(bench.job(count)).value == 2
    assert bench.rows() == UNTOUCHED
    in_a_session(None)
    assert bench.rows() != UNTOUCHED


def test_database_tool_cannot_open_a_second_transaction(bench):
    assert "escape the approval" in bench.failure(lambda _: bench.sql(WRITE))


def test_threads_that_the_tool_starts_join_its_transaction_and_die_with_it(bench):
    customers, go, late = CustomerManager(bench.database), threading.Event(), []

    def add():
        customers.add_customer(Customer())

    def add_later():
        go.wait()
        with pytest.raises(Exception, match="has ended"):
            add()
        late.append("refused")

    def act(_):
        thread = threading.Thread(target=add)
        thread.start()
        thread.join()
        pool.submit(add).result()
        threads.append(threading.Thread(target=add_later))
        threads[-1].start()

    threads = []
    with ThreadPoolExecutor(1) as pool:
        assert bench.preview(bench.job(act)).counts == {"customer": {"insert": 2}}
        go.set()
        for thread in threads:
            thread.join()
        assert (customers.count(), len(late)) == (0, len(threads))
        pool.submit(add).result()  # the worker that the tool's job started is nobody's
    assert customers.count() == 1


def test_tool_may_end_by_committing_its_connection(bench):
    assert len(bench.changes(WRITE, lambda session: session.connection().commit())) == 1
    assert bench.rows() == UNTOUCHED


def test_job_that_a_trial_left_can_still_read_and_is_told_why_it_cannot_write(bench):
    customers, ended, jobs = CustomerManager(bench.database), threading.Event(), []

    def leave(_):
        jobs.extend(map(pool.submit, [ended.wait, customers.count, lambda: customers.add_customer(Customer())]))

    with ThreadPoolExecutor(1) as pool:
        try:
            bench.preview(bench.job(leave))
        finally:
            ended.set()
    assert jobs[1].result() == 0
    with pytest.raises(InvalidInputError, match="Start long-lived threads"):
        jobs[2].result()


@pytest.mark.parametrize("kind", [ThreadPool, ThreadPoolExecutor])
def test_threads_of_a_read_tool_cannot_write_until_it_has_ended(bench, kind):
    customers, pools = CustomerManager(bench.database), []

    def in_pool(func, *args):
        return pools[0].apply(func, args) if kind is ThreadPool else pools[0].submit(func, *args).result()

    def act(_):
        pools.append(kind(1))
        assert in_pool(customers.count) == 0
        in_pool(customers.add_customer, Customer())

    assert "may only read" in start(*bench.job(act, effect="read"), loop=None).future.result().error
    with pools[0]:
        in_pool(customers.add_customer, Customer())
    assert customers.count() == 1


@pytest.mark.parametrize("effect", ["read", "external"])
def test_tool_that_may_only_read_does_not_pass_off_unflushed_changes_as_done(bench, effect):
    CustomerManager(bench.database).add_customer(customer := Customer(name="Ann"))
    cid = customer.cid

    def outcome(step):
        return start(*bench.job(step, effect=effect), loop=None).future.result()

    for write in (
        lambda session: setattr(session.get(Customer, cid), "name", "Bo"),
        lambda session: session.add(Customer()),
        lambda session: session.delete(session.get(Customer, cid)),
    ):
        assert "were not saved" in outcome(write).error
    assert outcome(lambda session: setattr(session.get(Customer, cid), "name", "Ann")).ok


@pytest.mark.parametrize("effect", ["database", "read"])
def test_session_connection_and_cursor_of_a_finished_call_are_dead(bench, effect):
    leaked = []

    def act(session):
        leaked[:] = session, driver(session), driver(session).execute("SELECT * FROM orders")

    assert (bench.read(act) if effect == "read" else bench.commit(bench.job(act))).ok
    session, connection, cursor = leaked
    for use in (lambda: session.execute(text(WRITE)), lambda: connection.execute(WRITE), cursor.fetchall):
        with pytest.raises(Exception, match="has ended"):
            use()
    assert bench.rows() == UNTOUCHED


def test_read_tool_cannot_write_by_any_route(bench):
    for write in (
        *(WRITE, f"WITH x AS (SELECT 1) {WRITE}", "CREATE TABLE t (n INT)", "CREATE TEMP TABLE t (n INT)"),
        *("PRAGMA query_only=OFF", "BEGIN IMMEDIATE", "SET default_transaction_read_only = off", "VACUUM"),
        f"SELECT 1; {WRITE}",
        lambda session: (session.add(Customer()), session.commit()),
        lambda session: driver(session).execute(WRITE),
        lambda session: CustomerManager().add_customer(Customer()),
    ):
        assert not bench.read(write).ok
    assert "may only read" in bench.read(WRITE).error
    assert bench.rows() == UNTOUCHED and CustomerManager(bench.database).count() == 0


def test_read_tool_holds_up_no_writer(bench):
    def act(session):
        with session.begin_nested():
            session.execute(text("SELECT * FROM orders")).first()
        writer = threading.Thread(target=bench.sql, args=[WRITE])
        writer.start()
        writer.join()
        session.rollback()
        return session.execute(text("SELECT total FROM orders WHERE id = 7")).scalar()

    assert bench.read(act).value == 1


def test_reading_imports_nothing_heavy_until_the_session_is_used(sqlite_database):
    code = """import sys
from signoff.persistence import open_database
from signoff.gate.sandbox import reading
with reading(open_database(sys.argv[1])):
    assert "sqlalchemy" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, sqlite_database], check=True)
