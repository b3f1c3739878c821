"""The list of runs, and one run's page."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from signoff import AgentPipeline
from signoff.testing import Endpoint, Say, call
from tests.server.console.bank import TOOLS
from tests.server.console.browsing import OPEN, PHONE, everywhere, follow, press
from tests.server.harness import PAY, eventually


def test_runs_are_searched_charted_and_replayed_on_their_graph(visit, mei, sam):
    sam.say("a", "hello")
    sam.say("b", 'look {"name": "tea"}')
    page = visit(mei, "runs")
    expect(page.locator(".runs tbody tr")).to_have_count(2)
    tokens = sam.get("/api/usage").json()[-1]["usage"]["total_tokens"]
    expect(page.locator(f'.bar[aria-label$=": {tokens}"]')).to_have_count(1)
    page.get_by_role("searchbox").fill("TEA")
    expect(page.locator(".runs tbody tr")).to_have_count(1)
    page.locator(".runs a").click()
    visited = page.locator(".node.visited")
    expect(visited).to_have_count(6)
    assert set(visited.all_text_contents()) == {"start", "budget", "llm", "tools", "completed", "end"}
    page.get_by_role("slider").fill("2")
    expect(page.locator(".node.current")).to_have_text("llm")
    expect(page.locator(".tool")).to_have_count(0)
    press(page, "Replay")
    expect(page.locator(".tool")).to_have_count(1)


@everywhere
def test_an_approver_retries_and_cancels_the_runs_of_others(visit, mei, sam, pipeline):
    run_id = sam.say("t", f"flaky\n{PAY}")[0].event["run_id"]
    page = visit(mei, f"runs/{run_id}")
    press(page, "Try again")
    expect(page.locator(OPEN)).to_be_visible()
    press(page, "Cancel the run")
    expect(page.locator(".facts .pill, .card .chips")).to_have_text(["Cancelled", "Cancelled"])
    pipeline.agent("bank").run(PAY, "outside")
    page.evaluate("location.hash = '#/chat/outside'")
    press(page.locator(".read-only"), "Cancel the run")
    eventually(lambda: pipeline.status("outside").status == "cancelled")


def test_a_replay_shows_each_approval_as_it_was_and_offers_no_vote(visit, mei, sam):
    asked = sam.ask("t", 'refund {"amount": 4}')
    edited = mei.post(f"/api/approvals/{asked['id']}/approve", json={"args": {"amount": 3}}).json()
    mei.post(f"/api/approvals/{edited['id']}/approve")
    kinds = [frame.event["type"] for frame in sam.events("t")]
    page = visit(mei, f"runs/{asked['run_id']}")
    expect(page.locator(".card .chips")).to_have_text("Written")
    for kind, shown in [
        ("approval_requested", ["Refund 4 for tea"]),
        ("approval_decided", ["Refund 4 for tea", "Replaced by an edit", "amount 4 → 3"]),
        ("tool_start", ["Refund 3 for tea", "Approved, waiting", "amount 4 → 3"]),
        ("tool_end", ["Refund 3 for tea", "Written", "amount 4 → 3"]),
    ]:
        page.get_by_role("slider").fill(str(kinds.index(kind) + 1))
        expect(page.locator(".card :is(h2, .chips .pill, .edit)")).to_have_text(shown)
        expect(page.locator(".card footer button")).to_have_count(0)


def test_the_list_stays_true_and_keeps_its_filter_pages_and_place(visit, mei, pipeline):
    agent = pipeline.agent("bank")
    for text in ("coffee", *(f"tea {n}" for n in range(54))):
        agent.run(text)
    page = visit(mei, "runs")
    rows, oldest = page.locator(".runs tbody tr"), page.get_by_role("link", name="tea 0")
    with page.expect_response("**/runs?search=tea*"):
        page.get_by_role("searchbox").fill("tea")
    press(page, "Show more")
    for come_back in (page.go_back, page.get_by_role("main").get_by_role("link", name="Runs").click):
        follow(oldest)
        expect(page.get_by_role("slider")).to_be_visible()
        come_back()
        expect(oldest).to_be_in_viewport()
    page.reload()
    expect(oldest).to_be_in_viewport()
    expect(page.get_by_role("searchbox")).to_have_value("tea")
    expect(rows).to_have_count(54)
    [asked] = agent.run(f"tea\n{PAY}").approvals
    expect(rows.first).to_contain_text("Awaiting approval")
    mei.post(f"/api/approvals/{asked.id}/approve")
    expect(rows.first.locator(".pill")).to_have_text(["Completed", "1 done"])


def test_exact_times_and_a_days_spending_need_no_mouse(visit, mei):
    started = datetime.fromisoformat(mei.say("t", "hello")[-1].event["result"]["started_at"])
    page = visit(mei, "runs", timezone_id="UTC", **PHONE)
    expect(page.locator(".runs time")).to_have_text(f"{started:%b} {started.day}, {started:%H:%M:%S}")
    days = page.locator(".bar")
    days.nth(3).tap()
    expect(page.locator(".reading")).to_have_text(days.nth(3).get_attribute("aria-label"))
    page.locator(".bars").press("ArrowRight")
    expect(page.locator(".reading")).to_have_text(days.nth(4).get_attribute("aria-label"))


def test_runs_are_filtered_by_person_and_date(visit, mei, sam):
    sam.say("a", "from sam")
    mei.say("b", "from mei")
    page, today = visit(mei, "runs", timezone_id="UTC"), datetime.now(UTC).date()
    for label, value, found in [
        ("Asked by", "sam", ["from sam"]),
        ("To", today - timedelta(days=2), []),
        ("To", today, ["from sam"]),
        ("From", today + timedelta(days=1), []),
    ]:
        page.get_by_label(label, exact=True).fill(str(value))
        expect(page.locator(".runs a")).to_have_text(found)


def test_known_costs_are_shown_by_currency_and_alike_everywhere(visit, mei, location):
    paid = {"input_tokens": 1_000, "output_tokens": 0}
    replies = [Say(calls=[call("look", name="tea")], **paid), Say("No usage.", input_tokens=0), Say("Hello.", **paid)]
    with Endpoint(replies) as endpoint:
        for currency in ("USD", "EUR"):
            model = endpoint.config(prices={"input": 1_000, "output": 0}, currency=currency)
            AgentPipeline(location, llm_client=model, tools=TOOLS).agent("bank").run("Hi", currency)
    page = visit(mei, "runs")
    expect(page.locator(".figures dd").first).to_have_text("at least €1.00 + $1.00")
    expect(page.locator(".runs td:nth-child(5)")).to_have_text(["€1.00", "at least $1.00"])
    page.locator(".runs a").last.click()
    for part in (".facts", ".turn > footer"):
        expect(page.locator(part)).to_contain_text("at least $1.00")
