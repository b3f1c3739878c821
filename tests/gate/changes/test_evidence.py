"""Which holes two trials show, which tools they refuse, and what a gate does with that."""

import base64
import itertools
import json
import secrets
import string
import time
import uuid
from contextlib import closing, suppress
from datetime import timedelta

import psycopg
import pytest
from sqlalchemy import text

from signoff import AgentPipeline, AgentPreset, Gate, InvalidInputError, Rule, open_database
from signoff.gate.trials import try_round
from tests.gate.changes.test_recheck import NEW_ORDER, REFUND, TRAFFIC, now, put

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
on_postgres = pytest.mark.parametrize("database", ["postgres"], indirect=True)
LENGTHS = itertools.count(1)
STATUS = "UPDATE orders SET status = :v WHERE id = 7"


def test_only_the_random_word_of_a_text_may_differ(bench):
    def note(session):
        total = session.execute(text("SELECT total FROM orders WHERE id = 8")).scalar()
        status = json.dumps({"link": f"https://example.com/pay/{total}/{secrets.token_urlsafe()}"})
        session.execute(text(STATUS), {"v": status})

    assert bench.recheck(bench.job(note)) == []
    [difference] = bench.recheck(bench.job(note), "UPDATE orders SET total = 81 WHERE id = 8")
    assert difference.startswith("orders 7: status was to be")


def digits_and_letters():
    return secrets.token_hex(4).upper() + secrets.choice("GHJKLMNPQRSTVWXZ")


@on_sqlite
@pytest.mark.parametrize(
    ("code", "later"),
    [("SAVE{n}{a}", 20), ("SAVE{n}{a}", 100), ("{a}OFF{n}", 15), ("{a}{n}{b}", 20), ("use {n}{token} now", 1)],
)
def test_data_inside_a_random_word_is_fixed(bench, code, later):
    def issue(session):
        n = session.execute(text("SELECT total FROM orders WHERE id = 8")).scalar()
        status = code.format(n=n, a=digits_and_letters(), b=digits_and_letters(), token=secrets.token_urlsafe(24))
        session.execute(text(STATUS), {"v": status})

    bench.sql("UPDATE orders SET total = 10 WHERE id = 8")
    job = bench.job(issue)
    assert bench.recheck(job) == []
    [difference] = bench.recheck(job, f"UPDATE orders SET total = {later} WHERE id = 8")
    assert difference.startswith("orders 7: status was to be")


@on_sqlite
def test_data_inside_a_code_of_any_length_is_fixed(bench):
    percent, lengths = [10], itertools.cycle([8, 11, 9, 9, 12])
    job = bench.job(
        put(STATUS, lambda: f"SAVE{percent[-1]}{secrets.token_hex()[: next(lengths)]}{digits_and_letters()}")
    )
    assert bench.recheck(job) == []
    assert bench.recheck(job, lambda: percent.append(20))


@on_sqlite
def test_data_inside_random_bytes_is_fixed(bench):
    percent = [b"10"]
    job = bench.job(put(STATUS, lambda: percent[-1] + secrets.token_bytes(8)))
    assert bench.recheck(job) == []
    assert bench.recheck(job, lambda: percent.append(b"20"))


@on_sqlite
def test_characters_that_agree_by_chance_are_not_fixed(bench):
    codes = iter(["K7B64A68", "K7C5F9D8", "K2X81C3E", "M9Q40D7A", "Z1P93B5F"])
    assert bench.recheck(bench.job(put(STATUS, codes.__next__))) == []


@on_sqlite
def test_mark_that_two_tokens_begin_with_is_not_fixed(bench):
    links = iter(["/pay/_h7Py6-I04D", "/pay/_gB3kC_H9Lc", "/pay/q5SDv-e249s", "/pay/Z8Kg6xg_qY1", "/pay/W3tA7U-TGP2"])
    assert bench.recheck(bench.job(put(STATUS, links.__next__))) == []


@on_sqlite
def test_each_row_has_its_own_fixed_characters(bench):
    percents = [5, 50]

    def issue(session):
        for key, percent in zip((7, 8), percents, strict=True):
            code = f"SAVE{percent}{digits_and_letters()}{digits_and_letters()}"[:20]
            session.execute(text("UPDATE orders SET status = :code WHERE id = :key"), {"code": code, "key": key})

    assert bench.recheck(bench.job(issue)) == []
    [difference] = bench.recheck(bench.job(issue), lambda: percents.__setitem__(1, 59))
    assert difference.startswith("orders 8: status was to be")


@on_sqlite
@pytest.mark.parametrize("rows", [8, 260])
@pytest.mark.parametrize("label", ["batch {batch} item {n}", "{batch}{n:03}", "{batch}{own}"])
def test_rows_that_share_a_random_word_do_not_fix_what_agrees_by_chance(bench, rows, label):
    batches = iter(["K7B64A68", "K2C5F9D1", "M9Q40D7A", "Z1P93B5F"])

    def load(session):
        batch = next(batches, None) or secrets.token_hex(4)
        labels = [{"v": label.format(batch=batch, n=n, own=digits_and_letters())} for n in range(rows)]
        session.execute(text("INSERT INTO orders (status) VALUES (:v)"), labels)

    assert bench.recheck(bench.job(load)) == []


@on_sqlite
def test_rows_whose_words_vary_in_length_need_one_approval(bench):
    draws = itertools.count()

    def load(session):
        words = (f"R{secrets.token_hex(6)}{'x' * (next(draws) % 37 == 1)}" for _ in range(30))
        session.execute(text("INSERT INTO orders (status) VALUES (:v)"), [{"v": word} for word in words])

    assert bench.recheck(bench.job(load)) == []


@on_sqlite
def test_one_of_many_tokens_that_ends_alike_by_chance_needs_one_approval(bench):
    endings = iter(["/A==", "/A=="])

    def load(session):
        tokens = [f"{secrets.token_hex(11)}==" for _ in range(260)]
        tokens[-1] = tokens[-1][:-4] + next(endings, tokens[-1][-4:])
        session.execute(text("INSERT INTO orders (status) VALUES (:v)"), [{"v": token} for token in tokens])

    assert bench.recheck(bench.job(load)) == []


def spelt(number, alphabet, width):
    return "".join(alphabet[int(number) // len(alphabet) ** n % len(alphabet)] for n in reversed(range(width)))


@on_sqlite
@pytest.mark.parametrize(
    "make",
    [
        lambda: spelt(time.time() * 1000 * 2**20, "0123456789ABCDEFGHJKMNPQRSTVWXYZ", 14) + secrets.token_hex(6),
        lambda: f"{int(time.time()):x}5e1f09ab7c{secrets.token_hex(3)}",
        lambda: f"{int(time.time() * 1000):012x}7{secrets.token_hex(2)[1:]}b{secrets.token_hex(8)[1:]}",
        lambda: f"c{spelt(time.time() * 1000, string.digits + string.ascii_lowercase, 8)}0000{secrets.token_hex(6)}",
        lambda: f"T{int(time.time())}{digits_and_letters()}",
        lambda: f"T{now():%Y%m%d%H%M%S}{digits_and_letters()}",
        lambda: base64.urlsafe_b64encode(
            f'{{"exp": {int(time.time()) + 900}, "id": "{uuid.uuid4()}"}}'.encode()
        ).decode(),
    ],
    ids=["ULID", "ObjectId", "UUID 7", "cuid", "Unix time", "date and time", "JWT"],
)
def test_id_that_is_made_from_the_time_needs_one_approval(bench, wait, make):
    assert bench.recheck(bench.job(put(STATUS, make)), wait) == []


def test_one_word_has_one_value_everywhere(bench):
    apart = []

    def act(session):
        code = secrets.token_hex()
        session.execute(text(STATUS), {"v": code})
        session.execute(text("INSERT INTO orders (status) VALUES (:v)"), {"v": f"for {apart[0] if apart else code}."})

    assert bench.recheck(bench.job(act)) == []
    assert bench.recheck(bench.job(act), lambda: apart.append(secrets.token_hex()))


def test_later_call_may_copy_a_word_that_an_earlier_one_made(bench):
    copy = "UPDATE orders SET status = (SELECT 'as ' || status FROM orders WHERE id = 7) WHERE id = 8"
    jobs = [bench.job(put(STATUS, secrets.token_hex)), bench.job(copy)]
    assert bench.recheck_round(jobs) == [[], []]
    assert bench.differences(jobs[1], bench.round(*jobs)[1]), "without the first call it copies something else"


def test_one_calls_options_do_not_hold_for_the_next(bench):
    first = bench.job("UPDATE orders SET total = total - 50 WHERE id = 7", relative=["orders.total"])
    jobs = [first, bench.job("DELETE FROM orders WHERE id = 7")]
    assert bench.recheck_round(jobs, "UPDATE orders SET total = 5050") == [
        [],
        ["orders 7: total was 0 when approved and is now 5000"],
    ]


def test_next_number_that_the_tool_chose_is_exact(bench):
    bench.sql("CREATE TABLE paid (id KEY)", "INSERT INTO paid VALUES (1)")
    job = bench.job("INSERT INTO paid SELECT max(id) + 1 FROM paid")
    assert bench.recheck(job, "INSERT INTO paid VALUES (2)") == [
        "a new row of paid: id was to be 2 when approved and would now be 3"
    ]


def test_chosen_key_cannot_take_the_place_of_a_drawn_one(bench):
    def restore(session):
        old = session.execute(text("SELECT max(total) FROM orders WHERE status = 'archived'")).scalar()
        session.execute(text(f"INSERT INTO orders (id) VALUES ({old})" if old else "INSERT INTO orders DEFAULT VALUES"))

    [difference] = bench.recheck(bench.job(restore), "UPDATE orders SET status = 'archived', total = 3 WHERE id = 8")
    assert difference.endswith("would now be 3")


@pytest.mark.parametrize("chosen", [3, 30, 900])
def test_chosen_key_is_not_taken_for_drawn_because_another_row_drew_one(bench, chosen):
    keys = ["DEFAULT" if not bench.on_sqlite else "NULL"]
    job = bench.job(
        lambda session: session.execute(text(f"INSERT INTO orders VALUES ({keys[-1]}, 'restored', 0)")) and None,
        "INSERT INTO orders (status) VALUES ('new')",
    )
    traffic = ["INSERT INTO orders (status) VALUES ('gone')"] * 30, "DELETE FROM orders WHERE status = 'gone'"
    assert bench.recheck(job, *traffic[0], traffic[1], lambda: keys.append(chosen))
    keys.pop()
    assert bench.recheck(job, *traffic[0]) == []


@on_postgres
@pytest.mark.parametrize("options", ["CACHE 20", "INCREMENT -3 MINVALUE -9999", "INCREMENT 50"])
def test_any_kind_of_sequence_needs_one_approval(bench, options):
    bench.sql("SELECT setval('orders_id_seq', 5000)", f"ALTER SEQUENCE orders_id_seq {options}")
    assert bench.recheck(bench.job(NEW_ORDER, NEW_ORDER), TRAFFIC, TRAFFIC) == []


@on_postgres
def test_number_of_another_sequence_cannot_be_replaced_by_an_older_one(bench):
    bench.sql("CREATE SEQUENCE numbers")
    number = ["nextval('numbers')"]
    job = bench.job(
        lambda session: session.execute(text(f"UPDATE orders SET total = {number[-1]} WHERE id = 7")) and None,
        "SELECT nextval('numbers')",
    )
    assert bench.recheck(job, "SELECT nextval('numbers')") == []
    assert bench.recheck(job, "SELECT setval('numbers', 500)", lambda: number.append(450))


def test_key_that_the_tool_picks_at_random_is_refused(bench):
    pick = put("INSERT INTO orders (id) VALUES (:v)", lambda: 1000 + secrets.randbelow(10**6))
    assert 'generated=["orders.id"]' in bench.refusal(bench.job(pick))


def test_keys_that_run_in_step_are_told_apart(bench):
    bench.sql("CREATE TABLE a (id KEY, n INTEGER)", "CREATE TABLE b (id KEY, n INTEGER)", "CREATE TABLE log (n TEXT)")
    follow, new = ["a"], [f"INSERT INTO {table} (n) VALUES (0)" for table in "ab"]
    bench.changes(*new, "INSERT INTO log VALUES ('')")
    if not bench.on_sqlite:
        bench.sql("SELECT setval('a_id_seq', 20), setval('b_id_seq', 20)")
    job = bench.job(
        *new, lambda s: s.execute(text(f"INSERT INTO log SELECT 'No. ' || max(id) FROM {follow[0]}")) and None
    )
    approved = bench.preview(job)
    assert approved.changes[0].after == approved.changes[1].after
    bench.sql(*[new[0]] * 5)
    follow[0] = "b"
    assert bench.differences(job, approved)
    follow[0] = "a"
    assert bench.differences(job, approved) == []


@on_sqlite
@pytest.mark.parametrize(
    "columns",
    [
        "id INTEGER PRIMARY KEY ASC ON CONFLICT FAIL, n DEFAULT 'PRIMARY KEY' /* AUTOINCREMENT */",
        '"id" INTEGER NOT NULL, n, CONSTRAINT [pk (t)] PRIMARY KEY ([id])',
        "id INTEGER, n, PRIMARY KEY (id AUTOINCREMENT)",
    ],
)
def test_sqlite_follows_a_rowid_without_a_trace_in_the_file(bench, columns):
    bench.sql(f"CREATE TABLE t ({columns})")
    schema = bench.rows("SELECT * FROM sqlite_master"), bench.rows("PRAGMA schema_version")
    job = bench.job("INSERT INTO t (n) VALUES (0)", "UPDATE t SET n = 'No. ' || id WHERE n = 0")
    assert bench.recheck(job, "INSERT INTO t (n) VALUES ('other')") == []
    assert bench.rows("SELECT * FROM t") == [(1, "other"), (2, "No. 2")]
    assert (bench.rows("SELECT * FROM sqlite_master"), bench.rows("PRAGMA schema_version")) == schema


@on_postgres
def test_sequences_anywhere_and_the_transactions_number(bench):
    bench.sql(
        "CREATE SEQUENCE numbers",
        """CREATE TABLE t (n INT, id BIGINT GENERATED ALWAYS AS IDENTITY, no TEXT DEFAULT 'R-' || nextval('numbers'),
        tx BIGINT DEFAULT txid_current(), due TIMESTAMPTZ DEFAULT now() + '3 days', PRIMARY KEY (n, id))
        PARTITION BY RANGE (n)""",
        "CREATE TABLE t0 PARTITION OF t DEFAULT",
    )
    job = bench.job("SELECT * FROM pg_sequences", "INSERT INTO t (n) VALUES (1)")
    assert bench.preview(job).changes[0].generated == ["id", "no", "tx", "due"]
    assert bench.recheck(job, "INSERT INTO t (n) VALUES (1)") == []


@on_postgres
def test_role_with_no_right_on_a_sequence_needs_one_approval(bench):
    identity = "id INT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    with psycopg.connect(bench.database.location, autocommit=True) as admin:
        with suppress(psycopg.errors.DuplicateObject):
            admin.execute("CREATE ROLE no_sequences LOGIN")
        admin.execute(f"""CREATE TABLE a ({identity}); CREATE TABLE b ({identity}, a INT REFERENCES a, note TEXT);
            GRANT ALL ON ALL TABLES IN SCHEMA public TO no_sequences;
            GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO no_sequences;
            REVOKE ALL ON a_id_seq, b_id_seq FROM no_sequences""")
    add = "INSERT INTO a DEFAULT VALUES", "INSERT INTO b (a, note) SELECT max(id), 'of ' || max(id) FROM a"
    with closing(open_database(bench.database.location.replace("postgres@", "no_sequences@"))) as plain:
        gate = Gate(plain, [bench.job(*add).tool])
        for key, traffic in (("idle", ()), ("busy", add)):
            gate.approvals.approve(gate.request("act", {}, key=key).approval.id, by="mei")
            bench.sql(*traffic)
            assert gate.resume(key).status == "done"


@on_postgres
def test_write_between_the_trials_does_not_look_random(bench):
    job = bench.job("UPDATE orders SET status = (SELECT status FROM orders WHERE id = 8) WHERE id = 7")
    bench.sql("UPDATE orders SET status = 'one' WHERE id = 8")
    [preview] = try_round(bench.database, [job], lambda *_: bench.sql("UPDATE orders SET status = 'two' WHERE id = 8"))
    assert (preview.changes[0].after["status"], preview.changes[0].generated) == ("one", [])


def test_whole_seconds_at_any_distance_from_the_clock(bench, wait):
    job = bench.job(put(STATUS, lambda: (now() + timedelta(seconds=97)).strftime("Due %Y%m%d-%H%M%S")))
    assert bench.recheck(job, wait) == []


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="The time zone cannot be set here")
def test_local_time_to_the_minute_follows_the_clock(bench, wait, monkeypatch, request):
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    monkeypatch.setenv("TZ", "IST-5:30")
    time.tzset()
    job = bench.job(put(STATUS, lambda: time.strftime("[%Y-%m-%d %H:%M] refunded", time.localtime(time.time()))))
    assert bench.recheck(job, wait) == []


def test_time_that_is_copied_from_the_data_is_exact(bench, wait):
    def stamp():
        bench.sql(f"UPDATE orders SET status = '{now() + timedelta(days=30)}' WHERE id = 8")

    stamp()
    job = bench.job("UPDATE orders SET status = (SELECT status FROM orders WHERE id = 8) WHERE id = 7")
    assert bench.recheck(job, wait, stamp)


@pytest.mark.parametrize(
    "value",
    [
        lambda: secrets.randbelow(10**8),
        lambda: f"Your PIN is {secrets.randbelow(10**8):08}.",
        lambda: "a" + "!" * next(LENGTHS),
    ],
)
def test_tool_that_could_never_match_is_refused_with_the_option_that_allows_it(bench, value):
    step = put(STATUS, lambda: str(value()))
    assert 'generated=["orders.status"]' in bench.refusal(bench.job(step))
    assert bench.recheck(bench.job(step, generated=["orders.status"])) == []


@pytest.mark.parametrize(
    "values",
    [
        ["alice@example.com", "carol@example.com"],
        ["APPROVED", "REJECTED"],
        ["on_time", "late"],
        ['{"wins": true}', '{"wins": false}'],
        ["USD100", "USD211"],
        ["/pay/x7-Kq2/10/Zp4w", "/pay/b9Tr31/10/m_Y8"],
        ["9.50EUR", "12.75EUR"],
    ],
)
def test_name_status_or_amount_that_varies_is_not_taken_for_a_code(bench, values):
    assert 'generated=["orders.status"]' in bench.refusal(bench.job(put(STATUS, itertools.cycle(values).__next__)))


def test_code_of_letters_alone_is_a_hole(bench):
    assert bench.recheck(bench.job(put(STATUS, itertools.cycle(["QWXZPA", "BOKATE", "MNRTVE"]).__next__))) == []


@pytest.mark.parametrize("make", [secrets.token_hex, lambda: str(uuid.uuid4())])
def test_data_cannot_take_the_place_of_a_code(bench, make):
    keep_or_make = "UPDATE orders SET status = coalesce((SELECT status FROM orders WHERE id = 9), :v) WHERE id = 7"
    [difference] = bench.recheck(bench.job(put(keep_or_make, make)), "INSERT INTO orders VALUES (9, 'VOID', 0)")
    assert difference.endswith('would now be "VOID"')


def test_foreign_key_may_be_random_only_if_the_call_made_its_row(bench):
    known = [str(uuid.uuid4()) for _ in range(2)]
    bench.sql("CREATE TABLE agents (id TEXT PRIMARY KEY)", "CREATE TABLE tickets (agent TEXT REFERENCES agents)")
    bench.sql(*(f"INSERT INTO agents VALUES ('{agent}')" for agent in known))
    pick = put("INSERT INTO tickets VALUES (:v)", itertools.cycle(known).__next__)
    assert 'generated=["tickets.agent"]' in bench.refusal(bench.job(pick))
    hire = put("INSERT INTO agents VALUES (:v)", lambda: f"z{uuid.uuid4().hex}")
    assert bench.recheck(bench.job(hire, "INSERT INTO tickets SELECT max(id) FROM agents")) == []


def test_date_before_1970_is_not_a_time_of_day(bench):
    born = f"UPDATE orders SET status = '{{}}-03-02 {now():%H:%M}' WHERE id = 8"
    bench.sql(born.format(1965))
    job = bench.job("UPDATE orders SET status = (SELECT status FROM orders WHERE id = 8) WHERE id = 7")
    assert bench.recheck(job, born.format(1931))


def test_tool_that_picks_other_rows_each_time_is_refused(bench):
    rows = itertools.cycle([7, 8])
    job = bench.job(put("DELETE FROM orders WHERE id = :v", lambda: next(rows)))
    assert "other rows of orders" in bench.refusal(job)


def test_tool_that_needs_no_approval_need_not_repeat_itself(bench):
    tool = bench.job(put(STATUS, lambda: str(secrets.randbelow(10**8))), approval="auto").tool
    gate = Gate(bench.database, [tool], rules=[Rule("single", rows_over=5)])
    assert gate.request_all([("act", {})], key="k")[0].status == "done"


def test_ignored_column_may_be_changed_by_others_but_not_newly_by_the_tool(bench):
    heartbeat = "UPDATE orders SET total = total + 1"
    job = bench.job(REFUND, "UPDATE orders SET total = 0 WHERE total > 90", ignore=["ORDERS.total", "*.id"])
    assert bench.preview(job).changes[0].ignored == ["total"]
    assert bench.recheck(job, heartbeat) == []
    bench.sql("UPDATE orders SET status = 'paid'")
    assert bench.recheck(job, "UPDATE orders SET total = 99 WHERE id = 7")


def test_a_gates_ignore_holds_for_every_tool(bench):
    pipeline = AgentPipeline(bench.database, tools=[bench.job(REFUND).tool], ignore=["*.total"])
    paused = pipeline.call(AgentPreset(apid="a", prompt="p", llm_level=1, tools=["act"]), "act", {})
    for meanwhile in ("status = 'held'", "total = 2"):  # the second question has it too
        bench.sql(f"UPDATE orders SET {meanwhile}")
        pipeline.approvals.approve(paused.approvals[0].id, by="mei")
        paused = pipeline.resume(paused.thread_id)
    assert paused.status == "completed"
    with pytest.raises(InvalidInputError, match="must be a list"):
        Gate(bench.database, ignore="orders.total")


@pytest.mark.parametrize(
    ("tool", "meanwhile", "advised"),
    [
        (REFUND, "UPDATE orders SET total = 1", {"ignore": ["orders.total"]}),
        ("UPDATE orders SET total = total - 5", "UPDATE orders SET total = total + 9", {"relative": ["orders.total"]}),
        ("INSERT INTO orders (total) SELECT count(*) + 100 FROM orders", TRAFFIC, {"generated": ["orders.total"]}),
        ("UPDATE orders SET total = total - 5", "UPDATE orders SET total = 1", None),
        ("UPDATE orders SET status = 'x'", f"UPDATE orders SET total = 1; {NEW_ORDER}", None),
    ],
)
def test_advice_names_the_option_that_would_really_have_helped(bench, tool, meanwhile, advised):
    approved, steps = bench.preview(job := bench.job(tool)), meanwhile.split("; ")
    bench.sql(*steps)
    advice = bench.commit(job, approved).advice
    if advised is None:
        assert advice is None
        return
    [(option, columns)] = advised.items()
    assert advice.endswith(f"{option}={json.dumps(columns)}.")
    assert bench.recheck(bench.job(tool, **advised), *(step.replace("= 1", "= 2") for step in steps)) == []


def test_empty_preview_says_what_it_may_mean(bench):
    gate = Gate(bench.database, [bench.job("DELETE FROM orders WHERE id = 0").tool])
    assert "changed no rows" in gate.request("act", {}, key=uuid.uuid4().hex).approval.note
