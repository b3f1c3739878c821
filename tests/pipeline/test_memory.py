import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage, ToolMessage

from signoff import AgentPipeline, AgentPreset, InvalidInputError, Memory, ThreadBusyError
from signoff.testing import ScriptedModel, call

HI, HELLO = HumanMessage("Hi"), AIMessage("Hello")
CALL = AIMessage("", tool_calls=[{"id": "c1", "name": "weather", "args": {"city": "广州"}}])
RESULT = ToolMessage("sunny", tool_call_id="c1")


def talk(database, replies, tools=(), prompt="", **settings):
    model = ScriptedModel(replies)
    pipeline = AgentPipeline(database, llm_client=model, tools=tools)
    preset = AgentPreset(apid="a", prompt=prompt, llm_level=0, tools=[tool.__name__ for tool in tools], **settings)
    return pipeline.memory("t"), pipeline.agent(preset), lambda: [message.text for message in model.requests[-1]]


def test_a_threads_memory_is_live_and_updates_reach_the_model(database):
    memory, agent, seen = talk(database, ["A1", "A2"])
    assert list(memory) == []
    agent.run("Q1", "t")
    assert list(memory) == [{"role": "user", "content": "Q1"}, {"role": "assistant", "content": "A1"}]
    memory.update(HI, HELLO)
    memory.update(HI, HELLO)
    agent.run("Q2", "t")
    assert seen() == ["Q1", "A1", "Hi", "Hello", "Hi", "Hello", "Q2"]


def test_the_system_message_is_set_replaced_and_taken_away_past_the_window(database):
    memory, agent, seen = talk(database, lambda _: "A", max_turns=1)
    agent.run("Q", "t")
    for given, text in [(SystemMessage("One"), "One"), ("Two", "Two"), (None, None), ("Three", "Three")]:
        memory.system_message = given
        for _ in range(2):
            agent.run("Q", "t")
            assert seen() == [*filter(None, [text]), "Q"]
        assert memory.system_message == (text and SystemMessage(text))
        assert next(iter(memory))["content"] == (text or "Q")


def test_the_presets_prompt_and_the_system_message_are_sent_as_one(database):
    memory, agent, seen = talk(database, ["A"], prompt="You run the shop.")
    memory.system_message = "Be brief."
    agent.run("Q", "t")
    assert seen() == ["You run the shop.\n\nBe brief.", "Q"]


@pytest.mark.parametrize(
    "messages",
    [
        [HI],
        [HELLO],
        [HI, HI, HELLO],
        [HI, HELLO, HELLO],
        [HI, CALL],
        [RESULT],
        [HI, CALL, RESULT, CALL, RESULT, HELLO],
        [HI, AIMessage(" ")],
        [HI, HELLO, 7],
        [[HI, HELLO]],
        [RemoveMessage(id="x")],
    ],
)
def test_unpaired_messages_are_refused_on_the_spot_and_nothing_is_added(database, messages):
    for memory in (Memory(), AgentPipeline(database).memory("t")):
        with pytest.raises(InvalidInputError):
            memory.update(SystemMessage("Be brief."), *messages)
        assert list(memory) == []


def test_a_listed_memory_can_fill_another():
    memory, other = Memory(), Memory()
    memory.update(HI, CALL, RESULT, HELLO, SystemMessage("Be brief."))
    other.update(*memory)
    assert list(other) == list(memory)
    assert [message["role"] for message in other] == ["system", "user", "assistant", "tool", "assistant"]


def test_nothing_is_added_in_the_middle_of_a_run(database):
    def send() -> None:
        """Send."""

    memory, agent, _ = talk(database, [call("send")], [send])
    agent.run("Send it", "t")
    with pytest.raises(ThreadBusyError):
        memory.update(HI, HELLO)
    assert len(memory) == 2


@pytest.mark.parametrize("max_turns", [0, -1, 2.5, "5", True])
def test_max_turns_is_a_count(max_turns):
    with pytest.raises(InvalidInputError, match="max_turns"):
        Memory(max_turns)


def test_printing_gives_a_coloured_table_that_obeys_nothing_in_the_text(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    memory = Memory()
    memory.update(HumanMessage("\x1b[2J[bold]Hi"), CALL, RESULT, HELLO)
    assert "\x1b[34muser" in str(memory)
    assert 'weather(city="广州")' in str(memory).replace("\x1b[1m", "").replace("\x1b[0m", "")
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in str(memory)
    assert "\\x1b[2J[bold]Hi" in str(memory)
