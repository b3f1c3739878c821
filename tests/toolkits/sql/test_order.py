"""The order of a result says nothing about the order of a secret's values."""

import random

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
    for sql in (
        *("SELECT id FROM main.users", "SELECT id FROM 'main' /**/ . users", "SELECT rowid FROM users"),
        *("SELECT name FROM users INDEXED BY users_pin", "SELECT name FROM users INDEXED/**/BY users_pin"),
    ):
        assert "in the order of" in on_sqlite.error("query_sql", sql), sql
    assert "in the order of" in on_sqlite.error("execute_sql", "UPDATE users SET note = 1 WHERE team = 1 RETURNING id")
    assert on_sqlite.write("UPDATE users SET note = 'main' WHERE team = 1") == {"rows_changed": 2}


def test_no_join_gives_the_order_on_sqlite_and_each_has_its_true_rows(on_sqlite):
    on_sqlite.script("""CREATE TABLE a (id INTEGER PRIMARY KEY, n, token, about); CREATE INDEX a_token ON a (token, n);
        CREATE TABLE b (id INTEGER PRIMARY KEY, n, token, about); CREATE INDEX b_token ON b (n, token)""")
    draw, tables, joins = random.Random(19), ["a", "b", "(SELECT id, user_id AS n FROM orders)"], ["JOIN", "LEFT JOIN"]
    queries = [
        f"SELECT x.id, y.n, z.id FROM {draw.choice(tables)} x {draw.choice(joins)} {draw.choice(tables)} y "
        f"ON x.{draw.choice(['id', 'n'])} = y.n {draw.choice(joins)} {draw.choice(tables)} z ON z.n = y.n"
        for _ in range(40)
    ]
    found = []
    for tokens in ("abcd", "dcba"):
        rows = ", ".join(f"({n}, {n % 2 + 1}, '{token}', '')" for n, token in enumerate(tokens, 1))
        on_sqlite.script(f"REPLACE INTO a VALUES {rows}; REPLACE INTO b VALUES {rows}")
        found.append([*map(on_sqlite.rows, queries)])
    assert found[0] == found[1]
    for sql, rows in zip(queries, found[0], strict=True):
        assert sorted(map(str, rows)) == sorted(str(list(row)) for row in on_sqlite.stored(sql)), sql
