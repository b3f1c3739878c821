"""An undo restores what a call changed, once, with approval, and never at the cost of later work."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from signoff import ApprovalPolicy, Gate, InvalidInputError, MissingGuardError, NotAllowedError, Rule, ToolContext
from signoff.tools.definition import define_tool

LINES = "CREATE TABLE lines (id KEY, order_id INTEGER REFERENCES orders ON DELETE {}, amount INTEGER)"
REFUND = "UPDATE orders SET status = 'refunded' WHERE id = 7"
ADD_ORDER = "INSERT INTO orders VALUES (20, 'new', 0)"


def keep_totals(books):
    books.sql(LINES.format("CASCADE"))
    books.bench.trigger(
        "more", "AFTER INSERT ON lines", "UPDATE orders SET total = total + NEW.amount WHERE id = NEW.order_id"
    )
    books.bench.trigger(
        "less", "AFTER DELETE ON lines", "UPDATE orders SET total = total - OLD.amount WHERE id = OLD.order_id"
    )


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_total_that_a_deferred_trigger_keeps_is_restored(books):
    books.sql(
        LINES.format("CASCADE"),
        "INSERT INTO lines VALUES (1, 7, 50)",
        """CREATE FUNCTION add_up() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        UPDATE orders SET total = total + coalesce(NEW.amount, -OLD.amount) WHERE id = 7; RETURN NULL; END $$""",
        """CREATE CONSTRAINT TRIGGER add_up AFTER INSERT OR DELETE ON lines INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION add_up()""",
    )
    before = books.dump("orders", "lines")
    assert books.undo(books.write("DELETE FROM lines")) is None
    assert books.dump("orders", "lines") == before


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_rows_that_are_named_by_1_and_by_1_point_0_are_told_apart(books):
    books.sql("CREATE TABLE keyed (n PRIMARY KEY)", "CREATE TABLE loose (n)", "INSERT INTO keyed VALUES (1)")
    books.undo(books.write("UPDATE keyed SET n = 1.0"))
    receipt = books.write("INSERT INTO loose VALUES (1.0)")
    books.sql("INSERT INTO loose VALUES (1)")
    books.undo(receipt)
    assert books.dump("keyed", "loose") == {"keyed": ["(1,)"], "loose": ["(1,)"]}


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("write", ["UPDATE cells SET n = 1", "INSERT INTO cells VALUES (2, 1, 1)"])
def test_later_change_from_1_to_1_point_0_is_not_lost(books, write):
    books.sql("CREATE TABLE cells (id KEY, n, price REAL)", "INSERT INTO cells VALUES (1, 0, 0)")
    receipt = books.write(write, "UPDATE cells SET price = 2 WHERE n = 1")
    books.sql("UPDATE cells SET n = 1.0 WHERE n = 1")
    assert "has changed in n." in books.refusal(receipt)
    books.sql("UPDATE cells SET n = 1 WHERE n = 1")
    assert books.undo(receipt) is None


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("write", ["INSERT INTO loose VALUES (2)", "UPDATE loose SET n = 2", "DELETE FROM loose"])
def test_row_with_no_key_and_a_computed_real_that_is_whole(books, write):
    books.sql("CREATE TABLE loose (n INTEGER, twice REAL AS (n * 2))", "INSERT INTO loose VALUES (1)")
    before = books.dump("loose")
    assert books.undo(books.write(write)) is None
    assert books.dump("loose") == before


def test_an_undo_asks_and_commits_once_in_a_process_without_the_tool(books):
    before, receipt = books.rows(), books.write(REFUND, "DELETE FROM orders WHERE id = 8", user="sam", tenant="acme")
    other = Gate(books.bench.database, [])
    asked = other.undo(receipt.id, user="kim", reason="A mistake")
    approval = asked.approval
    assert (approval.tier, approval.requested_by, approval.tenant, approval.request) == (
        "single",
        "kim",
        "acme",
        "A mistake",
    )
    assert approval.summary.startswith("Undo write for sam") and approval.note is None
    assert approval.counts == {"orders": {"update": 1, "insert": 1}}
    assert other.undo(receipt.id, user="kim").approval == approval and books.rows() != before

    other.approvals.approve(approval.id, by="mei")
    [done] = other.recover()
    assert books.rows() == before
    assert (done.receipt.undoes, other.receipts.get(receipt.id).undone_by) == (receipt.id, done.receipt.id)
    assert other.undo(receipt.id, user="kim").receipt == done.receipt
    assert "undone already" in books.refusal(receipt, user="sam")
    books.undo(done.receipt)
    assert books.rows() == [(7, "refunded", 50)]


def test_of_two_approved_undos_one_commits(books):
    books.configure(relative=["orders.total"])
    receipt = books.write("UPDATE orders SET total = total + 5 WHERE id = 7")
    asked = [books.gate.undo(receipt.id, user=user) for user in ("sam", "kim")]
    for call in asked:
        books.gate.approvals.approve(call.approval.id, by="mei")
    with ThreadPoolExecutor() as pool:
        assert sorted(call.status for call in pool.map(books.gate.resume, [call.key for call in asked])) == [
            "done",
            "failed",
        ]
    assert books.rows()[0] == (7, "paid", 50)


def test_a_rejected_undo_writes_nothing_and_can_be_asked_for_again(books):
    receipt = books.write(REFUND)
    first = books.gate.undo(receipt.id)
    books.gate.approvals.reject(first.approval.id, by="mei")
    assert books.gate.undo(receipt.id).approval.id != first.approval.id
    assert books.gate.resume(first.key).status == "rejected" and books.rows()[0][1] == "refunded"


def test_it_is_held_to_the_policy_and_the_guards_of_the_write(books):
    policy = ApprovalPolicy("batch", role="dba", quorum=2, self_approval=False, expires_in=600)
    books.configure({"rules": [Rule(policy, table="orders", op="delete")]})
    call = books.gate.request("write", {"statements": ["DELETE FROM orders"]}, key="k")
    for name in ("mei", "kim"):
        books.gate.approvals.approve(call.approval.id, by=name, roles=["dba"])
    receipt, unguarded = books.gate.resume("k").receipt, Gate(books.bench.database, [])
    with pytest.raises(MissingGuardError):
        unguarded.undo(receipt.id)
    undo = books.gate.undo(receipt.id, user="sam").approval
    assert (undo.tier, undo.role, undo.quorum, undo.policy.lifetime) == ("single", "dba", 2, 600)
    with pytest.raises(NotAllowedError):
        books.gate.approvals.approve(undo.id, by="sam", roles=["dba"])
    for name in ("mei", "kim"):
        books.gate.approvals.approve(undo.id, by=name, roles=["dba"])
    assert unguarded.recover() == [] and books.rows() == []
    assert [call.status for call in books.gate.recover()] == ["done"]
    assert books.gate.undo(books.write(ADD_ORDER).id).approval.role == "dba"  # the rule judges the undo's own rows


def test_it_runs_for_the_tenant_and_context_of_the_write_alone(books):
    seen = []
    books.configure({"on_begin": lambda ctx: seen.append((ctx.tenant, ctx.context))})
    receipt = books.write(REFUND, tenant="acme", context={"shop": 3})
    stolen = books.gate.request("signoff_undo", {"receipt": receipt.id, "keep": []}, key="k", tenant="globex")
    assert stolen.status == "failed" and "no receipt" in stolen.error
    seen.clear()
    books.undo(receipt)
    assert seen and all(each == ("acme", {"shop": 3}) for each in seen)


@pytest.mark.parametrize(
    ("write", "later", "named"),
    [
        (REFUND, "UPDATE orders SET status = 'closed'", "orders (id=7) has changed in status"),
        (REFUND, "DELETE FROM orders WHERE id = 7", "orders (id=7) has been deleted"),
        (ADD_ORDER, "UPDATE orders SET total = 9 WHERE id = 20", "orders (id=20) has changed in total"),
        ("DELETE FROM orders WHERE id = 8", "INSERT INTO orders VALUES (8, 'other', 1)", "orders (id=8) exists again"),
        (REFUND, "ALTER TABLE orders RENAME status TO state", "orders.status no longer exists"),
    ],
)
def test_it_refuses_to_lose_later_work(books, write, later, named):
    receipt = books.write(write)
    approved = books.gate.undo(receipt.id)
    books.gate.approvals.approve(approved.approval.id, by="mei")
    books.sql(later)
    rows = books.rows()
    assert named in books.gate.resume(approved.key).error and named in books.refusal(receipt)
    assert books.rows() == rows


@pytest.mark.parametrize(
    ("action", "named"),
    [
        ("CASCADE", "lines (id=5) would be deleted"),
        ("SET NULL", "lines (id=5) would change in order_id"),
        ("RESTRICT", "orders (id=20) fails"),
    ],
)
def test_it_refuses_to_reach_a_child_that_was_added_since(books, action, named):
    books.sql(LINES.format(action))
    receipt = books.write(ADD_ORDER)
    books.sql("INSERT INTO lines VALUES (5, 20, 1)")
    assert named in books.refusal(receipt)
    books.sql("DELETE FROM lines")
    books.undo(receipt)


def test_it_refuses_to_cut_a_later_link_of_a_row_that_it_restores(books):
    books.sql(LINES.format("SET NULL"), "INSERT INTO lines VALUES (5, 7, 1)")
    receipt = books.write(ADD_ORDER, "UPDATE lines SET amount = 2")
    books.sql("UPDATE lines SET order_id = 20")
    assert "lines (id=5) would change in order_id" in books.refusal(receipt)


def test_later_changes_to_other_columns_stay_and_counters_move_back(books):
    books.sql("ALTER TABLE orders ADD seen TEXT", "ALTER TABLE orders ADD note TEXT")
    books.configure({"ignore": ["*.seen"]}, relative=["orders.total"])
    receipt = books.write("UPDATE orders SET status = 'refunded', total = total - 20, seen = 'then' WHERE id = 7")
    books.sql("UPDATE orders SET total = total + 3, seen = 'since', note = 'call back'")
    books.configure()
    asked = books.gate.undo(receipt.id)
    assert "orders (id=7) has changed in seen" in asked.approval.note
    books.sql("UPDATE orders SET total = total + 100")
    books.finish(asked)
    assert books.rows()[0] == (7, "paid", 153, "since", "call back")
    receipt = books.write(REFUND)
    books.sql("UPDATE orders SET note = 'called'")
    assert books.undo(receipt) == "Later changes stay: orders (id=7) has changed in other columns."


def test_a_total_that_triggers_keep_ends_right(books):
    keep_totals(books)
    books.sql("INSERT INTO lines VALUES (1, 7, 10), (2, 8, 5)")
    before = books.dump("orders", "lines")
    for write in ("INSERT INTO lines VALUES (3, 7, 4)", "DELETE FROM lines", "DELETE FROM orders"):
        assert books.undo(books.write(write)) is None
        assert books.dump("orders", "lines") == before


def test_keep_leaves_a_table_to_its_triggers(books):
    keep_totals(books)
    receipt = books.write("INSERT INTO lines VALUES (1, 7, 10)")
    books.sql("INSERT INTO lines VALUES (2, 7, 1)")
    assert "orders (id=7) has changed in total" in books.refusal(receipt)
    for bad in ("orders", ["order"]):
        with pytest.raises(InvalidInputError):
            books.gate.undo(receipt.id, keep=bad)
    assert "no rows" in books.refusal(receipt, keep=["orders", "lines"])
    assert "Triggers also change orders.total (1 row)" in books.undo(receipt, keep=["Orders"])
    assert books.rows()[0] == (7, "paid", 51)


def test_it_says_what_triggers_do_besides(books):
    books.sql("CREATE TABLE audit (id KEY, what TEXT)", "ALTER TABLE orders ADD version INTEGER DEFAULT 0")
    books.bench.trigger("log", "AFTER UPDATE OF status ON orders", "INSERT INTO audit (what) VALUES (NEW.status)")
    if books.bench.on_sqlite:
        books.bench.trigger(
            "count", "AFTER UPDATE ON orders", "UPDATE orders SET version = OLD.version + 1 WHERE id = NEW.id"
        )
    else:
        books.sql(
            "CREATE FUNCTION up() RETURNS trigger LANGUAGE plpgsql"
            " AS $$ BEGIN NEW.version = OLD.version + 1; RETURN NEW; END $$",
            "CREATE TRIGGER up BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION up()",
        )
    first, second = books.write(REFUND), books.write("UPDATE orders SET total = 0 WHERE id = 7")
    assert "keep it from restoring orders.version (1 row)" in books.undo(second)
    note = books.undo(first, keep=["audit"])
    assert "orders (id=7) has changed in version" in note and "Triggers add to audit (1 row)" in note
    assert books.rows()[0] == (7, "paid", 50, 4)
    assert books.rows("SELECT what FROM audit ORDER BY id") == [("refunded",), ("paid",)]


@pytest.mark.parametrize("source", ["trigger", "new column"])
def test_what_the_database_makes_up_during_an_undo_needs_one_approval(books, source):
    random = "hex(randomblob(8))" if books.bench.on_sqlite else "gen_random_uuid()"
    books.sql("CREATE TABLE tags (id KEY)", "CREATE TABLE audit (code TEXT)", "INSERT INTO tags VALUES (1)")
    receipt = books.write("DELETE FROM tags")
    if source == "trigger":
        books.bench.trigger("log", "AFTER INSERT ON tags", f"INSERT INTO audit VALUES ({random})")
    else:
        books.sql("DROP TABLE tags", f"CREATE TABLE tags (id KEY, code TEXT DEFAULT ({random}))")
    books.undo(receipt)
    assert books.rows("SELECT id FROM tags") == [(1,)]


def test_rows_that_swapped_a_unique_value_swap_back(books):
    books.sql("CREATE TABLE seats (id KEY, place INTEGER NOT NULL UNIQUE CHECK (place > 0), name TEXT NOT NULL UNIQUE)")
    books.sql("INSERT INTO seats VALUES (1, 1, 'a'), (2, 2, 'b')")
    before = books.dump("seats")
    swap = [
        f"UPDATE seats SET place = {p}, name = '{n}' WHERE id = {id}"
        for id, p, n in ((1, 9, "z"), (2, 1, "a"), (1, 2, "b"))
    ]
    assert books.undo(books.write(*swap)) is None
    assert books.dump("seats") == before


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
@pytest.mark.parametrize("write", ["UPDATE seats SET name = 'b'", "DELETE FROM seats"])
def test_a_row_that_a_conflict_clause_skips_is_not_called_restored(books, write):
    books.sql("CREATE TABLE seats (id KEY, name TEXT UNIQUE ON CONFLICT IGNORE)", "INSERT INTO seats VALUES (1, 'a')")
    receipt = books.write(write, REFUND)
    books.sql("INSERT INTO seats VALUES (2, 'a')")
    assert "seats (id=1) fails with: a conflict clause" in books.refusal(receipt)
    books.sql("DELETE FROM seats WHERE id = 2")
    assert books.undo(receipt) is None and books.rows("SELECT * FROM seats") == [(1, "a")]


@pytest.mark.parametrize(
    ("write", "event"), [(REFUND, "UPDATE"), (ADD_ORDER, "DELETE"), ("DELETE FROM orders WHERE id = 7", "INSERT")]
)
def test_a_row_that_a_trigger_skips_is_not_called_restored(books, write, event):
    receipt = books.write(write)
    books.bench.trigger(
        "skip", f"BEFORE {event} ON orders", "SELECT RAISE(IGNORE)" if books.bench.on_sqlite else "NULL"
    )
    assert "makes the database skip it" in books.refusal(receipt)


def test_an_undo_that_would_restore_nothing_is_refused(books):
    receipt = books.write(REFUND)
    stay = "UPDATE orders SET status = 'refunded' WHERE id = NEW.id AND status != 'refunded'"
    books.bench.trigger("stay", "AFTER UPDATE ON orders", stay)
    assert "would restore nothing. Triggers override orders.status" in books.refusal(receipt)


SQLITE_CELLS = {
    "latin TEXT": "CAST(x'636166e9' AS TEXT)",
    "n": "9007199254740993",
    "b BLOB": "x'00ff'",
    "f REAL": "9e999",
    "t TEXT": "'a' || char(0) || '%s?'",
    "j JSON": """'{"a":  1.10}'""",
    "untyped": "'7'",
}
POSTGRES_CELLS = {
    "n numeric": "1.10",
    "b bytea": r"'\x00ff'",
    "f float4": "0.1",
    "t char(5)": "'%s?'",
    "nan float8": "'NaN'",
    "j json": """'{"a":  1.10}'""",
    "at timestamptz": "'2024-05-01 10:00:00.123456+02'",
    "yes boolean": "true",
    "span interval": "'-1 mon 2 days'",
    "tags text[]": """'{{"a,b",NULL},{"",c}}'""",
    "from_zero int[]": "'[0:1][-2:-2]={{7},{8}}'",
    "docs_from_two jsonb[]": """'[2:3]={"null","[1]"}'""",
    "moods mood[]": "'{ok}'",
    "p pair": "(1, 'x y')",
    "v tsvector": "'a:1 b'",
    "docs jsonb[]": """ARRAY['null', NULL, '"x"', '[1]']::jsonb[]""",
    "lists json[]": "ARRAY['[1]', '[2]']::json[]",
    "bits bit(3)": "'101'",
    "r int4range": "'[1,5)'",
}


def test_every_kind_of_value_comes_back_exactly(books):
    cells, key = SQLITE_CELLS, "id KEY"
    if not books.bench.on_sqlite:
        books.sql("CREATE TYPE mood AS ENUM ('ok')", "CREATE TYPE pair AS (a int, b text)")
        cells, key = POSTGRES_CELLS, "id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    columns = f"{key}, {', '.join(cells)}, twice numeric GENERATED ALWAYS AS (n * 2) STORED"
    values = f"({', '.join(column.split()[0] for column in cells)}) VALUES ({', '.join(cells.values())})"
    table = '"odd ""%s? name"'
    books.sql(f"CREATE TABLE {table} ({columns})")
    added = books.write(f"INSERT INTO {table} {values}")
    names = [column.split()[0] for column in cells]
    exactly = "typeof({0}), hex({0})" if books.bench.on_sqlite else "{0}::text"
    query = f"SELECT id, twice, {', '.join(map(exactly.format, names))} FROM {table}"
    before = books.rows(query)
    for write in (f"DELETE FROM {table}", f"UPDATE {table} SET {', '.join(f'{name} = NULL' for name in names)}"):
        assert books.undo(books.write(write)) is None
        assert books.rows(query) == before
    books.undo(added)
    assert books.dump(table) == {table: []}


@pytest.mark.parametrize("database", ["sqlite"], indirect=True)
def test_a_row_whose_key_is_not_valid_text_is_found(books):
    books.sql("CREATE TABLE tags (name TEXT PRIMARY KEY, n)", "INSERT INTO tags VALUES (CAST(x'e9' AS TEXT), 1)")
    for write in ("UPDATE tags SET n = 2", r"UPDATE tags SET name = '\xe9'"):
        assert books.undo(books.write(write)) is None
        assert books.rows("SELECT typeof(name), hex(name), n FROM tags") == [("text", "E9", 1)]


def test_it_says_that_a_follow_up_cannot_be_taken_back(bench):
    sent = []

    def notify(order_id: int):
        """Tell the customer."""
        sent.append(order_id)

    def refund(ctx: ToolContext):
        """Refund."""
        ctx.session.connection().exec_driver_sql(REFUND)
        ctx.after_commit("notify", order_id=7)

    tools = [define_tool(refund, effect="database", approval="auto"), define_tool(notify, approval="auto")]
    gate = Gate(bench.database, tools)
    receipt = gate.request("refund", {}, key="k").receipt
    assert [(each.tool, each.args) for each in receipt.follow_ups] == [("notify", {"order_id": 7})]
    assert receipt.counts == {"orders": {"update": 1}} and sent == [7]
    assert gate.undo(receipt.id).approval.note == "It cannot take back what followed the write: notify."


def test_a_number_comes_back_in_the_form_that_it_had(books):
    books.sql(f"CREATE TABLE prices (id KEY, amount {'' if books.bench.on_sqlite else 'numeric'}, note TEXT)")
    books.sql("INSERT INTO prices VALUES (1, 5, 'old')")
    before = books.dump("prices")
    books.undo(books.write("UPDATE prices SET amount = amount * 1.00, note = 'new'"))
    assert books.dump("prices") == before
    books.undo(books.write("UPDATE prices SET amount = amount * 1.00"))
    assert books.dump("prices") == before


@pytest.mark.parametrize("write", ["UPDATE orders SET total = 0 WHERE id = 7", "DELETE FROM lines"])
def test_it_does_not_take_a_new_row_for_the_one_that_had_its_key(books, write):
    books.sql(LINES.format("CASCADE"), "INSERT INTO lines VALUES (1, 7, 5)")
    before, receipt = books.dump("orders", "lines"), books.write(write)
    removal = books.write("DELETE FROM orders WHERE id = 7")
    newcomer = books.write("INSERT INTO orders VALUES (7, 'of someone else', 0)")
    assert "a new row" in books.refusal(receipt)

    books.undo(newcomer)
    books.undo(removal)
    books.undo(receipt)
    assert books.dump("orders", "lines") == before


def test_a_refusal_masks_a_value_that_its_row_names_as_a_secret(books):
    books.sql("CREATE TABLE settings (order_id INTEGER REFERENCES orders ON DELETE CASCADE, name TEXT, value TEXT)")
    receipt = books.write(ADD_ORDER)
    books.sql("INSERT INTO settings VALUES (20, 'api_key', 'hush')")
    assert "api_key" in (refusal := books.refusal(receipt)) and "hush" not in refusal
