import asyncio

from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from signoff import open_database
from signoff.persistence.serializer import MessageSerializer


def test_the_saver_passes_langgraphs_conformance_suite(database):
    @checkpointer_test(name="signoff")
    async def saver():
        yield open_database(database).checkpointer

    report = asyncio.run(validate(saver))
    assert report.passed_all_base(), report.to_dict()


def test_messages_are_stored_in_langgraphs_own_format():
    checkpoint = {"channel_values": {"messages": [HumanMessage("你好", id="1"), AIMessage("Hi", id="2")], "n": 1}}
    assert MessageSerializer().dumps_typed(checkpoint) == JsonPlusSerializer().dumps_typed(checkpoint)


def test_changing_a_message_in_place_changes_nothing_that_was_stored():
    serializer, message = MessageSerializer(), AIMessage("", tool_calls=[{"name": "a", "args": {"n": 1}, "id": "c"}])
    before = serializer.dumps_typed([message])
    assert serializer.loads_typed(before)[0] is message
    message.tool_calls[0]["args"]["n"] = 2
    after = serializer.dumps_typed([message])
    assert [serializer.loads_typed(stored)[0].tool_calls[0]["args"]["n"] for stored in (before, after)] == [1, 2]
