import os
import subprocess
import sys

import pytest

from signoff import AgentPipelineError, AgentPreset, AgentPresetManager
from signoff.cli import output
from signoff.cli.commands import SECTIONS
from signoff.cli.options import command_line, options
from signoff.testing import Endpoint, call

COMMANDS = [name for section in SECTIONS.values() for name in section]

NOISY_APP = """
import atexit, os
from signoff import LLMConfig, register_llm, tool

print("importing")
atexit.register(print, "leaving")

@tool(effect="read")
def shout() -> str:
    "Make a noise."
    print("printing")
    os.write(1, b"writing")
    return "shouted"

register_llm(1, LLMConfig({url!r}, "key", "model"))
"""


def test_help_lists_every_command(cli):
    ran = cli("--help")
    assert ran.code == 0
    assert [name for name in COMMANDS if f"\n  {name} " not in ran.out] == []


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_has_help(cli, name):
    ran = cli(name, "--help")
    assert (ran.code, ran.out.split()[:3]) == (0, ["Usage:", "signoff", name])


@pytest.mark.parametrize(
    ("args", "unwanted"),
    [
        (["--help"], {"pydantic", "rich", "sqlalchemy", "langgraph"}),
        (["approvals", "list"], {"langgraph", "langchain_core", "openai", "sqlmodel", "alembic"}),
    ],
)
def test_light_commands_import_nothing_heavy(sqlite_database, args, unwanted):
    code = "import sys, signoff.cli; assert not signoff.cli.invoke(*sys.argv[1:]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, "--db", sqlite_database, *args], text=True).split()
    assert unwanted.isdisjoint(loaded)


def test_a_mistyped_command_is_a_usage_error_with_a_suggestion(cli):
    ran = cli("aprovals")
    assert (ran.code, ran.out) == (2, "")
    assert "Did you mean 'approvals'" in ran.err


def test_global_options_go_before_or_after_the_command(cli, sqlite_database):
    AgentPresetManager(sqlite_database).add_agent_preset(AgentPreset(apid="a", prompt="", llm_level=1))
    before = cli("--db", sqlite_database, "--json", "presets", "list")
    assert before.json == cli("presets", "--db", sqlite_database, "list", "--json").json
    assert before.json[0]["apid"] == "a"


def test_a_file_that_is_no_database_is_one_clear_error(cli, tmp_path):
    (path := tmp_path / "notes.txt").write_text("Only some notes. " * 20)
    ran = cli("--json", "--db", path, "runs")
    assert (ran.code, ran.out) == (1, "")
    assert ran.err.startswith("Error:") and "notes.txt" in ran.err


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("def broken(:", "SyntaxError"),
        ("\n1 / 0", "line 2"),
        ("import sys; sys.exit(0)", "SystemExit"),
        (None, "No such"),
    ],
)
def test_a_broken_app_is_named_without_a_traceback(cli, tmp_path, monkeypatch, source, said):
    monkeypatch.setattr(sys, "path", [*sys.path])
    path = tmp_path / "broken_app.py"
    if source:
        path.write_text(source)
    ran = cli("--app", path, "recover")
    assert ran.code == 1
    assert "broken_app.py could not be loaded" in ran.err and said in ran.err and "Traceback" not in ran.err


@pytest.mark.parametrize(("app", "flags"), [("noisy.py", ["--json"]), ("noisy", [])])
def test_nothing_that_the_app_prints_reaches_standard_output(process, sqlite_database, tmp_path, app, flags):
    preset = AgentPreset(apid="a", prompt="", llm_level=1, tools=["shout"])
    AgentPresetManager(sqlite_database).add_agent_preset(preset)
    with Endpoint([call("shout"), "好了"]) as endpoint:
        (tmp_path / "noisy.py").write_text(NOISY_APP.format(url=endpoint.url))
        ran = process("--db", sqlite_database, "--app", app, *flags, "run", "a", "-", input="Shout")
    assert (ran.json["output_text"] + "\n" if flags else ran.out) == "好了\n"
    assert all(word in ran.err for word in ("importing", "printing", "writing", "leaving"))


def test_a_missing_extra_says_how_to_install_it():
    with pytest.raises(AgentPipelineError, match=r"pip install '\.\[server\]'"):
        output.require_extra("server", "json", "not_installed.part")


def test_the_shell_completes_commands_and_presets(office, tmp_path):
    def offered(words):
        variables = {"_SIGNOFF_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}
        done = subprocess.run([sys.executable, "-m", "signoff"], env=os.environ | variables, capture_output=True)
        return done.stdout.decode().split()

    assert offered("signoff appr") == ["approvals"]
    assert offered("signoff run d") == ["desk"]
    assert offered(f"signoff --db {tmp_path / 'absent.sqlite'} run d") == []
    assert not (tmp_path / "absent.sqlite").exists()


@pytest.mark.parametrize("url", ["postgresql://u:secret@db.example/crm", "postgresql://db.example/crm?password=secret"])
def test_a_suggested_command_holds_no_password(monkeypatch, url):
    monkeypatch.setattr(options, "db", url)
    assert command_line("resume", "a b", with_app=False) == "signoff --db URL resume 'a b'"


def test_an_apps_managers_open_the_database_that_the_command_names(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("SIGNOFF_DATABASE", str(other := tmp_path / "other.sqlite"))
    (app := tmp_path / "storing_app.py").write_text(
        "from signoff import AgentPreset, AgentPresetManager\n"
        "AgentPresetManager().add_agent_preset(AgentPreset(apid='a', prompt='', llm_level=1))\n"
    )
    assert cli("--db", tmp_path / "named.sqlite", "--app", app, "recover").code == 0
    assert AgentPresetManager(tmp_path / "named.sqlite").get_agent_preset("a")
    assert not other.exists() and AgentPresetManager().database.path == other
