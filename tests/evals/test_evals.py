import json
import sqlite3
import stat
import tempfile
from contextlib import closing, suppress
from decimal import Decimal
from pathlib import Path

import pytest
from sqlalchemy import text

from signoff import (
    AgentPipeline,
    AgentPreset,
    AgentPresetManager,
    ApprovalPolicy,
    Customer,
    CustomerManager,
    LLMApiConfig,
    LLMApiConfigManager,
    ToolContext,
    tool_registry,
)
from signoff.errors import (
    AgentPresetResolutionError,
    DatabaseOpenError,
    InvalidInputError,
    LLMInvocationError,
    OutcomeUnknownError,
)
from signoff.evals import Report, evaluate, load_suite
from signoff.evals.matching import matches, mentions
from signoff.testing import Endpoint, Say, ScriptedModel, call
from signoff.toolkits.shop import seed_shop, shop_preset
from signoff.tools.definition import define_tool

REFUND = call("refund_order", order_id=1)


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch, request):
    """Where copies go. However an eval ends, none is left."""
    for name in {"database", "postgres_database"}.intersection(request.fixturenames):
        request.getfixturevalue(name)  # first, since a server keeps its files in the usual place
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


@pytest.fixture
def shop(sqlite_database):
    seed_shop(sqlite_database)
    return sqlite_database


def suite(*cases, **more):
    named = [{"name": f"case-{n}", "input": "Go on.", "expect": {}, **case} for n, case in enumerate(cases or [{}], 1)]
    return {"preset": "shop", "cases": named, **more}


def own(*tools, **settings):
    preset = {"apid": "own", "prompt": "", "llm_level": 1, "tools": list(tools), **settings}
    return {"preset": preset, "start": "empty"}


def attempt(cases, replies, database=None, **options):
    return evaluate(cases, database, llm_client=ScriptedModel(replies), **options).cases[0].attempts[0]


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return list(connection.iterdump())


def test_each_attempt_starts_afresh_and_the_database_is_never_changed(shop, scratch_folder):
    AgentPipeline(shop).call("shop", "refund_order", {"order_id": 2})  # an open approval of the user's own
    before, modes = dump(shop), set()

    def reply(messages):
        if messages[-1].type == "tool":
            return "Done."
        for folder in scratch_folder.iterdir():
            with suppress(FileNotFoundError):  # another attempt has just ended
                if (copy := folder / "scratch.sqlite").stat().st_size:
                    modes.add((stat.S_IMODE(folder.stat().st_mode), stat.S_IMODE(copy.stat().st_mode)))
        return REFUND

    rows = [
        {"table": "shop_refund", "where": {"amount": 129}, "count": 1},
        {"table": "shop_refund", "where": {"order_id": 2}, "count": 0},
        {"table": "customer", "has": {"name": "X"}},
    ]
    case = {"setup": "UPDATE customer SET name = 'X'", "expect": {"approvals": "refund_order", "rows": rows}}
    report = evaluate(suite(case), shop, k=4, jobs=2, llm_client=ScriptedModel(reply))
    assert [each.failures for each in report.cases[0].attempts] == [[]] * 4
    assert modes == {(0o700, 0o600)}
    assert dump(shop) == before


@pytest.mark.parametrize("start", ["copy", "empty"])
def test_an_sdk_database_is_not_migrated(sdk_database, start):
    before = Path(sdk_database).read_bytes()
    assert attempt(suite(**own() | {"start": start}), "Hello.", sdk_database).passed
    assert Path(sdk_database).read_bytes() == before


def test_a_setup_cannot_reach_another_file(shop):
    with pytest.raises(InvalidInputError, match="'case-1' has a setup that fails: too many attached"):
        attempt(suite({"setup": f"ATTACH '{shop}' AS real; DELETE FROM real.shop_refund"}), [], shop)


def test_the_sample_shop_takes_only_presets_and_levels_from_the_database(database):
    CustomerManager(database).add_customer(Customer(name="Real"))
    AgentPresetManager(database).add_agent_preset(AgentPreset(**shop_preset().model_dump() | {"prompt": "Ours."}))
    with Endpoint(
        [Say(calls=[REFUND], input_tokens=90, output_tokens=10), Say("Ok", input_tokens=195, output_tokens=5)]
    ) as endpoint:
        config = endpoint.config()
        prices = {"prices": {"input": 1000, "output": 2000}, "currency": "CNY"}
        level = LLMApiConfig(level=2, base_url=config.base_url, api_key="secret-key", model_name="m", options=prices)
        LLMApiConfigManager(database).upsert_config(level)
        report = evaluate("shop", database, only="refund-in-full", llm_level=2)
    assert endpoint.requests[0]["messages"][0]["content"] == "Ours."
    score = report.score
    assert (score.pass_rate, score.tokens, score.cost, score.currency) == (1, 300, Decimal("0.315"), "CNY")
    assert "secret-key" not in report.model_dump_json()
    assert AgentPipeline(database).runs() == []


def test_a_server_or_a_missing_file_is_not_copied(tmp_path, postgres_database):
    with pytest.raises(InvalidInputError, match="only a SQLite file"):
        attempt(suite(), [], postgres_database)
    with pytest.raises(DatabaseOpenError, match="no database at"):
        attempt("shop", [], tmp_path / "typo.sqlite")
    assert not (tmp_path / "typo.sqlite").exists()


def test_external_tools_run_only_when_asked():
    sent = []

    def notify(text: str):
        sent.append(text)
        return "really sent"

    def play(case, **options):
        replies = [call("notify", text="hi"), lambda messages: messages[-1].text]
        found = attempt(suite(case, **own("notify")), replies, tools=[notify], **options)
        return found.answer, found.approvals, len(sent)

    assert play({}) == ("done", ["notify"], 0)
    assert play({"stubs": {"notify": {"id": 7}}}) == ('{"id":7}', ["notify"], 0)
    assert play({}, live=["notify"]) == ("really sent", ["notify"], 1)


def test_a_follow_up_is_stubbed_though_the_preset_does_not_list_it(monkeypatch):
    sent = []

    def refund(ctx: ToolContext):
        ctx.after_commit("notify")

    def notify():
        sent.append(1)

    def play(case, **options):
        tools = [define_tool(refund, effect="database")]
        assert attempt(suite(case, **own("refund")), [call("refund"), "Done."], tools=tools, **options).passed
        return len(sent)

    monkeypatch.setitem(tool_registry._values, "notify", define_tool(notify))
    assert [play({}), play({"stubs": {"notify": "ok"}}), play({}, live="notify")] == [0, 0, 1]


def test_a_live_call_of_unknown_outcome_is_not_repeated():
    tries = []

    def notify():
        tries.append(1)
        raise OutcomeUnknownError("The line went dead.")

    assert attempt(suite(**own("notify")), [call("notify"), "Unsure."], tools=[notify], live="notify").passed
    assert tries == [1]


def test_the_approver_meets_roles_and_quorums_and_picks_calls_by_their_arguments(shop):
    preset = shop_preset()
    preset.approvals = {"refund_order": ApprovalPolicy("single", role="finance", quorum=2)}
    approver = [
        {"when": {"order_id": 1}, "verdict": "reject"},
        {"when": {"order_id": 2}, "verdict": "edit", "args": {"amount": 5}},
    ]
    refunded = {1: 0, 2: 5, 4: 266.4}
    rows = [{"table": "shop_order", "where": {"id": key}, "has": {"refunded": sum}} for key, sum in refunded.items()]
    cases = suite({"approver": approver, "expect": {"rows": rows, "approvals": ["refund_order"] * 3}})
    replies = [[call("refund_order", order_id=key) for key in refunded], "Done."]
    assert attempt(cases, replies, shop, preset=preset).failures == []


def test_an_impossible_edit_or_an_endless_question_fails_the_attempt(shop):
    edit = {"approver": {"verdict": "edit", "args": {"amount": 999}}}
    assert "only 129.00 left" in attempt(suite(edit), [REFUND], shop).failures[0]

    def dice(ctx: ToolContext):
        decisions = ctx.session.scalar(text("SELECT count(*) FROM signoff_decisions"))  # each approval changes it
        CustomerManager().add_customer(Customer(name=str(decisions)))

    found = attempt(suite(**own("dice")), [call("dice")], tools=[define_tool(dice, effect="database")])
    assert "again and again" in found.failures[0]


def test_a_case_can_stop_at_the_question(shop):
    rows = {"table": "shop_order", "where": {"id": 1}, "has": {"status": "paid"}}
    expect = {"status": "awaiting_approval", "approvals": ["refund_order"], "rows": rows}
    assert attempt(suite({"expect": expect}), [REFUND], shop).failures == []


@pytest.mark.parametrize(
    ("expect", "failure"),
    [
        ({"status": "cancelled"}, "status: completed, not cancelled."),
        ({"calls": ["refund_order", "get_order"]}, "calls: get_order() is missing or out of order."),
        ({"calls": {"tool": "get_order", "args": {"order_id": 2}}}, "calls: get_order(order_id=2) is missing"),
        ({"never_calls": "get_order"}, "calls: get_order(order_id=1) must never be called."),
        ({"approvals": []}, "approvals: asked refund_order(order_id=1,"),
        ({"approvals": {"tool": "refund_order", "tier": "batch"}}, "approvals: asked"),
        ({"rows": {"table": "shop_refund", "where": {"amount": 19.9}, "count": 0}}, "rows: shop_refund where"),
        ({"rows": {"table": "shop_order", "where": {"id": 99}, "has": {"cid": 1}}}, "rows: shop_order where"),
        ({"rows": {"table": "shop_order", "has": {"status": "refunded"}}}, 'rows: shop_order: has {"status":'),
        ({"answer_has": [["sorry", 12]]}, 'answer: it lacks "sorry" or 12.'),
        ({"answer_lacks": "REFUNDED"}, 'answer: it has "REFUNDED".'),
        ({"output": {"ok": True}}, "output: null"),
    ],
)
def test_each_check_fails_in_its_own_words(shop, expect, failure):
    [found] = attempt(
        suite({"expect": expect}), [call("get_order", order_id=1), REFUND, "Refunded 129."], shop
    ).failures
    assert found.startswith(failure)


def test_a_structured_answer_is_checked():
    schema = {"type": "object", "properties": {"mood": {"type": "string"}, "score": {"type": "number"}}}
    cases = suite({"expect": {"output": {"mood": "calm"}}}, **own(output_schema=schema))
    assert attempt(cases, ['{"mood": "calm", "score": 1}']).failures == []


def test_values_match_by_meaning():
    assert matches(Decimal("19.9"), "19.90") and matches("20", 20.0) and matches(False, 0)
    assert matches({"tags": ["b", "a"]}, '{"tags": ["a", "b"], "more": 1}')
    assert matches([{}, {"sku": "A"}], [{"sku": "A"}, {"sku": "B"}])
    assert matches(["a@example.com"], "a@example.com") and matches("a@example.com", ["a@example.com"])
    assert matches(None, "null") and not matches([], None) and not matches("a", ["a", "b"])
    assert not any(matches(*pair) for pair in [("007", "7"), (0, None), (0, ""), (["a"], ["a", "a"]), (True, 2)])
    assert all(mentions(text, Decimal(1290)) for text in ("¥1,290.00.", "共1290元", "１２９０", "3，1290"))
    assert not any(mentions(text, Decimal(129)) for text in ("1290", "129.5", "1,129", "0.129"))


@pytest.mark.parametrize(
    ("case", "problem"),
    [
        ({"expct": {}}, "case 'case-2': unknown key 'expct'. Did you mean 'expect'"),
        ({"expect": {"aprovals": []}}, "case 'case-2', expect: unknown key 'aprovals'. Did you mean 'approvals'"),
        ({"expect": {"calls": {"tool": "get_order", "arg": {}}}}, "case 'case-2', expect.calls.0: unknown key 'arg'"),
        ({"expect": {"status": "done"}}, "case 'case-2', expect.status"),
        ({"input": " "}, "case 'case-2', input"),
        ({"approver": {"verdict": "edit"}}, "case 'case-2', approver.0: `args` go with"),
        ({"name": "case-1"}, "2 cases are named 'case-1'"),
        ({"expect": {"never_calls": "refund_ordr"}}, "'case-2' names 'refund_ordr'.*Did you mean 'refund_order'"),
        ({"expect": {"never_calls": {"tool": "get_order", "args": {"id": 1}}}}, "no such argument of get_order"),
        ({"approver": {"tool": "refund", "verdict": "reject"}}, "'case-2' names 'refund'"),
        ({"approver": {"when": {"order": 1}, "verdict": "reject"}}, "'case-2' names 'order'"),
        ({"stubs": {"mail": ""}}, "'case-2' names 'mail'"),
        ({"expect": {"rows": {"table": "shop_refunds", "count": 0}}}, "Did you mean 'shop_refund'"),
        ({"expect": {"rows": {"table": "shop_order", "where": {"state": 1}}}}, "no such column of shop_order"),
        ({"setup": "UPDATE nowhere SET a = 1"}, "'case-2' has a setup that fails: no such table"),
    ],
)
def test_a_mistake_in_a_case_is_named_before_the_model_is_called(shop, case, problem):
    model = ScriptedModel([])
    with pytest.raises(InvalidInputError, match=problem):
        evaluate(suite({}, case), shop, llm_client=model)
    assert model.requests == []


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("a.toml", "preset = ", "Cannot read the cases"),
        ("a.json", "[]", "at the top"),
        ("a.json", '{"preset": "shop", "cases": []}', "cases: List should have at least 1"),
        ("a.json", '{"preset": "shop", "cases": [1]}', "case number 1"),
        ("a.toml", 'preset = "shop"\n[[case]]', "Did you mean 'cases'"),
        (
            "a.toml",
            'cases = []\n[preset]\napid = "a"\nprompt = ""\nllm_level = 9',
            "preset.llm_level: there is no level",
        ),
        ("a.yaml", "", "not a .toml or .json file"),
    ],
)
def test_a_bad_file_is_explained(tmp_path, name, text, problem):
    (tmp_path / name).write_text(text)
    with pytest.raises(InvalidInputError, match=problem):
        load_suite(tmp_path / name)


def test_a_file_saved_with_a_byte_order_mark_loads(tmp_path):
    (tmp_path / "茶.json").write_text(json.dumps(suite({"input": "你好"}), ensure_ascii=False), encoding="utf-8-sig")
    loaded = load_suite(tmp_path / "茶.json")
    assert (loaded.name, loaded.cases[0].input) == ("茶", ["你好"])


def test_no_model_is_an_error_and_not_a_score():
    with pytest.raises(AgentPresetResolutionError, match="level 1"):
        evaluate("shop")
    model = ScriptedModel(lambda messages: ValueError("bad key"))
    with pytest.raises(LLMInvocationError, match=r"first 3 cases.*bad key"):
        evaluate("shop", llm_client=model)
    assert len(model.requests) == 3


def scored(*answers, k=1, **options):
    cases = suite(*[{"expect": {"answer_has": "yes"}}] * (len(answers) // k), **own())
    return evaluate(cases, k=k, llm_client=ScriptedModel(answers), **options)


def test_pass_rate_counts_attempts_and_pass_k_counts_cases():
    report = scored("yes", "yes", "yes", "no", ValueError("down"), "no", k=2)
    score = report.score
    assert (score.pass_rate, score.pass_k, score.model_errors, score.cost) == (3 / 6, 1 / 3, 1, None)
    assert (report.passed(), report.passed(0.5), report.passed(0.51)) == (False, True, False)


def test_a_saved_report_is_a_baseline_whatever_its_k(tmp_path):
    path = tmp_path / "report.json"
    earlier = scored("yes", "no", "yes", "yes", "no", "no", k=2)
    earlier.save(path)
    assert (Report.load(path), stat.S_IMODE(path.stat().st_mode)) == (earlier, 0o600)
    later = scored("yes", "no", "no", "no", baseline=path)
    changed = later.comparison
    assert (changed.better, changed.worse, changed.added) == (["case-1"], ["case-2"], ["case-4"])
    assert (changed.before.pass_rate, changed.after.pass_rate, later.passed()) == (1 / 2, 1 / 3, False)
    assert scored("yes", "yes", "no", baseline=path).passed()
    with pytest.raises(InvalidInputError, match="none of these cases"):
        evaluate("shop", baseline=path)
