import pytest
from hypothesis import given, settings, strategies as st
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage, ToolMessage

from signoff.llm.levels import LLMConfig
from signoff.llm.tokens import estimate_messages, estimate_text, truncate
from signoff.llm.window import fit, starts_turn
from signoff.testing import Endpoint, check_transcript
from tests.llm.support import model_of


def window(messages, context=32_000, *, max_turns=None, summary=None, measured=None, **options):
    model = model_of(LLMConfig("http://127.0.0.1/v1", "key", "m", context=context, **options))
    current = max(i for i, message in enumerate(messages) if starts_turn(message))
    return fit(messages, model, max_turns=max_turns, summary=summary, measured=measured, current=current)


def turn(number, size=100):
    called = AIMessage("", tool_calls=[{"id": f"c{number}", "name": "pay", "args": {}}])
    return [HumanMessage("茶" * size), called, ToolMessage("ok", tool_call_id=f"c{number}"), AIMessage("Done.")]


def turns(count, size=100):
    return [*(message for number in range(count) for message in turn(number, size)), HumanMessage("Next")]


@pytest.mark.parametrize(
    ("text", "real"),
    [
        ("The parcel left our warehouse on Tuesday and should arrive tomorrow. " * 20, 241),
        ("物流页面显示包裹已经离开杭州仓库，但之后就再也没有更新过。" * 20, 300),
        ('{"id": "6513270e-269e-0d37-f2a7-4de452e6b438", "total": 1249.95}, ' * 20, 741),
        ("def total(rows):\n    return sum(row.price * row.count for row in rows)\n\n" * 20, 360),
    ],
    ids=["English", "Chinese", "JSON", "code"],
)
def test_the_estimate_errs_high_but_not_wildly(text, real):
    """`real` is the count of DeepSeek V4's tokenizer."""
    assert real <= estimate_text(text) <= real * 2.4  # GPT-4's tokenizer takes twice as many for Chinese


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(min_size=1), st.integers(1, 60), st.integers(20, 300))
def test_truncation_fits_and_is_marked(piece, repeats, limit):
    text = piece * repeats
    cut = truncate(text, limit)
    assert estimate_text(cut) <= limit + 1
    if cut != text:
        kept = cut.rpartition("\n[truncated: ")[0]
        assert text.startswith(kept) and cut.endswith(f" {len(text) - len(kept)} more characters]")


def test_truncation_keeps_most_of_what_fits():
    assert 980 < estimate_text(truncate("many words " * 100_000, 1_000)) <= 1_001


def test_6000_chinese_characters_do_not_fit_3000_tokens():
    assert window([HumanMessage("茶" * 6_000)], 3_000) is None


def test_a_small_context_takes_what_fits_it():
    assert window([HumanMessage("茶" * 200)], 300) == 0


@pytest.mark.parametrize(("max_turns", "leaving"), [(1, 12), (2, 8), (3, 4), (4, 0), (9, 0)])
def test_max_turns_counts_the_current_turn(max_turns, leaving):
    assert window(turns(3), max_turns=max_turns) == leaving


def test_a_repair_request_starts_no_turn():
    messages = [
        *turn(0),
        HumanMessage("Fix it", additional_kwargs={"repair": True}),
        AIMessage("{}"),
        HumanMessage("Hi"),
    ]
    assert window(messages, max_turns=2) == 0


def test_a_leading_system_message_alone_is_no_reason_to_compact():
    assert window([SystemMessage("Mine."), *turns(1)], max_turns=2) == 0


def test_kept_system_messages_the_summary_and_the_answer_take_room():
    assert window(turns(4), 1_000) == 0
    assert window(turns(4), 1_000, summary="茶" * 400) > 0
    assert window(turns(4), 1_000, max_output_tokens=500) > 0
    assert window([SystemMessage("茶" * 990), *turns(1)], 1_000) is None


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 900), max_size=12), st.integers(100, 4_000))
def test_whole_turns_leave_and_what_stays_fits(sizes, context):
    messages = [*(message for number, size in enumerate(sizes) for message in turn(number, size)), HumanMessage("Hi")]
    leaving = window(messages, context)
    assert starts_turn(messages[leaving])
    check_transcript(messages[leaving:])
    assert sum(estimate_messages(messages[leaving:])) <= context
    if leaving:
        assert sum(estimate_messages(messages[leaving - 4 :])) > context * 7 / 8 - 100


def test_reported_usage_corrects_the_estimate_both_ways():
    assert window(turns(8), 1_000) > window(turns(8), 1_000, measured=(1_100, 660)) == 0
    assert window(turns(4), 1_000, measured=(600, 1_000)) > window(turns(4), 1_000) == 0


def test_a_low_report_says_nothing_about_a_new_message():
    assert window([*turn(0), HumanMessage("茶" * 1_100)], 1_000, measured=(200, 100)) is None


@pytest.mark.parametrize("reported", [0, 10, 100, 1_000_000])
def test_a_mocks_usage_changes_nothing(reported):
    assert window(turns(8), 1_000, measured=(1_100, reported)) == window(turns(8), 1_000) > 0


def test_a_high_report_ends_its_own_turn_but_not_the_thread():
    assert window(turn(0)[:3], 1_000, measured=(150, 1_500)) is None
    assert window(turns(1), 1_000, measured=(150, 3_900)) == 4


def test_a_summary_is_asked_for_within_the_context_and_is_bounded():
    with Endpoint(["长" * 5_000], "deepseek", context=2_048) as endpoint:
        model = model_of(endpoint.config(context=2_048))
        reply = model.summarize("Mei likes tea.", [*turns(300, 2_000), HumanMessage("Order 7 is late.")])
    [request] = endpoint.requests
    assert "tools" not in request and reply.estimate < 2_048 and reply.cost > 0
    assert "Mei likes tea." in request["messages"][1]["content"]
    assert "Order 7 is late." in request["messages"][1]["content"]
    assert estimate_text(reply.text) < 400
