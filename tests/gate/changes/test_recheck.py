"""What may differ between the approved rows and the committed ones, and what may not."""

import itertools
import json
import time
import uuid
from datetime import UTC, datetime, timedelta, timezone
from email.utils import formatdate

import pytest
from sqlalchemy import text

from signoff import Account, AccountManager, Customer, CustomerManager, LLMApiConfig, LLMApiConfigManager

REFUND = "UPDATE orders SET status = 'refunded' WHERE id = 7"
NEW_ORDER = "INSERT INTO orders (status, total) VALUES ('new', 5)"
TRAFFIC = "INSERT INTO orders (status, total) VALUES ('other', 1)"
LINES = "CREATE TABLE lines (id KEY, order_id INTEGER REFERENCES orders, n INTEGER)"
ADD_LINE = "INSERT INTO lines (order_id, n) SELECT max(id), 1 FROM orders WHERE status = 'new'"


def put(statement, value):
    """A step that binds `:v` to what `value` returns at the time."""
    return lambda session: session.execute(text(statement), {"v": value()}) and None


def now(zone=UTC):
    return datetime.fromtimestamp(time.time(), zone)


def test_traffic_on_other_rows_never_asks_again(bench):
    assert bench.recheck(bench.job(REFUND, NEW_ORDER), "UPDATE orders SET total = 1 WHERE id = 8", TRAFFIC) == []
    assert [row[1] for row in bench.rows()] == ["refunded", "paid", "other", "new"]


def test_a_number_that_only_changes_its_form_is_shown_and_compared(bench):
    bench.sql(
        f"CREATE TABLE prices (id KEY, n {'' if bench.on_sqlite else 'numeric'})", "INSERT INTO prices VALUES (1, 1)"
    )
    reform = "UPDATE prices SET n = 1.0"
    [change] = bench.preview(bench.job(reform)).changes
    assert (str(change.before["n"]), str(change.after["n"])) == ("1", "1.0")
    assert bench.recheck(bench.job("UPDATE prices SET n = 1"), reform) == [
        "prices 1: would now be changed, which was not approved"
    ]
    [difference] = bench.recheck(bench.job("DELETE FROM prices"), "UPDATE prices SET n = 1")
    assert difference.replace('"', "") == "prices 1: n was 1.0 when approved and is now 1"


def test_every_difference_is_told_in_plain_words(bench):
    def told(tool, meanwhile):
        bench.sql("DELETE FROM orders", "INSERT INTO orders VALUES (7, 'paid', 50), (8, 'paid', 80)")
        [difference] = bench.recheck(bench.job(tool), meanwhile)
        return difference

    dearer = "UPDATE orders SET total = 5000 WHERE id = 7"
    assert told(REFUND, dearer) == "orders 7: total was 50 when approved and is now 5000"
    assert told("DELETE FROM orders", dearer) == "orders 7: total was 50 when approved and is now 5000"
    assert told(REFUND, "DELETE FROM orders") == "orders 7: was to be changed when approved, and now would not be"
    assert (
        told("DELETE FROM orders WHERE total > 99", dearer) == "orders 7: would now be deleted, which was not approved"
    )
    assert told("INSERT INTO orders SELECT 20, 'sum', sum(total) FROM orders", dearer) == (
        "a new row of orders: total was to be 130 when approved and would now be 5080"
    )
    assert told("UPDATE orders SET total = total + 1 WHERE id = 7", dearer) == (
        "orders 7: total was to go from 50 to 51 when approved, and would now go from 5000 to 5001"
    )
    assert bench.recorded == []


def test_rows_match_in_any_order(bench):
    orders = itertools.cycle(["(1), (2), (2), (3)", "(3), (2), (1), (2)"])
    bench.changes(NEW_ORDER)
    job = bench.job(lambda s: s.execute(text(f"INSERT INTO orders (total) VALUES {next(orders)}")) and None)
    assert bench.recheck(job) == []


def test_new_key_and_references_to_it_may_differ(bench):
    bench.sql(LINES, "CREATE TABLE audit (row_id INTEGER)")
    bench.trigger("noted", "AFTER INSERT ON orders", "INSERT INTO audit VALUES (NEW.id)")
    job = bench.job(NEW_ORDER, ADD_LINE)
    marks = {change.table: change.generated for change in bench.preview(job).changes}
    assert marks == {"orders": ["id"], "audit": ["row_id"], "lines": ["id", "order_id"]}
    assert bench.recheck(job, TRAFFIC) == []


def test_new_key_inside_json_may_differ_but_no_other_number_there(bench):
    bench.sql("CREATE TABLE events (body JSON)")

    def event(template, number):
        def act(session):
            key = session.execute(text(f"{NEW_ORDER} RETURNING id")).scalar()
            body = template.replace("KEY", str(key)).replace("N", str(next(number)))
            session.execute(text("INSERT INTO events VALUES (:body)"), {"body": body})

        return bench.job(act)

    for template in ('{"order_id": KEY, "also": [N, KEY], "text": "[1]"}', "[N,KEY]", '{"any name": "INV-00KEY"}'):
        assert bench.recheck(event(template, itertools.repeat(1)), TRAFFIC) == []
    job = event("[N,KEY]", iter(lambda: bench.rows("SELECT count(*) FROM orders")[0][0], None))
    assert bench.recheck(job, TRAFFIC)


def test_reference_must_follow_the_same_new_row(bench):
    bench.sql(LINES)
    which = ["min"]
    line = "INSERT INTO lines (order_id) SELECT {}(id) FROM orders WHERE id > 8 AND status != 'other'"
    job = bench.job(NEW_ORDER, NEW_ORDER.replace("5", "6"), lambda s: s.execute(text(line.format(*which))) and None)
    assert bench.recheck(job, lambda: which.insert(0, "max"))


def test_reference_to_an_old_row_and_a_number_that_equals_the_new_key_must_not_differ(bench):
    bench.sql(LINES)
    assert bench.recheck(bench.job("INSERT INTO lines (order_id) SELECT max(id) FROM orders"), TRAFFIC)
    bench.sql("DELETE FROM orders WHERE id = 9", "UPDATE orders SET total = 9 WHERE id = 7")
    job = bench.job(NEW_ORDER, "INSERT INTO lines (n) SELECT total FROM orders WHERE id = 7")
    if not bench.on_sqlite:
        bench.changes(NEW_ORDER)  # the first write to a table runs again, with its trigger
        bench.sql("SELECT setval('orders_id_seq', 8)")
    order, line = (approved := bench.preview(job)).changes
    assert (order.after["id"], line.after["n"], line.generated) == (9, 9, ["id"])
    bench.sql(TRAFFIC, "UPDATE orders SET total = (SELECT max(id) + 1 FROM orders) WHERE id = 7")
    assert bench.differences(job, approved)


def test_key_that_the_tool_chose_must_not_differ(bench):
    bench.sql("CREATE TABLE winners (id KEY)")
    job = bench.job("INSERT INTO winners SELECT id FROM orders ORDER BY total DESC LIMIT 1")
    assert bench.recheck(job, "UPDATE orders SET total = 99 WHERE id = 7")


def test_replacing_the_newest_row_is_not_disturbed_by_newer_ones(bench):
    assert bench.recheck(bench.job("DELETE FROM orders WHERE id = 8", NEW_ORDER), TRAFFIC) == []


def test_managers_rows_commit_after_a_day_of_traffic(bench):
    def act(_):
        CustomerManager().add_customer(customer := Customer(name="Mei"))
        AccountManager().add_account(Account(cid=customer.cid))

    assert bench.recheck(bench.job(act), lambda: CustomerManager(bench.database).add_customer(Customer())) == []


def test_later_call_of_the_round_follows_an_earlier_calls_new_row(bench):
    bench.sql(LINES)
    jobs = [bench.job(NEW_ORDER), bench.job(ADD_LINE), bench.job("UPDATE orders SET total = 6 WHERE status = 'new'")]
    assert bench.recheck_round(jobs, TRAFFIC) == [[], [], []]


def test_later_call_that_would_reach_someone_elses_new_row_asks_again(bench):
    bench.sql(LINES)
    jobs = [bench.job(NEW_ORDER), bench.job("INSERT INTO lines (order_id) SELECT max(id) FROM orders")]
    previews = bench.round(*jobs)
    assert bench.differences(jobs[0], previews[0]) == []
    bench.sql(TRAFFIC)
    assert bench.differences(jobs[1], previews[1])


def test_later_call_meets_the_time_that_an_earlier_one_wrote(bench, wait):
    jobs = [
        bench.job(put("UPDATE orders SET status = :v", lambda: str(now()))),
        bench.job("UPDATE orders SET total = 1"),
    ]
    assert bench.recheck_round(jobs, wait) == [[], []]


def test_uuid_that_differs_between_two_trials_may_differ(bench):
    bench.sql(
        "CREATE TABLE docs (ref TEXT PRIMARY KEY, raw BYTES, link TEXT)",
        "CREATE TABLE pages (doc TEXT REFERENCES docs)",
    )

    def act(session):
        made = uuid.uuid4()
        values = {"ref": made.hex, "raw": uuid.uuid4().bytes, "link": f"/docs/{made}/view"}
        session.execute(text("INSERT INTO docs VALUES (:ref, :raw, :link)"), values)
        session.execute(text("INSERT INTO pages VALUES (:ref)"), values)

    job = bench.job(act)
    assert [change.generated for change in bench.preview(job).changes] == [["ref", "raw", "link"], ["doc"]]
    assert bench.recheck(job) == []


def test_uuid_that_was_read_from_the_data_must_not_differ(bench):
    job = bench.job("UPDATE orders SET status = (SELECT status FROM orders WHERE id = 8) WHERE id = 7")
    bench.sql(f"UPDATE orders SET status = '{uuid.uuid4()}' WHERE id = 8")
    assert bench.recheck(job, f"UPDATE orders SET status = '{uuid.uuid4()}' WHERE id = 8")


CLOCKS = {
    "iso": ("TEXT", lambda: now().isoformat()),
    "seconds": ("TEXT", lambda: now().strftime("%Y-%m-%d %H:%M:%S")),
    "zulu": ("TEXT", lambda: now().strftime("%Y-%m-%dT%H:%M:%SZ")),
    "shanghai": ("TEXT", lambda: now(timezone(timedelta(hours=8))).strftime("%Y/%m/%d %H:%M:%S")),
    "mail": ("TEXT", lambda: formatdate(time.time(), usegmt=True)),
    "time_of_day": ("TEXT", lambda: now().strftime("%H:%M:%S")),
    "in_a_month": ("TIMESTAMP", lambda: (now() + timedelta(days=30)).strftime("%Y-%m-%d %H:%M:%S.%f")),
    "unix": ("BIGINT", lambda: int(time.time())),
    "millis": ("BIGINT", lambda: int(time.time() * 1000)),
    "real_unix": ("DOUBLE PRECISION", lambda: time.time()),
    "julian": ("DOUBLE PRECISION", lambda: time.time() / 86400 + 2440587.5),
}


def test_time_that_keeps_its_distance_from_the_clock_may_differ_but_not_the_time_that_it_replaces(bench, wait):
    bench.sql(f"CREATE TABLE stamps ({', '.join(f'{name} {kind}' for name, (kind, _) in CLOCKS.items())}, id KEY)")
    bench.sql("INSERT INTO stamps (id) VALUES (1)")
    job = bench.job(*(put(f"UPDATE stamps SET {name} = :v", clock) for name, (_, clock) in CLOCKS.items()))
    assert bench.preview(job).changes[0].generated == list(CLOCKS)
    assert bench.recheck(job, wait) == []
    assert len(bench.recheck(job, wait, lambda: bench.commit(job), wait)) == len(CLOCKS)


@pytest.mark.parametrize("rows", [1, 300])
@pytest.mark.parametrize("column", ["refunded_at", "updated_at"])
def test_time_that_someone_has_filled_asks_again_whatever_its_name_unless_it_is_ignored(bench, wait, rows, column):
    values = ", ".join(f"({n})" for n in range(rows))
    bench.sql(f"CREATE TABLE sales (id KEY, {column} TEXT)", f"INSERT INTO sales (id) VALUES {values}")
    stamp = put(f"UPDATE sales SET {column} = :v", CLOCKS["iso"][1])
    filled = f"UPDATE sales SET {column} = '202%d-01-01 08:00:00' WHERE id = {rows - 1}"
    assert bench.recheck(bench.job(stamp), filled % 0, wait)
    assert bench.recheck(bench.job(stamp, ignore=[f"*.{column}"]), filled % 1, wait) == []


def test_time_inside_text_or_at_any_distance_may_differ(bench, wait):
    for value in (lambda: json.dumps({"at": now().isoformat()}), lambda: str(now() + timedelta(seconds=95))):
        assert bench.recheck(bench.job(put("UPDATE orders SET status = :v", value)), wait) == []


def test_number_inside_text_may_differ_if_it_follows_the_clock(bench, wait):
    for value in (lambda: time.time(), lambda: int(time.time() * 1000), lambda: int(time.time()) + 90):
        job = bench.job(put("UPDATE orders SET status = :v", lambda value=value: json.dumps({"at": value()})))
        assert bench.recheck(job, wait) == []


def test_time_that_the_trial_left_as_it_was_may_be_written_at_commit(bench, wait):
    stamp = put("UPDATE orders SET total = total + 1, status = :v", CLOCKS["seconds"][1])
    bench.commit(bench.job(stamp))
    assert bench.recheck(bench.job(stamp), wait) == []


def test_databases_own_clock_may_differ(bench):
    bench.sql("CREATE TABLE visits (at TIMESTAMP DEFAULT CURRENT_TIMESTAMP, n INTEGER)")
    job = bench.job("INSERT INTO visits (n) VALUES (1)")
    assert bench.preview(job).changes[0].generated == ["at"]
    assert bench.recheck(job, lambda: time.sleep(1)) == []


def test_what_only_looks_like_the_clock_must_not_differ(bench, wait):
    bench.sql("CREATE TABLE plans (id KEY, due TEXT, balance BIGINT)", "INSERT INTO plans VALUES (1, NULL, 0)")
    drift = [0]

    def asks_again(column, value, *meanwhile):
        return bool(bench.recheck(bench.job(put(f"UPDATE plans SET {column} = :v", value)), *meanwhile))

    assert asks_again("due", lambda: str(now().date()), wait)
    assert asks_again("due", lambda: str(now() + timedelta(seconds=drift[0])), wait, lambda: drift.insert(0, 30))
    assert asks_again("balance", lambda: 1_900_000_007 + drift[0], wait, lambda: drift.insert(0, 90_091))
    # An appointment that someone else has moved meanwhile, and a time that the tool only carries along.
    assert asks_again("due", lambda: "2031-03-01 10:00:00", "UPDATE plans SET due = '2031-02-01 09:00:00'")
    assert asks_again("balance", lambda: 5, lambda: bench.sql(f"UPDATE plans SET due = '{now()}'"))
    assert asks_again("balance", lambda: 5, wait, lambda: bench.sql(f"UPDATE plans SET due = '{now()}'"))
    fixed = str(now())
    assert not asks_again("due", lambda: fixed, wait)


def test_listed_column_may_differ_and_no_other(bench):
    numbered = "INSERT INTO orders (status, total) SELECT 'No. ' || count(*), 5 FROM orders"
    assert bench.recheck(bench.job(numbered), TRAFFIC)
    job = bench.job(numbered, generated=["orders.status"])
    assert bench.preview(job).changes[0].generated == ["id", "status"]
    assert bench.recheck(job, TRAFFIC) == []
    elsewhere = bench.job("UPDATE orders SET total = 1 WHERE id = 7", generated=["orders.status"])
    assert bench.recheck(elsewhere, REFUND)


def test_listed_counter_must_move_by_the_same_amount_and_not_newly_below_zero(bench):
    bench.sql(
        "CREATE TABLE stock (id KEY, n INTEGER, kg DOUBLE PRECISION, twice INTEGER GENERATED ALWAYS AS (n * 2) STORED)",
        "INSERT INTO stock (id) VALUES (1)",
    )

    def commits(change, then, now, **options):
        bench.sql(f"UPDATE stock SET {then}")
        return not bench.recheck(bench.job(f"UPDATE stock SET {change}", **options), f"UPDATE stock SET {now}")

    listed = {"relative": ["stock.n", "stock.kg"]}
    assert commits("n = n - 2", "n = 10", "n = 9", **listed) and bench.rows("SELECT n FROM stock") == [(7,)]
    assert commits("n = n - 2", "n = 10", "n = 2", **listed)
    assert not commits("n = n - 2", "n = 10", "n = 1", **listed)
    assert commits("n = n - 2", "n = 1", "n = 0", **listed)
    assert not commits("n = 8", "n = 10", "n = 9", **listed)
    assert not commits("n = n - 2", "n = 10", "n = NULL", **listed)
    assert commits("kg = kg - 0.1", "kg = 0.3", "kg = 123456.7", **listed)
    assert not commits("kg = kg * 0.999", "kg = 100", "kg = 100.01", **listed)
    assert not commits("n = n + 50", "n = 0", "n = 50"), "this is never inferred"
    assert bench.preview(bench.job("UPDATE stock SET n = n - 2", **listed)).changes[0].relative == ["n"]


def test_secret_may_differ_only_if_it_is_generated(bench):
    bench.sql("CREATE TABLE apps (id KEY, api_key TEXT)", "INSERT INTO apps VALUES (1, NULL)")
    made, numbers = [], itertools.count()
    rotate = bench.job(put("UPDATE apps SET api_key = :v", lambda: made.append(uuid.uuid4().hex) or f"k-{made[-1]}"))
    approved = bench.preview(rotate)
    assert approved.changes[0].generated == ["api_key"] and not any(key in str(approved) for key in made)
    assert bench.differences(rotate, approved) == []
    assert bench.recheck(rotate, f"UPDATE apps SET api_key = '{uuid.uuid4()}'")
    assert "apps.api_key" in bench.refusal(bench.job(put("UPDATE apps SET api_key = :v", lambda: f"k-{next(numbers)}")))


def test_secret_is_masked_yet_compared(bench):
    levels = LLMApiConfigManager(bench.database)
    levels.upsert_config(LLMApiConfig(level=1, base_url="u", api_key="old-key-123", model_name="m"))
    bench.sql("""UPDATE llm_api_config SET options = '{"headers": {"X-Auth": "header-key-0"}}'""")
    job = bench.job("UPDATE llm_api_config SET api_key = 'new-key-456'")
    approved = bench.preview(job)
    [change] = approved.changes
    assert (change.before["api_key"], change.after["api_key"]) == ("********", "******** (changed)")
    assert approved.digest != bench.preview(job).digest, "it is salted"
    bench.sql("UPDATE llm_api_config SET api_key = 'other-key-789'")
    changed = bench.commit(job, approved)
    assert changed.differences == [
        "a secret in llm_api_config.api_key or llm_api_config.options may not be what it was when approved"
    ]
    assert "-key-" not in f"{approved} {changed}"
    assert bench.differences(job, changed.preview) == []
    assert "-key-" not in bench.failure("UPDATE llm_api_config SET base_url = NULL")


@pytest.mark.parametrize("stored", ['{"n": 1' + "0" * 30 + "}", '"\\ud83d"', "[" * 200 + "]" * 200])
def test_json_that_could_not_be_stored_again_is_shown_as_its_text(bench, stored):
    bench.sql("CREATE TABLE docs (body JSON)")
    assert bench.changes(f"INSERT INTO docs VALUES ('{stored.replace(': ', ':  ')}')")[0][3] == (
        stored.replace(": ", ":  "),
    )
