"""A driver's connection that the app opened before the call, and uses directly."""

import sqlite3
from contextlib import closing, suppress

import psycopg
import psycopg2
import psycopg2.extras
import pytest

from tests.existing_app import UNTOUCHED, WRITE, on_drivers, only_sqlite

COUNT = "SELECT count(*) FROM orders"


def opened(app, driver, autocommit):
    if driver == "sqlite3":
        connection = sqlite3.connect(app.location, timeout=0.1, check_same_thread=False)
        connection.isolation_level = None if autocommit else ""
    else:
        connection = {"psycopg": psycopg, "psycopg2": psycopg2}[driver].connect(app.location)
        connection.autocommit = autocommit
    return app.enter_context(closing(connection))


def committing(connection, step):
    def act():
        with suppress(Exception):
            step()
        connection.commit()

    return act


@on_drivers("sqlite3", "psycopg2")
@pytest.mark.parametrize("autocommit", [False, True])
def test_it_is_refused_to_a_database_tool_only_reads_in_a_read_tool_and_stays_the_apps(app, driver, autocommit):
    early = opened(app, driver, autocommit)
    cursor = early.cursor()
    before = type(cursor).execute  # patched, if a tool of an earlier test has left work running
    steps = [lambda: cursor.execute(WRITE), lambda: early.cursor().executemany(WRITE, [()])]
    if app.on_sqlite:
        steps += [lambda: early.execute(WRITE), lambda: early.executescript(f"SELECT 1; {WRITE}")]
    else:
        app.sql(f"CREATE FUNCTION take() RETURNS void LANGUAGE sql AS '{WRITE}'")
        by_name = early.cursor(cursor_factory=psycopg2.extras.RealDictCursor)
        steps += [lambda: cursor.callproc("take"), lambda: by_name.execute(query="SELECT take()")]
    for step in steps:
        assert f"its own {driver} connection" in app.failure(committing(early, step))
        assert "may only read" in app.failure(committing(early, step), "read")
    assert app.read(lambda: (cursor.execute(COUNT), cursor.fetchone()[0])[1]) == 2
    cursor.execute(WRITE)
    early.commit()
    assert app.rows() != UNTOUCHED
    for _ in range(100):  # after which the patch takes itself out
        cursor.execute(COUNT)
    assert type(cursor).execute is before or type(type(cursor).execute) is type(str.join)


@on_drivers("psycopg", "psycopg2")
@pytest.mark.parametrize("script", ["BEGIN; {}; COMMIT", "SET search_path = public; {}", "SELECT 1; COMMIT; {}"])
def test_a_read_tool_cannot_write_in_a_script(app, driver, script):
    early = opened(app, driver, True)
    assert "may only read" in app.failure(lambda: early.cursor().execute(script.format(WRITE)) and None, "read")
    app.read(lambda: early.cursor().execute(script.format("SELECT 'a; b'")) and None)


@only_sqlite
def test_a_database_in_memory_is_free_until_it_attaches_a_file(app, tmp_path):
    def attach(path, script):
        with closing(sqlite3.connect(":memory:")) as scratch:
            scratch.executescript(f"CREATE TABLE t (n); ATTACH '{path}' AS there; {script}")

    other = tmp_path / "other.sqlite"
    assert "its own sqlite3" in app.failure(lambda: attach(other, "CREATE TABLE there.mail (n)"))
    assert not other.exists()
    assert "may only read" in app.failure(lambda: attach(app.location, WRITE), "read")
    with closing(sqlite3.connect(":memory:", check_same_thread=False)) as scratch:
        assert app.commit(lambda: scratch.execute("SELECT 2").fetchone()[0]) == 2
    with closing(sqlite3.connect(other, check_same_thread=False)) as cache:
        app.read(lambda: cache.execute("CREATE TABLE seen (n)") and None)
        assert "its own sqlite3" in app.failure(lambda: cache.execute("DROP TABLE seen") and None)
