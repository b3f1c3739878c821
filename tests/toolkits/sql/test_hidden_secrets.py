"""Secrets that a column's own name does not give away: keys in JSON, fields, URLs, named values and foreign keys."""

import json

import pytest

from signoff import limits
from signoff.secrets import USUAL
from signoff.toolkits.sql.contents import mask_inside
from signoff.toolkits.sql.results import CUT
from tests.urls import ORDINARY_URLS, URLS_WITH_PASSWORDS

M = "***"


@pytest.fixture
def apps(client):
    client.script("""
        CREATE TABLE apps (id integer PRIMARY KEY, settings json, as_text text, harmless json, note text);
        INSERT INTO apps VALUES (1, NULL, 'none', '{"input_tokens": 3, "password": null}', 'a'),
            (2, '{"mail": {"api_key": "hush"}, "theme": "dark"}', ' [{"pin" : "hush"}]', '{"input_tokens": 4}', 'b');
        CREATE VIEW passing AS SELECT id, settings AS s FROM apps;
        CREATE VIEW picking AS SELECT settings -> 'mail' ->> 'api_key' AS k FROM apps;
    """)
    return client


def test_json_with_a_secret_key_can_only_be_selected_whole(apps):
    assert "dark" in str(apps.rows("SELECT * FROM apps WHERE note = 'b'"))
    assert "dark" in str(apps.rows("SELECT s FROM passing ORDER BY id"))
    assert apps.rows("SELECT settings FROM apps WHERE id = 1") == [[None]]
    for sql in (
        "SELECT settings -> 'mail' ->> 'api_key' FROM apps",
        "SELECT substr(CAST(settings AS text), 20) FROM apps",
        "SELECT substr(as_text, 10) FROM apps",
        "SELECT id FROM apps WHERE as_text LIKE '%hu%'",
        "SELECT id FROM apps ORDER BY as_text",
        "WITH a (x) AS (SELECT s FROM passing) SELECT x ->> 'mail' FROM a",
        "SELECT k FROM picking",
        "SELECT value FROM apps, json_each(settings)",
    ):
        assert "key that is secret" in apps.error("query_sql", sql), sql
    for sql in (
        "UPDATE apps SET note = substr(as_text, 10)",
        "DELETE FROM apps WHERE as_text LIKE '%hu%'",
        "UPDATE apps SET note = 'c' RETURNING substr(as_text, 10)",
    ):
        assert "key that is secret" in apps.error("execute_sql", sql), sql


def test_what_the_parser_reads_otherwise_than_sqlite(on_sqlite):
    on_sqlite.script("""CREATE TABLE apps (id integer, s text); INSERT INTO apps VALUES (1, '{"token": "hush"}')""")
    for sql in (
        'SELECT substr("x:1", 9) FROM (SELECT 1 AS x, s AS x FROM apps)',
        "SELECT substr(j.s, 9) FROM users, (apps JOIN orders) AS j",
        "SELECT substr(s, 9) FROM users, (apps JOIN orders)",
        "SELECT substr(j.s, 9) FROM (apps) AS j",
        "SELECT substr(main.apps.s, 9) FROM apps",
        "SELECT substr('apps'.'s', 9) FROM apps",
        "SELECT substr(apps.'s', 9) FROM apps",
        "SELECT substr(s, 9) FROM 'apps'",
        "SELECT substr(a.s, 9) FROM apps 'a'",
        "SELECT substr(a.s, 9) FROM users a, apps a",
        "SELECT s 'x' FROM apps WHERE x LIKE '%hu%'",
        "SELECT s AS x FROM apps JOIN users ON x LIKE '%hu%'",
        "SELECT s AS x, j.value FROM apps, json_each(x) j",
        "SELECT j.value FROM apps a JOIN json_tree(a.s) j",
        "SELECT s AS id, s AS x FROM apps ORDER BY (x) COLLATE NOCASE",
        "SELECT s FROM apps ORDER BY (1)",
        "SELECT * FROM apps ORDER BY +2",
        "SELECT * FROM apps GROUP BY 0x2",
        "WITH apps (s) AS (VALUES (1)) SELECT substr(s, 9) FROM main.apps",
        "WITH a AS (SELECT substr(note, 9) FROM copies), copies AS (SELECT s AS note FROM apps) SELECT * FROM a",
        "SELECT s FROM apps /* /* */ WHERE s LIKE '%hu%' -- */",
    ):
        assert "key that is secret" in on_sqlite.error("query_sql", sql), sql
    # To some versions this name is a column, and to others a string. `call` checks that no secret comes back.
    on_sqlite.call("query_sql", sql='SELECT substr("s:1", 9) FROM users, (apps a JOIN apps b) AS j')


def test_other_json_is_free_and_any_can_be_replaced(apps):
    query = "SELECT id, settings FROM apps WHERE CAST(harmless ->> 'input_tokens' AS integer) = 3"
    assert apps.rows(query) == [[1, None]]
    apps.write("""UPDATE apps SET settings = '{"theme": "light"}' WHERE id = 2""")
    assert apps.rows("SELECT settings ->> 'theme' FROM apps WHERE id = 2") == [["light"]]


def filling(table, rows, cells):
    numbers = f"WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})"
    return f"{numbers} INSERT INTO {table} SELECT i, {cells} FROM n;"


@pytest.mark.parametrize("cell", ['{"api_key": "hush"}', "postgres://app:hush@db/shop"], ids=["json", "url"])
def test_a_secret_in_the_last_of_many_rows_is_found(client, cell):
    client.script(f"""CREATE TABLE notes (id integer PRIMARY KEY, body varchar(99));
        {filling("notes", 3000, "'note ' || i")} INSERT INTO notes VALUES (3001, '{cell}');
        CREATE VIEW starts AS SELECT id, substr(body, 14, 1) AS letter FROM notes""")
    assert client.rows("SELECT body FROM notes ORDER BY id DESC LIMIT 1") == [[cell.replace("hush", M)]]
    for sql in (
        "SELECT substr(body, 14) FROM notes WHERE id = 3001",
        "SELECT substr(body, 14) FROM notes WHERE id = 3001 OR body = 'a'",
        f"SELECT id FROM notes WHERE body = '{cell}'",
        f"SELECT id FROM notes WHERE body IN ('a', '{cell}')",
        f"SELECT id FROM notes WHERE body = '' || '{cell}'",
        f"SELECT id FROM notes NATURAL JOIN (SELECT CAST('{cell}' AS varchar) AS body) AS guess",
        "SELECT id FROM notes WHERE body > 'p'",
        "SELECT substr(nullif(body, 'a'), 14) FROM notes WHERE id = 3001",
        "SELECT id FROM starts WHERE letter = 'h'",
        "SELECT id FROM (SELECT id, substr(body, 14, 1) AS body FROM notes) AS t WHERE body = 'h'",
    ):
        assert "key that is secret" in client.error("query_sql", sql), sql
    # Looking a row up by a plain text needs no search, so the secret is not even noticed.
    assert client.rows("SELECT * FROM notes WHERE body = 'note 7' OR notes.body IN ('a', 'b')") == [[7, "note 7"]]
    assert client.write("UPDATE notes SET body = 'x' WHERE body = 'note 7'") == {"rows_changed": 1}


def test_a_look_up_may_name_a_partial_index(client):
    client.script("CREATE UNIQUE INDEX open_copy ON copies (name) WHERE note = 'open'")
    upsert = "INSERT INTO copies (id, name) VALUES (1, 'a') ON CONFLICT (name) WHERE note = 'open' DO NOTHING"
    assert client.write(upsert) == {"rows_changed": 1}


def test_a_cell_that_is_cut_inside_a_password_shows_none_of_it(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SQL_CELL_CHARS", 20)
    client.script("UPDATE users SET note = 'postgres://app:hushabye@db'")
    assert client.rows("SELECT note FROM users WHERE id = 1") == [["postgres://app:*** [cut]"]]


def test_nor_does_one_that_is_cut_anywhere_in_json_inside_json():
    inner = json.dumps({"é": 1, "token": "hush", "dsn": "redis://:hush@db", "more": json.dumps({"secret": "hush"})})
    cell = json.dumps({"config": inner})
    for text in (cell, f"\\x{cell.encode().hex()}"):
        for length in range(len(text)):
            shown = mask_inside(text[:length] + CUT, USUAL)
            assert "hu" not in shown and b"hu".hex() not in shown
            assert shown == M or shown.endswith(CUT)


def test_nor_does_one_with_a_slash_or_a_space():
    for start in ("postgres://app:a/hu", "postgres://app:a hu"):
        assert mask_inside(start + CUT, USUAL) == f"postgres://app:{M}{CUT}"


def test_urls_as_apps_really_store_them(client):
    urls = (
        "smtp://mei@example.com:hush@smtp.example.com",
        "postgres://app:hush#1?@db/shop",
        f"https://aws:{'hush' * 200}@example.com",
        r'{"dsn": "mysql:\/\/app:hush\u00e4@db"}',
        '{"redis://app:hush@db": 1}',
    )
    client.script("CREATE TABLE links (a text, b json); INSERT INTO links VALUES ('', NULL)")
    for url in urls:
        column = "b" if url.startswith("{") else "a"
        client.script(f"UPDATE links SET {column} = '{url}'")
        assert M in str(client.rows(f"SELECT {column} FROM links"))
        assert "URL" in client.error("query_sql", f"SELECT substr(CAST({column} AS text), 18) FROM links"), url
    client.script("UPDATE links SET a = 'http://db:8080?to=mei@example.com'")
    assert client.rows("SELECT substr(a, 11) FROM links") == [["8080?to=mei@example.com"]]


def test_passwords_with_slashes_quotes_and_spaces(client):
    def store(text):
        client.script("UPDATE links SET a = '{}'".format(text.replace("'", "''")))

    client.script("CREATE TABLE links (a text); INSERT INTO links VALUES ('')")
    for url, password in URLS_WITH_PASSWORDS:
        store(url.format(password))
        assert client.rows("SELECT a FROM links") == [[url.format(M)]]
        assert "URL" in client.error("query_sql", "SELECT substr(a, 12) FROM links"), password
    for text in ORDINARY_URLS:
        store(text)
        assert client.rows("SELECT substr(a, 1) FROM links") == [[text]]


def test_json_that_is_stored_as_bytes(client):
    kind, literal = ("bytea", "'\\x{}'") if client.is_postgres else ("blob", "x'{}'")
    secret, harmless = (literal.format(data.hex()) for data in (b'{"token": "hush"}', b"{}"))
    client.script(f"CREATE TABLE caches (a {kind}, b {kind}); INSERT INTO caches VALUES ({secret}, {harmless})")
    assert client.rows(f"SELECT a, b, length(b) FROM caches WHERE b = {harmless}") == [[M, "\\x7b7d", 2]]
    assert "key that is secret" in client.error("query_sql", "SELECT substr(a, 9) FROM caches")


def test_a_column_that_is_generated_from_a_secret_key_is_secret(client):
    client.script("""CREATE TABLE apps (s json, k text GENERATED ALWAYS AS (s ->> 'api_key') STORED,
        t text GENERATED ALWAYS AS (s ->> 'theme') STORED);
        INSERT INTO apps (s) VALUES ('{"api_key": "hush", "theme": "dark"}')""")
    assert client.rows("SELECT k, t FROM apps") == [[M, "dark"]]


def test_a_full_text_table_cannot_be_searched_while_it_holds_a_secret(on_sqlite):
    on_sqlite.script("""CREATE VIRTUAL TABLE docs USING fts5(body); INSERT INTO docs VALUES ('redis://app:hush@db');
        CREATE VIRTUAL TABLE words USING fts4(body, content=''); INSERT INTO words (docid, body) VALUES (4, 'a')""")
    queries = ("SELECT highlight(docs, 0, ' ', ' ') FROM docs('app')", "SELECT count(*) FROM docs('hu*')")
    for sql in queries:
        assert "holds a secret" in on_sqlite.error("query_sql", sql), sql
    on_sqlite.script("UPDATE docs SET body = 'app'")
    assert [*map(on_sqlite.rows, queries)] == [[[" app "]], [[0]]]
    assert on_sqlite.rows("SELECT docid FROM words WHERE words MATCH 'a'") == [[4]]


@pytest.fixture
def settings(client):
    client.script(f"""CREATE TABLE settings (key text PRIMARY KEY, value text); CREATE TABLE pairs (a text, b text);
        INSERT INTO settings VALUES ('api_key', 'hush'), ('pin', '{"hush" * 2000}'), ('theme', 'dark');
        CREATE VIEW bare AS SELECT value AS v FROM settings""")
    return client


def test_a_value_that_its_row_names_as_a_secret_is_masked(settings, monkeypatch):
    assert settings.rows("SELECT * FROM settings ORDER BY key") == [["api_key", M], ["pin", M], ["theme", "dark"]]
    assert sorted(settings.rows("SELECT v FROM bare")) == [[M], [M], ["dark"]]
    assert settings.write("UPDATE settings SET value = 'light' WHERE key = 'theme'") == {"rows_changed": 1}
    assert settings.rows("SELECT value FROM settings WHERE key = 'theme'") == [["light"]]
    monkeypatch.setattr(limits, "MAX_SQL_NAMED_SECRETS", 1)
    assert settings.rows("SELECT value FROM settings") == [[M], [M], [M]]


def test_such_a_value_cannot_be_used_until_no_row_names_a_secret(settings):
    queries = (
        "SELECT upper(value) FROM settings",
        "SELECT key FROM settings WHERE value = 'hush'",
        "SELECT key FROM settings ORDER BY value",
        "SELECT key FROM settings NATURAL JOIN (SELECT CAST('hush' AS text) AS value) AS guess",
        "SELECT max(v) FROM bare",
    )
    for sql in queries:
        assert "name in its row" in settings.error("query_sql", sql), sql
    for sql in (
        "INSERT INTO pairs SELECT * FROM settings",
        "UPDATE settings SET key = value",
        "DELETE FROM settings RETURNING *",
    ):
        assert "name in its row" in settings.error("execute_sql", sql), sql
    settings.script("DELETE FROM settings WHERE key != 'theme'")
    assert [settings.rows(sql) for sql in queries] == [[["DARK"]], [], [["theme"]], [], [["dark"]]]


def test_such_a_value_can_be_replaced_but_not_renamed(settings):
    upsert = "INSERT INTO settings VALUES ('{}', 'light') ON CONFLICT (key) DO UPDATE SET {}"
    renames = ["UPDATE settings SET key = 'a' WHERE key = 'api_key'", upsert.format("api_key", "key = 'a'")]
    if settings.is_postgres:
        settings.script("CREATE VIEW names AS SELECT key AS k FROM settings")
        renames.append("UPDATE names SET k = 'a' WHERE k = 'api_key'")
    for sql in renames:
        assert "settings.key cannot be changed" in settings.error("execute_sql", sql), sql
    assert settings.write(upsert.format("theme", "value = excluded.value")) == {"rows_changed": 1}
    settings.script("DELETE FROM settings WHERE key != 'theme'")
    assert settings.write("UPDATE settings SET key = 'look'") == {"rows_changed": 1}


def test_a_materialized_view_keeps_its_older_values_secret(on_postgres):
    on_postgres.script("""CREATE TABLE settings AS SELECT 'api_key' AS key, 'hush' AS value;
        CREATE MATERIALIZED VIEW earlier AS TABLE settings; DELETE FROM settings""")
    assert on_postgres.rows("SELECT * FROM earlier") == [["api_key", M]]
    assert "name in its row" in on_postgres.error("query_sql", "SELECT upper(value) FROM earlier")


def test_fields_of_composite_values_on_postgres(on_postgres):
    on_postgres.script("""
        CREATE TYPE login AS (password text, name text); CREATE DOMAIN logins AS login[];
        CREATE TABLE hosts (one login, many logins, documents jsonb[]);
        INSERT INTO hosts VALUES (('hush', repeat('a', 5000))::login, ARRAY[('hush', 'b')::login],
            ARRAY[jsonb_build_object('token', 'hush', 'the rest', repeat('a', 5000))])
    """)
    assert on_postgres.rows("SELECT * FROM hosts")[0][1] == [{"password": M, "name": "b"}]
    for value in ("(one).password", "one::text", "many::text", "documents[1] ->> 'token'", "hosts::text"):
        assert "key that is secret" in on_postgres.error("query_sql", f"SELECT {value} FROM hosts"), value


def test_a_foreign_key_to_a_secret_is_secret(client):
    client.script("""
        CREATE TABLE sessions (token text PRIMARY KEY);
        CREATE TABLE visits (id integer, session text UNIQUE REFERENCES sessions);
        CREATE TABLE clicks (id integer, visit text REFERENCES visits (session));
        INSERT INTO sessions VALUES ('hush'); INSERT INTO visits VALUES (1, 'hush');
        INSERT INTO clicks VALUES (2, 'hush')
    """)
    assert client.rows("SELECT * FROM visits, clicks") == [[1, M, 2, M]]
    assert "is secret" in client.error("query_sql", "SELECT upper(visit) FROM clicks")


def test_an_insert_cannot_set_a_secret_through_a_view_on_sqlite(on_sqlite):
    on_sqlite.script("""CREATE TRIGGER adding INSTEAD OF INSERT ON people BEGIN
        INSERT INTO users (name, pin) VALUES (NEW.name, NEW.code); END""")
    assert "is secret" in on_sqlite.error("execute_sql", "INSERT INTO people (name, code) VALUES ('Cy', '1')")
    on_sqlite.write("INSERT INTO people (name) VALUES ('Cy')")
