"""A role that has exactly the grants in docs/guides/postgres.md."""

import re
from contextlib import suppress
from pathlib import Path

import psycopg
import pytest
from sqlalchemy import text

from signoff import AgentPipeline, AgentPipelineError, AgentPreset, Gate, ToolContext
from signoff.testing import ScriptedModel, call
from signoff.tools.definition import define_tool

pytestmark = pytest.mark.parametrize("bare_database", ["postgres"], indirect=True)

PAGE = Path(__file__).parents[3] / "docs" / "guides" / "postgres.md"
TABLES, AUDIT = re.findall(r"```sql\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[:2]
SCHEMA = """
REVOKE ALL ON DATABASE {name} FROM PUBLIC;
REVOKE ALL ON SCHEMA public FROM PUBLIC;
CREATE TABLE invoice (id {key} PRIMARY KEY, total INT);
CREATE TABLE line (id {key} PRIMARY KEY, invoice_id INT REFERENCES invoice, item TEXT);
CREATE SCHEMA audit;
CREATE TABLE audit.log (id {key} PRIMARY KEY, at TIMESTAMPTZ DEFAULT now(), total INT, row_id INT, image JSONB);
CREATE FUNCTION audit.note() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER SET search_path = '' AS $$
    BEGIN INSERT INTO audit.log (total, row_id, image) VALUES (NEW.total, NEW.id, to_jsonb(NEW)); RETURN NULL; END $$;
CREATE TRIGGER note AFTER INSERT OR UPDATE ON invoice FOR EACH ROW EXECUTE FUNCTION audit.note()"""
IDENTITY = "INT GENERATED ALWAYS AS IDENTITY"


def bill(total: int, ctx: ToolContext) -> int:
    """Write an invoice with two lines."""
    id = ctx.session.scalar(text("INSERT INTO invoice (total) VALUES (:total) RETURNING id"), {"total": total})
    ctx.session.execute(text("INSERT INTO line (invoice_id, item) VALUES (:id, 'tea'), (:id, 'cup')"), {"id": id})
    return id


TOOLS = [define_tool(bill, effect="database")]


@pytest.fixture
def owner(bare_database):
    with psycopg.connect(bare_database, autocommit=True) as connection:
        with suppress(psycopg.errors.DuplicateObject):
            connection.execute("CREATE ROLE plain LOGIN")
        yield connection


@pytest.fixture
def gate_with(bare_database, owner):
    gates = []

    def make(*grants, key=IDENTITY):
        owner.execute(SCHEMA.format(name=owner.info.dbname, key=key))
        owner.execute("".join(grants).replace("shop", owner.info.dbname).replace("signoff", "plain"))
        gates.append(Gate(bare_database.replace("postgres@", "plain@"), TOOLS))
        return gates[0]

    yield make
    gates[0].database.close()


def ask(gate, total):
    return gate.request("bill", {"total": total}, key=str(total)).approval


def finish(gate, approval):
    gate.approvals.approve(approval.id, by="mei")
    return gate.resume(approval.key)


@pytest.mark.parametrize(
    ("key", "grants"),
    [(IDENTITY, TABLES), ("SERIAL", TABLES), (IDENTITY, re.sub(".*SEQUENCES.*", "", TABLES))],
    ids=["identity", "serial", "identity with no right on a sequence"],
)
def test_new_keys_and_audit_rows_are_previewed_and_commit_at_the_first_approval(gate_with, owner, key, grants):
    gate = gate_with(grants, AUDIT, key=key)
    first, second = ask(gate, 10), ask(gate, 20)
    assert first.counts == {"invoice": {"insert": 1}, "line": {"insert": 2}, "audit.log": {"insert": 1}}
    owner.execute("INSERT INTO invoice (total) VALUES (0)")
    assert [finish(gate, approval).status for approval in (second, first)] == ["done", "done"]
    lines = owner.execute("SELECT total, count(*) FROM invoice JOIN line ON invoice_id = invoice.id GROUP BY total")
    assert dict(lines.fetchall()) == {10: 2, 20: 2}
    assert owner.execute("SELECT total FROM audit.log ORDER BY id").fetchall() == [(0,), (20,), (10,)]


def test_agent_runs_and_create_and_trigger_can_be_revoked_after_the_first_use(gate_with, owner):
    database = gate_with(TABLES, AUDIT).database
    for total in (10, 20):
        pipeline = AgentPipeline(database, tools=TOOLS, llm_client=ScriptedModel([call("bill", total=total), "Done"]))
        paused = pipeline.agent(AgentPreset(apid="till", prompt="Bill.", llm_level=1, tools=["bill"])).run("Bill")
        pipeline.approvals.approve(paused.approvals[0].id, by="mei")
        assert pipeline.resume(paused.thread_id).status == "completed"
        owner.execute(
            "REVOKE CREATE ON SCHEMA public FROM plain; REVOKE TRIGGER ON invoice, line, audit.log FROM plain"
        )
        database.rest()
    assert owner.execute("SELECT sum(total) FROM invoice").fetchone() == (30,)


@pytest.mark.parametrize("granted", ["", AUDIT.splitlines()[0]], ids=["nothing", "the schema"])
def test_missing_grant_is_named_and_the_call_goes_on_once_it_is_given(gate_with, owner, granted):
    gate = gate_with(TABLES, granted)
    with pytest.raises(AgentPipelineError, match=r"audit\.log cannot be previewed") as raised:
        ask(gate, 10)
    owner.execute(raised.value.hint.partition("run: ")[2])
    assert finish(gate, ask(gate, 10)).status == "done"


def test_a_role_that_skips_triggers_is_told_how_to_have_ours_fire(gate_with, owner):
    owner.execute(f"ALTER ROLE plain IN DATABASE {owner.info.dbname} SET session_replication_role = replica")
    gate = gate_with(TABLES, AUDIT)
    for _ in ("invoice", "line"):
        with pytest.raises(AgentPipelineError, match="session_replication_role") as raised:
            ask(gate, 10)
        owner.execute(raised.value.hint.partition("run: ")[2])
    assert ask(gate, 10).counts == {"invoice": {"insert": 1}, "line": {"insert": 2}}
