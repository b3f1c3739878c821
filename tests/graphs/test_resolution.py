import pytest

from signoff import (
    AgentPipeline,
    AgentPreset,
    AgentPresetManager,
    AgentPresetResolutionError,
    LLMConfig,
    llm_registry,
    open_database,
    output_normalizer_registry,
    register_llm,
    register_output_normalizer,
    register_tool,
    tool_registry,
)
from signoff.persistence import LLMApiConfig, LLMApiConfigManager

LEVEL = {"base_url": "http://127.0.0.1:1/v1", "api_key": "env:DESK_KEY", "model_name": "first"}


@pytest.fixture
def resolve(database, monkeypatch):
    monkeypatch.setenv("DESK_KEY", "made-up")
    for registry in (llm_registry, output_normalizer_registry, tool_registry):
        monkeypatch.setattr(registry, "_values", {})
    register_tool("ping", lambda: "pong")
    LLMApiConfigManager(database).upsert_config(LLMApiConfig(level=1, **LEVEL))
    AgentPresetManager(database).add_agent_preset(AgentPreset(apid="desk", prompt="Old.", llm_level=1, tools=["ping"]))
    pipeline = AgentPipeline(database)
    assert pipeline.agent("desk").resolved is pipeline.agent("desk").resolved
    return lambda: pipeline.agent("desk")


def test_a_stored_preset_is_resolved_again_when_anything_that_it_names_changes(resolve, database):
    with open_database(database).write() as sql:
        sql.execute("UPDATE agentpreset SET prompt = 'New.'")
    assert resolve().preset.prompt == "New."
    register_tool("ping", lambda: "pong", approval="auto")
    assert resolve().resolved.tools[0].approval == "auto"
    register_output_normalizer("desk", str.upper)
    assert resolve().resolved.output_normalizer is str.upper
    LLMApiConfigManager(database).upsert_config(LLMApiConfig(level=1, **LEVEL | {"model_name": "second"}))
    assert resolve().resolved.model.name == "second"
    prices = {"input": 1, "output": 1}
    for price in (1, 2):
        prices["input"] = price
        register_llm(1, level := LLMConfig(**LEVEL, prices=prices))
        assert resolve().resolved.llm is level


@pytest.mark.parametrize("gone", ["preset", "tool", "level", "key"])
def test_what_has_gone_since_it_was_resolved_is_missed(resolve, database, monkeypatch, gone):
    {
        "preset": lambda: AgentPresetManager(database).delete_agent_preset("desk"),
        "tool": tool_registry.clear,
        "level": lambda: LLMApiConfigManager(database).delete_config(1),
        "key": lambda: monkeypatch.delenv("DESK_KEY"),
    }[gone]()
    with pytest.raises(AgentPresetResolutionError, match=f"(?i){gone}"):
        resolve()


def test_changing_one_agents_preset_changes_no_other(resolve):
    resolve().preset.tools.clear()
    assert resolve().preset.tools == ["ping"]


def test_a_manager_with_its_own_source_is_always_asked(sqlite_database):
    prompts = ["One.", "Two."]

    class Elsewhere(AgentPresetManager):
        def get_agent_preset(self, apid):
            return AgentPreset(apid=apid, prompt=prompts.pop(0), llm_level=1)

    pipeline = AgentPipeline(manager=Elsewhere(sqlite_database), llm_client=LLMConfig(**LEVEL | {"api_key": "none"}))
    assert [pipeline.agent("desk").preset.prompt for _ in range(2)] == ["One.", "Two."]
