"""What a statement sets off inside PostgreSQL is previewed or refused."""

from contextlib import closing, suppress

import pytest
from sqlalchemy import text

from signoff import ToolContext
from tests.existing_app import WRITE, only_postgres


def running(statement):
    def act(ctx: ToolContext):
        ctx.session.execute(text(statement))

    return act


@only_postgres
@pytest.mark.parametrize("earlier", [None, "ENABLE", "DISABLE"])
def test_a_function_that_turns_triggers_off_is_previewed_all_the_same(app, earlier):
    if earlier:  # as 0.1.0 left it, or a restore with --disable-triggers
        app.ask(running(WRITE))
        app.sql(f"ALTER TABLE orders {earlier} TRIGGER signoff_sandbox")
    app.sql(f"CREATE FUNCTION bulk() RETURNS void LANGUAGE sql SET session_replication_role = replica AS '{WRITE}'")
    assert [change.after["total"] for change in app.ask(running("SELECT bulk()")).approval.changes] == [1]


@only_postgres
def test_a_trial_cannot_set_a_sequence_through_functions(app):
    app.sql("CREATE FUNCTION restart() RETURNS bigint RETURN setval('orders_id_seq', 1)")
    app.sql("CREATE PROCEDURE new_year() LANGUAGE sql AS 'SELECT restart()'")
    app.sql("CREATE FUNCTION first() RETURNS bigint STABLE RETURN setval('orders_id_seq', 1)")
    app.sql("CREATE TABLE years (opening bigint DEFAULT restart())")
    for statement in ("CALL new_year()", "SELECT first()", "INSERT INTO years DEFAULT VALUES"):
        assert "setval" in app.failure(running(statement))
    assert "sequence" in app.failure(running("""SELECT "setval"('orders_id_seq', 1)"""))
    assert app.rows("SELECT last_value FROM orders_id_seq") == [(8,)]


@only_postgres
def test_nor_through_a_trigger_that_it_would_fire(app):
    app.sql("CREATE TABLE lines (order_id int REFERENCES orders ON DELETE CASCADE); INSERT INTO lines VALUES (7)")
    app.sql("CREATE FUNCTION restart() RETURNS bigint RETURN setval('orders_id_seq', 1)")
    app.sql("CREATE FUNCTION gone() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM restart(); RETURN NULL; END'")
    app.sql("CREATE TRIGGER gone AFTER DELETE ON lines FOR EACH ROW EXECUTE FUNCTION gone()")
    for statement in (
        'DELETE FROM public . "lines"',
        'DELETE -- all\nFROM/* of */"lines"',
        "WITH a AS (DELETE FROM orders) SELECT 1",
    ):
        assert "setval" in app.failure(running(statement))
    assert app.rows("SELECT last_value FROM orders_id_seq") == [(8,)]
    app.ask(running("UPDATE lines SET order_id = 8"))


@only_postgres
@pytest.mark.parametrize(
    ("number", "status"), [("greatest(NEW.id, 8)", "awaiting_approval"), ("NEW.id", "awaiting_approval"), (1, "failed")]
)
def test_an_inserts_trigger_may_keep_a_sequence_ahead_of_the_keys(app, number, status):
    body = f"BEGIN PERFORM setval('orders_id_seq', {number}); RETURN NULL; END"
    app.sql(f"CREATE FUNCTION follow() RETURNS trigger LANGUAGE plpgsql AS $$ {body} $$")
    app.sql("CREATE TRIGGER follow AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION follow()")
    assert app.request(running("INSERT INTO orders (id, status, total) VALUES (20, 'new', 1)")).status == status


@only_postgres
def test_a_large_object_and_a_copy_are_refused(app):
    engine = app.engine()

    def copy():
        with suppress(Exception), closing(engine.raw_connection()) as raw:
            raw.cursor().copy("COPY orders FROM STDIN")

    assert "cannot show" in app.failure(running("SELECT lo_create(0)"))
    assert "COPY" in app.failure(copy)
