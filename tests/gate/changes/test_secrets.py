"""Secrets in what a call shows: its preview, its second question, its result and its error."""

import hashlib
import html
import json
import re
import uuid
from dataclasses import replace
from urllib.parse import quote, quote_plus

import pytest
from sqlalchemy import text

from signoff import Gate, ToolContext, ToolResult
from signoff.gate.changes import Preview
from signoff.gate.execution import start
from signoff.secrets import Secrets
from signoff.tools.content import Content, Extras
from signoff.tools.definition import define_tool

RENAME = "UPDATE users SET name = 'Bo'"


@pytest.fixture
def bench(bench):
    bench.sql(
        """CREATE TABLE users (id KEY, name TEXT, "passwordHash" TEXT UNIQUE, pin TEXT UNIQUE, settings JSON,
        input_tokens INTEGER, secret BOOLEAN)""",
        """INSERT INTO users VALUES (1, 'Al', 'made-up-1', 'made-up-2', '{"a": {"apiKey": "made-up-3"}}', 5, true)""",
    )
    return bench


def with_pin(job):
    return job._replace(ctx=replace(job.ctx, secrets=Secrets(["users.pin"])))


def test_a_preview_stores_no_secret_and_hides_nothing_else(bench):
    job = with_pin(bench.job(RENAME))
    preview = bench.preview(job)
    assert "made-up" not in preview.to_json()
    assert preview.changes[0].after == {
        "id": 1,
        "name": "Bo",
        "passwordHash": "********",
        "pin": "********",
        "settings": {"a": {"apiKey": "********"}},
        "input_tokens": 5,
        "secret": True,
    }
    assert bench.differences(job, preview) == []


def test_a_secret_in_json_is_compared_and_its_change_is_shown(bench):
    rotate = """UPDATE users SET settings = '{"a": {"apiKey": "made-up-4"}}'"""
    assert bench.preview(bench.job(rotate)).changes[0].after["settings"] == {"a": {"apiKey": "******** (changed)"}}
    assert bench.recheck(bench.job(RENAME), rotate) == [
        "a secret in users.passwordHash or users.settings may not be what it was when approved"
    ]


def test_value_that_its_row_names_as_a_secret_is_masked(bench):
    bench.sql(
        "CREATE TABLE settings (id KEY, name TEXT, value TEXT)",
        "CREATE TABLE audit (field TEXT, old_value TEXT)",
        "INSERT INTO settings VALUES (1, 'stripe.apiKey', 'made-up-4'), (2, 'Gift token', '50')",
    )
    log = """INSERT INTO audit SELECT 'passwordHash', "passwordHash" FROM users"""
    job, seen = bench.job("UPDATE settings SET value = value || '0'", log), []
    gate = Gate(bench.database, [job.tool], rules=[lambda proposal: seen.extend(proposal.changes)])
    asked = gate.request("act", {}, key="k").approval
    values = [change.after["value"] for change in asked.changes if change.table == "settings"]
    assert values == ["******** (changed)", "500"]
    gate.approvals.approve(asked.id, by="mei")
    bench.sql("UPDATE settings SET value = 'made-up-5' WHERE id = 1")
    again = gate.resume("k").approval
    assert "a secret in audit.old_value or settings.value" in again.note
    gate.approvals.approve(again.id, by="mei")
    committed = list(gate.resume("k").receipt.changes)
    assert "made-up" not in repr([seen, committed, bench.rows("SELECT * FROM signoff_approvals")])


@pytest.mark.parametrize("others", [0, 300])
def test_secret_that_is_copied_into_other_text_is_masked(bench, others):
    bench.sql("CREATE TABLE outbox (id KEY, body TEXT)")
    bench.sql(*(f"INSERT INTO users (id, pin) VALUES ({n}, 'pin of user {n}')" for n in range(-others, 0)))

    def send(text: str):
        """Send."""

    def reset(ctx: ToolContext):
        """Reset."""
        ctx.session.execute(text("""UPDATE users SET name = 'Bo', pin = pin || '"x'"""))
        tell = """SELECT 'Was made-up-2, is ' || pin || ', with made-up-3 and ' || "passwordHash" FROM users"""
        ctx.session.execute(text(f"INSERT INTO outbox (body) {tell} WHERE id = 1"))
        ctx.after_commit("send", text="Use made-up-1.")

    def summary(proposal):
        return proposal.changes[-1].after["body"]

    tools = [define_tool(reset, effect="database", summary=summary), define_tool(send, approval="auto")]
    gate = Gate(bench.database, tools, secrets=["users.pin"])
    asked = gate.request("reset", {}, key="k").approval
    assert asked.changes[-1].after["body"] == asked.summary == "Was ********, is ********, with ******** and ********"
    assert asked.follow_ups[0].args == {"text": "Use ***."}
    gate.approvals.approve(asked.id, by="mei")
    receipt = gate.resume("k").receipt
    other = Gate(bench.database, [])
    undo = other.undo(receipt.id, keep=["users"]).approval
    stored = bench.rows("SELECT * FROM signoff_approvals")
    assert "made-up" not in repr([stored, undo, *other.receipts.export("jsonl")])
    assert receipt.changes[0].after["name"] == "Bo"


def test_secret_that_is_copied_with_escapes_as_bytes_or_as_a_number_is_masked(bench):
    bench.sql("CREATE TABLE logins (password TEXT, passcode INTEGER, password_hash BYTES)")
    bench.sql("CREATE TABLE outbox (body TEXT, hash BYTES)")
    password, hashed = "made-up é+/='&", b"$2b$made-up"
    copies = [html.escape(password), quote(password), quote_plus(password).lower(), hashed.decode()]

    def send(link: str, code: int, tries: int):
        """Send."""

    def reset(ctx: ToolContext):
        """Reset."""
        ctx.session.execute(text("INSERT INTO logins VALUES (:p, 482913, :h)"), {"p": password, "h": hashed})
        rows = [{"body": f"<{copy}>", "h": hashed} for copy in copies]
        ctx.session.execute(text("INSERT INTO outbox VALUES (:body, :h)"), rows)
        ctx.after_commit("send", link=f"/reset?p={quote_plus(password)}", code=482913, tries=3)

    gate = Gate(bench.database, [define_tool(reset, effect="database"), define_tool(send, approval="auto")])
    asked = gate.request("reset", {}, key="k").approval
    assert [row.after for row in asked.changes[1:]] == [{"body": "<********>", "hash": "x'********'"}] * 4
    assert asked.follow_ups[0].args == {"link": "/reset?p=***", "code": "***", "tries": 3}
    gate.approvals.approve(asked.id, by="mei")
    assert gate.resume("k").receipt.follow_ups[0].args == {"link": "***", "code": "***", "tries": 3}
    kept = repr([bench.rows("SELECT * FROM signoff_approvals"), *gate.receipts.export("jsonl")])
    assert not re.search(rf"made-up|\b482913\b|{hashed.hex()}", kept)


def test_copy_of_a_secret_shows_that_it_changes_and_is_compared(bench):
    bench.sql("UPDATE users SET name = 'is ' || pin")
    job = with_pin(bench.job("UPDATE users SET pin = '482', name = 'is 482', settings = '[4821, 482]'"))
    [change] = bench.preview(job).changes
    assert (change.before["name"], change.after["name"]) == ("is ********", "is ******** (changed)")
    assert change.after["settings"] == "[4821, ********]"
    assert bench.recheck(job, """UPDATE users SET name = 'is ' || "passwordHash" """)


def test_digest_is_stretched_unless_whoever_reads_it_can_read_its_secret(bench, monkeypatch):
    stretched, scrypt = [], hashlib.scrypt
    monkeypatch.setattr(hashlib, "scrypt", lambda *args, **more: stretched.append(1) or scrypt(*args, **more))
    rename, reset = bench.job(RENAME), bench.job("""UPDATE users SET "passwordHash" = 'weak'""")
    assert bench.preview(rename).digest != bench.preview(rename).digest
    assert len(stretched) == (0 if bench.on_sqlite else 2)
    stretched.clear()
    bench.round(reset, rename)
    assert len(stretched) == 2


def test_password_in_a_url_is_masked_and_compared(bench):
    url = "UPDATE orders SET status = 'postgresql://app:{}@db/shop http://host:80?to=a@b.c' WHERE id = 7"
    bench.sql(url.format("made-up@4"))
    job = bench.job("DELETE FROM orders WHERE id = 7")
    preview = bench.preview(job)
    assert preview.changes[0].before["status"] == "postgresql://app:********@db/shop http://host:80?to=a@b.c"
    assert preview.salt
    assert "(changed)@db" in bench.preview(bench.job(url.format("x").replace(":", "\\:"))).changes[0].after["status"]
    assert bench.recheck(job, url.format("made-up-5"))


def test_a_process_without_the_gates_secrets_still_masks_them(bench):
    approved = bench.preview(with_pin(bench.job(RENAME)))
    bench.sql("UPDATE users SET pin = 'made-up-5'")
    changed = bench.commit(bench.job(RENAME), approved)
    assert changed.differences == [
        "a secret in users.passwordHash or users.pin or users.settings may not be what it was when approved"
    ]
    assert "made-up" not in changed.preview.to_json()
    assert bench.differences(bench.job(RENAME), changed.preview) == []


@pytest.mark.parametrize(("parent", "child"), [("token", "session"), ("code", "session_token")])
def test_a_generated_key_and_its_secret_reference_need_one_approval(bench, parent, child):
    bench.sql(
        f"CREATE TABLE sessions ({parent} TEXT PRIMARY KEY)", f"CREATE TABLE visits ({child} TEXT REFERENCES sessions)"
    )

    def log_in(session):
        key = {"key": str(uuid.uuid4())}
        for table in ("sessions", "visits"):
            session.execute(text(f"INSERT INTO {table} VALUES (:key)"), key)

    assert bench.preview(bench.job(log_in)).changes[1].after == {child: "********"}
    assert bench.recheck(bench.job(log_in)) == []


def test_a_preview_stored_with_a_secret_in_clear_is_masked_and_asks_once_more(bench):
    job = bench.job(RENAME)
    stored = json.loads(bench.preview(job).to_json())
    [row] = stored["changes"]
    row["before"]["passwordHash"] = row["after"]["passwordHash"] = "made-up-1"
    stored["recheck"] = {"salt": "0", "rows": [row]}
    approved = Preview.from_json(json.dumps(stored))
    assert "made-up-1" not in str(approved.changes)
    changed = bench.commit(job, approved)
    assert "made-up-1" not in str(changed) and bench.differences(job, changed.preview) == []


@pytest.mark.parametrize("end", ["approved", "rejected", "asked again"])
def test_no_guess_can_be_tested_against_an_approval_that_has_ended(bench, end):
    gate = Gate(bench.database, [bench.job(RENAME).tool], secrets=["users.pin"])
    approval = gate.request("act", {}, key="k").approval

    def salt():
        [(stored,)] = bench.rows(f"SELECT preview FROM signoff_approvals WHERE id = '{approval.id}'")
        return Preview.from_json(stored).salt

    assert salt()
    (gate.approvals.reject if end == "rejected" else gate.approvals.approve)(approval.id, by="mei")
    if end == "asked again":
        bench.sql("UPDATE users SET pin = '1234'")
    if (again := gate.resume("k").approval) is not None:
        gate.approvals.approve(again.id, by="mei")
    assert gate.resume("k").status == ("rejected" if end == "rejected" else "done")
    assert salt() is None and gate.approvals.get(approval.id).changes == approval.changes


@pytest.mark.parametrize("effect", ["read", "database"])
def test_a_result(bench, effect):
    def run(job):
        return bench.commit(job) if effect == "database" else start(*job, loop=None).future.result()

    job = bench.job(lambda session: dict(session.execute(text("SELECT * FROM users")).one()._mapping), effect=effect)
    usual = run(job)
    assert usual.value["passwordHash"] == "made-up-1", "the caller in Python has the tool's own value"
    for written in (usual.text, ToolResult(name="act", ok=True, content=usual.value).model_dump_json()):
        assert written.count("made-up") == written.count("made-up-2") == 1 and '"input_tokens":5' in written
    assert "made-up" not in repr(run(with_pin(job)))


def test_a_results_text_for_the_model_and_its_artifact(bench):
    extras = Extras(text='{"token": "made-up"}', artifact={"pin": "made-up", "n": 1})
    outcome = bench.commit(with_pin(bench.job(lambda _: Content("done", extras))))
    assert outcome.extras == Extras(text='{"token": "***"}', artifact={"pin": "***", "n": 1})


@pytest.mark.parametrize("column", ['"passwordHash"', "pin"])
def test_a_databases_error(bench, column):
    [outcome] = bench.round(with_pin(bench.job(f"INSERT INTO users (id, {column}) SELECT 2, {column} FROM users")))
    assert "unique" in outcome.error.lower() and "made-up" not in repr(outcome)
