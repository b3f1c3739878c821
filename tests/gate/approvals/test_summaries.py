"""A summary goes to chat and mail, so it never carries a secret, whatever the tool's function prints."""

import json
import time
from urllib.parse import quote

import pytest
from sqlalchemy import text

from signoff import Gate, ToolContext
from signoff.tools.definition import define_tool

pytestmark = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
SECRET = "hush  it's\\a/secret"


@pytest.fixture
def summary(bench):
    """The summary of a call that stores its argument `value` as a password."""
    bench.sql("CREATE TABLE users (id KEY, password TEXT, note TEXT)", "INSERT INTO users VALUES (1, 'old', '')")

    def store(ctx: ToolContext, value: str = "", password: str = "", pin: int = 0, options: dict | None = None):
        """Store."""
        ctx.session.execute(text("UPDATE users SET password = :value, note = 'Now ' || :value"), {"value": value})

    def of(function, effect="database", context=None, **args):
        gate = Gate(bench.database, [define_tool(store, effect=effect, summary=function)], secrets=["users.pin"])
        return gate.request("store", args, key="k", context=context).approval.summary

    return of


@pytest.mark.parametrize("effect", ["database", "external"])
@pytest.mark.parametrize("spell", [str, repr, json.dumps, quote])
def test_secret_argument(summary, effect, spell):
    line = summary(lambda p: f"Set {spell(p.args['password'])} for Mei", effect, password=SECRET)
    assert line.replace('"', "") == "Set ******** for Mei"


def test_argument_that_the_gate_names(summary):
    assert summary(lambda p: f"Set {p.args['pin']} for 47", pin=4711) == "Set ******** for 47"


def test_secret_inside_an_argument(summary):
    options = {"db": {"apiKey": "hush-1"}, "dsn": "mysql://app:hush/2@db"}
    line = summary(lambda p: f"{p.args['options']['db']['apiKey']} {p.args['options']['dsn']}", options=options)
    assert line.replace("********", "***") == "*** mysql://app:***@db"


def test_argument_that_another_one_names(bench):
    def configure(name: str, value: str):
        """Configure."""

    gate = Gate(bench.database, [define_tool(configure, summary=lambda p: "Set {name} to {value}".format(**p.args))])
    for name, shown in (("api_key", "********"), ("theme", "dark")):
        asked = gate.request("configure", {"name": name, "value": "dark"}, key=name).approval
        assert asked.summary == f"Set {name} to {shown}"


def test_secret_of_the_context(summary):
    assert summary(lambda p: f"As {p.context['token']}", context={"token": "hush-1"}) == "As ********"


def test_credentials_from_elsewhere(summary, monkeypatch):
    monkeypatch.setenv("STRIPE_KEY", "hush-hush-1")
    line = summary(lambda _: "hush-hush-1 at mysql://app:hush@db with token=hush [SQL: and more]", "external")
    assert line == "*** at mysql://app:***@db with token=*** [SQL: and more]"


def test_plain_argument_that_becomes_a_secret_cell(summary):
    assert summary(lambda p: f"Set {p.args['value']}", value="hush-1") == "Set ********"


def test_new_password_that_begins_with_the_old_one(bench, summary):
    bench.sql("UPDATE users SET password = 'hush'")
    assert summary(lambda p: f"Set {p.args['password']}", value="a hash", password="hush-2027") == "Set ********"


@pytest.mark.parametrize(
    "line",
    [
        "Pay Bearer Instruments 5000",
        "Pay the bearer 5000.00EUR",
        "Order 5000 of sk-1234",
        '{"site":"https://example.com","amount":5000,"to":"mei@example.com"}',
        "<a href=http://wiki:8080>mei@example.com</a>",
    ],
)
def test_ordinary_text_is_shown(summary, line):
    assert summary(lambda _: line, "external") == line


@pytest.mark.parametrize(
    ("line", "shown"),
    [
        ("Send Bearer hush.hush.hush.hush and sk-hush-hush-hush-hush", "Send Bearer *** and ***"),
        ("Send password='open sesame' to Mei", "Send password='***' to Mei"),
        ("token=hush。退款5000元", "token=***。退款5000元"),
    ],
)
def test_credential_is_masked_to_its_end(summary, line, shown):
    assert summary(lambda _: line, "external") == shown


@pytest.mark.parametrize("effect", ["database", "external"])
@pytest.mark.parametrize(
    "memo", ['token="', 'token="a', "token='a", "x://a:5000@b", '{"token": 5000}', '{"token": "pay 5000 to Mei"}']
)
def test_text_of_the_model_does_not_hide_the_rest(bench, memo, effect):
    def pay(ctx: ToolContext, memo: str):
        """Pay."""
        ctx.session.execute(text("UPDATE orders SET status = :memo"), {"memo": memo})

    tool = define_tool(pay, effect=effect, summary=lambda p: f"{p.args['memo']} so pay 5000 to Mei's shop")
    asked = Gate(bench.database, [tool]).request("pay", {"memo": memo}, key="k").approval
    assert asked.summary.endswith(" so pay 5000 to Mei's shop")


@pytest.mark.parametrize("spell", [str, repr, json.dumps])
def test_long_phrase_inside_an_argument(summary, spell):
    value = json.dumps({"private_key": "a b c d e f g\nhush", "amount": 5000})
    line = summary(lambda p: spell(p.args["value"]), "external", value=value)
    assert line == spell(json.dumps({"private_key": "***", "amount": 5000}))


def test_long_summary_with_many_secrets_takes_linear_time(summary):
    options = {"all": [f"x://a:hush{n:05}@b?q=%20" for n in range(20_000)]}
    started = time.process_time()
    assert summary(lambda p: " ".join(p.args["options"]["all"]), "external", options=options).startswith("x://a:***@b")
    assert time.process_time() - started < 4


@pytest.mark.parametrize("line", ["Set {}", "Set" + " " * 19_990 + "{}"], ids=["at once", "after spaces"])
def test_secret_that_reaches_past_what_is_searched(summary, line):
    assert "hush" not in summary(lambda p: line.format(p.args["password"]), "external", password="hush" * 6_000)


def test_copy_of_a_secret_cell_with_two_spaces(summary):
    assert summary(lambda p: p.changes[0].after["note"], value=SECRET) == "Now ********"


def test_copy_of_a_secret_cell_where_the_line_is_cut(summary):
    line = summary(lambda p: "x" * 285 + p.changes[0].after["note"] + " and so on", value="hush" * 9)
    assert line == "x" * 285 + "Now ******** a…"


def test_summary_is_made_for_each_question_and_not_for_the_commit(bench):
    bench.sql("CREATE TABLE bins (id KEY, stock INTEGER)", "INSERT INTO bins VALUES (1, 5)")
    lines = []

    def double(ctx: ToolContext):
        """Double the stock."""
        ctx.session.execute(text("UPDATE bins SET stock = stock * 2"))

    def summarize(proposal):
        lines.extend(f"Stock {row.after['stock']}" for row in proposal.changes)
        return lines[-1]

    gate = Gate(bench.database, [define_tool(double, effect="database", summary=summarize)])
    gate.approvals.approve(gate.request("double", {}, key="k").approval.id, by="mei")
    bench.sql("UPDATE bins SET stock = 7")
    again = gate.resume("k").approval
    gate.approvals.approve(again.id, by="mei")
    assert (again.summary, gate.resume("k").status, lines) == ("Stock 14", "done", ["Stock 10", "Stock 14"])
