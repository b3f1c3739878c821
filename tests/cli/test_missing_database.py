"""A mistyped path must not look like a database in which nothing waits."""

import pytest


@pytest.fixture
def missing(tmp_path, monkeypatch, registries):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "folder" / "typo.sqlite"


@pytest.mark.parametrize(
    "command",
    [
        *("approvals list", "approvals history", "approvals show x", "approvals approve x --by mei"),
        *("approvals reject x --by mei", "resume t", "cancel t", "undo x", "delete-thread t"),
        *("receipts list", "runs", "usage", "replay x", "trace x", "graph sql", "crm search x"),
        *("presets", "presets show x", "presets delete x", "presets export"),
        *("llm", "llm show 1", "llm delete 1", "llm export", "token list", "token revoke mei"),
    ],
)
def test_command_that_reads_or_decides_names_the_file(cli, missing, command):
    ran = cli("--db", missing, *command.split())
    assert (ran.code, ran.out) == (1, "") and f"There is no database at {missing}" in ran.err
    assert not missing.parent.exists()


@pytest.mark.parametrize("command", ["approvals approve x --by mei", "resume t"])
def test_app_is_not_imported_to_create_it(cli, missing, tmp_path, command):
    (tmp_path / "creating_app.py").write_text("from signoff import open_database\nopen_database()\n")
    assert str(missing) in cli("--db", missing, "--app", "creating_app.py", *command.split()).err
    assert not missing.parent.exists()


def test_start_up_script_may_recover_before_there_is_a_database(cli, missing):
    ran = cli("--db", missing, "--json", "recover")
    assert (ran.code, ran.json) == (0, []) and f"There is no database at {missing}" in ran.err
    assert not missing.parent.exists()


def test_levels_of_the_app_are_listed_without_one(cli, missing, tmp_path):
    source = "from signoff import LLMConfig, register_llm\nregister_llm(1, LLMConfig.of('deepseek', 'small'))\n"
    (tmp_path / "level_app.py").write_text(source)
    ran = cli("--db", missing, "--app", "level_app.py", "llm", "list")
    assert ran.code == 0 and "level 1 as small" in ran.err and f"There is no database at {missing}" in ran.err
    assert not missing.parent.exists()


@pytest.mark.parametrize(
    "command",
    [
        "llm set 1 --provider deepseek --model deepseek-chat",
        "presets set support --prompt Help --level 1",
        "token create mei",
    ],
)
def test_command_that_sets_up_creates_it(cli, missing, command):
    assert cli("--db", missing, *command.split()).code == 0
    assert cli("--db", missing, "approvals", "list").code == 0
