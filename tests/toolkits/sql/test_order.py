"""The order of a result says nothing about the order of a secret's values."""

import pytest

QUERIES = (
    "SELECT id FROM staff",
    "SELECT id FROM staff WHERE team = 1",
    "SELECT id, password FROM staff WHERE team = 1 ORDER BY team",
    "SELECT max(id) FROM (SELECT id FROM staff WHERE team = 1 LIMIT 1) AS first",
    "WITH some_staff AS (SELECT id FROM staff WHERE team = 1) SELECT * FROM some_staff",
    "SELECT number FROM teams",
    "SELECT s.id FROM users AS u LEFT JOIN staff AS s ON s.team = u.id",
)


def answers(client, passwords):
    rows = ", ".join(f"({n}, 1, 'hush-{password}', '{'x' * 200}')" for n, password in enumerate(passwords, 1))
    client.script(f"DELETE FROM staff; DELETE FROM copies; INSERT INTO staff VALUES {rows}")
    client.write("INSERT INTO copies (id, name) SELECT id, 'first' FROM staff WHERE team = 1 LIMIT 1")
    return [*map(client.rows, QUERIES), client.rows("SELECT id FROM copies")]


@pytest.mark.parametrize("index", ["password", "team, password, id", "team, lower(password)"])
def test_an_index_on_a_secret_does_not_sort_the_rows(client, index):
    client.script(f"""CREATE TABLE staff (id integer PRIMARY KEY, team integer, password text, about text);
        CREATE INDEX by_password ON staff ({index});
        CREATE VIEW "all as is" AS SELECT id, team FROM staff;
        CREATE VIEW teams (number) AS SELECT id FROM "all as is" WHERE team = 1""")
    if client.is_postgres:  # as the planner would choose for a larger table
        client.script(f"ALTER DATABASE {client.location.rpartition('/')[2]} SET enable_seqscan = off")
        client.script(f"ALTER DATABASE {client.location.rpartition('/')[2]} SET enable_bitmapscan = off")
    found = answers(client, "cab")
    assert sorted(found[0]) == [[1], [2], [3]]
    assert found == answers(client, "bca")


def test_nor_does_a_key_that_is_secret_on_sqlite(on_sqlite):
    on_sqlite.script("""CREATE TABLE staff (id, team, password PRIMARY KEY, about) WITHOUT ROWID;
        CREATE VIEW teams (number) AS SELECT id FROM staff""")
    assert answers(on_sqlite, "cab") == answers(on_sqlite, "bca")


def test_a_statement_that_would_get_the_order_all_the_same_is_refused_on_sqlite(on_sqlite):
    on_sqlite.script("CREATE INDEX by_team ON users (team, pin)")
    for sql in ("SELECT id FROM main.users", "SELECT name FROM users INDEXED BY users_pin", "SELECT rowid FROM users"):
        assert "in the order of" in on_sqlite.error("query_sql", sql), sql
    assert "in the order of" in on_sqlite.error("execute_sql", "UPDATE users SET note = 1 WHERE team = 1 RETURNING id")
    assert on_sqlite.write("UPDATE users SET note = 'a' WHERE team = 1") == {"rows_changed": 2}
