"""What signoff adds to an app's database, and when."""

import os
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path

import pytest
import sqlalchemy as sa
from langgraph.checkpoint.base import empty_checkpoint

from signoff import (
    AgentPipeline,
    AgentPreset,
    AgentPresetManager,
    AgentPresetResolutionError,
    Customer,
    CustomerManager,
    DatabaseOpenError,
    Gate,
    InvalidInputError,
    LLMApiConfig,
    LLMApiConfigManager,
    ToolContext,
    open_database,
)
from signoff.llm.levels import find_level
from signoff.persistence import export_table, import_table, parts
from signoff.persistence.migrations import gate
from signoff.persistence.parts import OUR_TABLES, PARTS, VERSION_TABLE
from signoff.persistence.sqlite import opening
from signoff.testing import call
from signoff.toolkits.shop import seed_shop, tables as shop_tables
from signoff.tools.definition import define_tool
from tests.desk import Desk

LOOKALIKES = ("customer", "message", "meta", "agentpreset", "llm_api_config", "checkpoints", "writes", "signoff_notes")


def run(location, *statements):
    with open_database(location).write() as sql:
        for statement in statements:
            rows = sql.execute(statement)
        return rows.fetchall() if statement.startswith("SELECT") else None


def tables(location):
    return set(sa.inspect(open_database(location).engine).get_table_names())


def add_lookalikes(location):
    for name in LOOKALIKES:
        create = f"CREATE TABLE {name.title()} (id INTEGER PRIMARY KEY, n INTEGER)"  # SQLite keeps the capitals
        run(location, create, f"INSERT INTO {name} VALUES (1, 0)")


def level(**fields):
    return LLMApiConfig(**{"level": 4, "base_url": "http://127.0.0.1:9", "api_key": "sk-1", "model_name": "m"} | fields)


def test_each_part_comes_with_its_first_use(bare_database):
    database = open_database(bare_database)
    assert tables(database) == set()
    database.install("gate")
    assert tables(database) == {VERSION_TABLE, *PARTS["gate"].tables} and len(tables(database)) <= 10
    AgentPipeline(database)
    assert database.installed() == {"gate", "runs"}
    assert database.checkpointer and database.installed() == {"gate", "runs", "checkpoints"}
    assert tables(database) <= OUR_TABLES
    CustomerManager(database)
    assert tables(database) - OUR_TABLES == Customer.metadata.tables.keys()
    with pytest.raises(InvalidInputError, match="no part 'cms'"):
        database.install("cms")


def test_catalogue_and_models_agree_with_the_migrations(bare_database):
    database = open_database(bare_database)
    database.install("shop", *PARTS)
    assert tables(database) - OUR_TABLES == {*Customer.metadata.tables, *shop_tables.metadata.tables}
    for name, part in PARTS.items():
        assert len(import_module(f"signoff.persistence.migrations.{name}").STEPS) == part.version
    for table in set(shop_tables.metadata.sorted_tables) - {shop_tables.customer}:
        assert list(database.columns(table.name)[table.name]) == table.columns.keys()


def test_apps_tables_with_our_old_names_are_its_own(bare_database):
    def touch(ctx: ToolContext) -> None:
        """Count in every table."""
        for name in LOOKALIKES:
            ctx.session.execute(sa.text(f"UPDATE {name} SET n = n + 1"))

    add_lookalikes(bare_database)
    desk = Desk(bare_database)
    desk.define(touch, effect="database")
    AgentPresetManager(bare_database).add_agent_preset(desk.preset())
    desk.script([call("touch"), "Done"])
    [approval] = desk.pipeline.agent("desk").run("Go", "t").approvals
    assert {change.table.lower() for change in approval.changes} == set(LOOKALIKES)
    desk.approvals.approve(approval.id, by="mei")
    assert desk.pipeline.resume("t").status == "completed"
    before = tables(bare_database)
    with pytest.raises(DatabaseOpenError, match="'customer' that is not the CRM's"):
        CustomerManager(bare_database)
    assert tables(bare_database) == before
    assert all(run(bare_database, f"SELECT * FROM {name}") == [(1, 1)] for name in LOOKALIKES)


def test_table_with_one_of_our_names_is_an_error_and_nothing_is_half_installed(bare_database):
    run(bare_database, "CREATE TABLE signoff_runs (x INTEGER)", "CREATE TABLE t (x INTEGER)")
    with pytest.raises(DatabaseOpenError, match="a name that it needs: signoff_runs"):
        AgentPipeline(bare_database)
    run(bare_database, "DROP TABLE signoff_runs", "CREATE INDEX signoff_journal_run ON t (x)")
    with pytest.raises(DatabaseOpenError, match=r"signoff_journal_run.* already exists"):
        AgentPipeline(bare_database)
    assert tables(bare_database) == {"t"}


@pytest.mark.parametrize("bare_database", ["postgres"], indirect=True)
def test_role_that_may_not_create_tables_is_told_so_and_can_use_installed_ones(bare_database):
    role = f"clerk_{bare_database.rpartition('/')[2]}"
    run(bare_database, f"CREATE ROLE {role} LOGIN", "REVOKE CREATE ON SCHEMA public FROM PUBLIC")
    as_clerk = bare_database.replace("postgres@", f"{role}@")
    with pytest.raises(DatabaseOpenError, match=r"permission denied for schema public.*Let this role create tables"):
        AgentPipeline(as_clerk)
    assert tables(bare_database) == set()
    open_database(bare_database).install("runs")
    run(bare_database, f"GRANT ALL ON ALL TABLES IN SCHEMA public TO {role}")
    assert AgentPipeline(as_clerk).approvals.pending() == []
    open_database(as_clerk).close()


def test_racing_processes_install_once(bare_database):
    script = (
        "import sys, signoff.persistence.migrations; from signoff import open_database; print(flush=True); input();"
        "open_database(sys.argv[1]).install(*sys.argv[2:])"
    )
    racers = [
        subprocess.Popen([sys.executable, "-c", script, bare_database, *wanted], stdin=-1, stdout=-1)
        for wanted in (["runs"], ["runs", "crm"], ["crm"], ["gate"])
    ]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        os.write(racer.stdin.fileno(), b"\n")
    for racer in racers:
        racer.communicate()
    assert [racer.returncode for racer in racers] == [0] * 4
    assert open_database(bare_database).installed() == {"gate", "runs", "crm", "settings"}


def test_opening_upgrades_the_installed_parts_and_an_older_release_then_refuses(bare_database, monkeypatch):
    open_database(bare_database).install("gate")
    open_database(bare_database).close()
    with monkeypatch.context() as later:
        later.setitem(parts.PARTS, "gate", PARTS["gate"]._replace(version=PARTS["gate"].version + 1))
        later.setattr(gate, "STEPS", [*gate.STEPS, lambda op: op.execute("CREATE TABLE next_step (x INTEGER)")])
        upgraded = open_database(bare_database)
        assert "next_step" in tables(upgraded) and upgraded.installed() == {"gate"}
        assert upgraded.path is None or len(list(upgraded.path.parent.glob("*.bak"))) == 1
    with pytest.raises(DatabaseOpenError, match="newer version"):
        type(upgraded)(upgraded.path or upgraded.location)


@pytest.mark.parametrize("effect", ["database", "swallowing", "read"])
def test_first_use_inside_a_tool_installs_and_runs_the_call_again(bare_database, effect):
    def enrol(ctx: ToolContext) -> int:
        """Refund, and add a customer."""
        if effect == "read":
            return CustomerManager().count()
        ctx.session.execute(sa.text("UPDATE orders SET refunded = refunded + 1 WHERE id = 1"))
        with suppress(*[BaseException] * (effect == "swallowing")):
            CustomerManager().add_customer(Customer(name="Mei"))
        return 1

    desk = Desk(bare_database)
    desk.define(enrol, effect="read" if effect == "read" else "database", approval="auto")
    written = desk.pipeline.call(desk.preset(), "enrol", {}).tool_result.content
    assert (written, desk.refunded[0], CustomerManager(bare_database).count()) == (int(effect != "read"),) * 3


def test_tool_that_asks_for_a_clashing_crm_fails_with_the_cause(bare_database):
    add_lookalikes(bare_database)
    preset = AgentPreset(apid="crm", prompt="", llm_level=1, tools=["tag_customer", "get_customer"])
    for name, args in {"tag_customer": {"cid": 1, "tags": ["a"]}, "get_customer": {"cid": 1}}.items():
        assert "not the CRM's" in AgentPipeline(bare_database).call(preset, name, args).tool_result.error


def test_apps_checkpoints_on_our_thread_id_are_not_read_or_deleted(bare_database):
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.sqlite import SqliteSaver

    desk, config = Desk(bare_database), {"configurable": {"thread_id": "t", "checkpoint_ns": ""}}
    with (SqliteSaver if open_database(bare_database).path else PostgresSaver).from_conn_string(bare_database) as saver:
        saver.setup()
        saver.put_writes(saver.put(config, empty_checkpoint(), {"checkpoints": "a"}, {}), [("x", 1)], "task")
        before = list(saver.list(None))
        ours = open_database(bare_database).checkpointer
        assert ours.get_tuple(config) is None
        desk.agent("Hello").run("Hi", "t")
        ours.put(config, empty_checkpoint(), {"checkpoints": "a"}, {})
        assert len(list(ours.list(None, filter={"checkpoints": "a"}))) == 1
        desk.pipeline.delete_thread("t")
        assert list(saver.list(None)) == before and list(ours.list(None)) == []
    # Fails when a new release of the saver adds a column, which our migration must then add too.
    pairs = {"checkpoints": "signoff_checkpoints", "checkpoint_blobs": "signoff_checkpoint_blobs"}
    pairs["writes" if open_database(bare_database).path else "checkpoint_writes"] = "signoff_checkpoint_writes"
    columns = open_database(bare_database).columns(*pairs, *pairs.values())
    assert [columns.get(name) for name in pairs] == [columns.get(name) for name in pairs.values()]


def test_looking_for_presets_and_levels_installs_nothing(bare_database):
    add_lookalikes(bare_database)
    presets, database = AgentPresetManager(bare_database), open_database(bare_database)
    assert (presets.list_agent_preset(), presets.count(llm_level=1), presets.page().items) == ([], 0, [])
    assert (presets.get_agent_preset("a"), find_level(4, database)) == (None, None)
    assert LLMApiConfigManager(bare_database).get_config(4) is None
    with pytest.raises(AgentPresetResolutionError, match="no preset 'a'"):
        AgentPipeline(bare_database).agent("a")
    assert database.installed() == {"gate", "runs"}


def test_sdks_presets_and_levels_are_found_as_they_are_and_adopted_by_a_write(sdk_database):
    before, presets = Path(sdk_database).read_bytes(), AgentPresetManager(sdk_database)
    [preset] = presets.list_agent_preset()
    assert (preset.tools, preset.max_cost, presets.get_agent_preset(preset.apid)) == (["calculate"], None, preset)
    assert find_level(2, presets.database).model_name == "example-model"
    assert Path(sdk_database).read_bytes() == before
    assert AgentPipeline(sdk_database).agent(preset.apid) and not list(Path(sdk_database).parent.glob("*.bak"))
    preset.max_turns = 3
    presets.upsert_agent_preset(preset)
    assert run(sdk_database, "SELECT max_turns FROM agentpreset") == [(3,)]
    assert presets.database.installed() == {"gate", "runs", "settings"}
    assert len(list(Path(sdk_database).parent.glob("*.bak"))) == 1


def test_tool_may_change_prefixed_settings_and_their_keys_are_masked(bare_database, tmp_path):
    def configure() -> None:
        """Store a level."""
        LLMApiConfigManager().upsert_config(level(options={"headers": {"X-Key": "sk-2"}}))

    desk = Desk(bare_database)
    desk.define(configure, effect="database")
    paused = desk.pipeline.call(desk.preset(), "configure", {})
    [change] = paused.approvals[0].changes
    assert change.table == "signoff_llm_api_config" and "sk-" not in repr(change)
    desk.approvals.approve(paused.approvals[0].id, by="mei")
    desk.pipeline.resume(paused.thread_id)
    presets = AgentPresetManager(bare_database)
    presets.add_agent_preset(desk.preset())
    seed_shop(bare_database)  # this installs the CRM, but the names stay, since other processes are using them
    assert presets.count(apid="shop") == 1
    presets.delete_agent_preset("shop")
    assert find_level(4, open_database(bare_database)).api_key == "sk-1"
    assert export_table("agentpreset", tmp_path / "presets.jsonl", bare_database) == 1
    presets.delete_agent_preset("desk")
    import_table("agentpreset", tmp_path / "presets.jsonl", bare_database)
    assert presets.list_agent_preset() == [desk.preset()]


def test_apps_file_is_not_copied_and_keeps_its_mode_until_it_holds_a_key(tmp_path):
    path = tmp_path / "app.sqlite"
    add_lookalikes(path)
    path.chmod(0o644)
    open_database(path).install("runs", "checkpoints", "server")
    levels = LLMApiConfigManager(path)
    levels.upsert_config(level(api_key="env:KEY"))
    assert stat.S_IMODE(path.stat().st_mode) == 0o644 and not list(tmp_path.glob("*.bak"))
    levels.upsert_config(level())
    assert {stat.S_IMODE(os.stat(f"{path}{end}").st_mode) for end in ("", "-wal", "-shm")} == {0o600}
    path.chmod(0o644)
    levels.upsert_config(level(api_key="sk-2"))
    assert stat.S_IMODE(path.stat().st_mode) == 0o644


def test_first_install_waits_only_briefly_for_a_reader_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(opening, "_READERS_SECONDS", 0.05)
    path = tmp_path / "app.sqlite"
    with closing(sqlite3.connect(path)) as theirs:
        theirs.executescript("CREATE TABLE t (n); BEGIN; SELECT * FROM t")
        with pytest.raises(DatabaseOpenError, match=r"locked.*open transaction"):
            AgentPipeline(path)
        assert tables(path) == {"t"}
    assert AgentPipeline(path).database.installed() == {"gate", "runs"}


def test_a_gate_keeps_its_calls_when_the_other_parts_are_installed_later(bare_database):
    def add(ctx: ToolContext) -> None:
        ctx.session.execute(sa.text("UPDATE counter SET n = n + 1"))

    run(bare_database, "CREATE TABLE counter (id INTEGER PRIMARY KEY, n INTEGER)", "INSERT INTO counter VALUES (1, 0)")
    alone = Gate(bare_database, tools=[define_tool(add, effect="database")])
    alone.approvals.approve(alone.request("add", {}, key="done").approval.id, by="mei")
    alone.resume("done")
    waiting = alone.request("add", {}, key="waiting").approval
    before = alone.approvals.history()

    alone.database.install("runs", "checkpoints", "server", "shop")

    assert alone.approvals.history() == before
    alone.approvals.approve(waiting.id, by="mei")
    assert alone.resume("waiting").status == "done"
    assert run(bare_database, "SELECT n FROM counter") == [(2,)]
