"""Receipts: finding, exporting and undoing committed writes."""

import csv
import re
from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from tests.server.console.browsing import everywhere, press, write


@pytest.fixture
def commit(pipeline):
    def commit(tool, args, user="sam", by="mei"):
        asked = pipeline.gate.request(tool, args, key=f"{tool} {args}", user=user)
        pipeline.approvals.approve(asked.approval.id, by=by)
        return pipeline.gate.resume(asked.key).receipt

    return commit


def test_a_written_card_shows_its_rows_as_they_were_committed(visit, mei, pipeline):
    mei.ask("t", 'count {"amount": 5}')
    page = visit(mei, "chat/t")
    expect(page.locator(".card tbody tr")).to_have_text([re.compile("1015$")])
    write(pipeline, "UPDATE item SET price = 100")
    press(page, "Approve")
    expect(page.locator(".changes h3")).to_have_text("Wrote 1 row")
    expect(page.locator(".card tbody tr")).to_have_text([re.compile("100105$")])
    expect(page.locator(".follow-ups li")).to_contain_text('wire to: "the auditor"')
    expect(page.locator(".follow-ups .pill")).to_have_text("Done")
    page.get_by_role("link", name="Open the change").click()
    expect(page.locator(".facts")).to_contain_text("Asked bymeiApproved bymei")
    press(page, "Undo")
    expect(page.locator(".notice")).to_contain_text("It cannot take back what followed the write: wire.")


def test_a_card_stays_to_say_that_a_follow_up_failed_and_its_receipt_keeps_up(visit, mei, pipeline):
    mei.ask("t", 'remit {"calls": [["crash", {"key": "k"}], ["wire", {"to": "nowhere"}]]}')
    page = visit(mei)
    press(page, "Approve")
    card, states = page.locator(".card").first, page.locator(".follow-ups .pill")
    expect(states).to_have_text(["Failed", "Needs approval"])
    expect(card.get_by_role("button", name="Dismiss")).to_be_visible()
    card.get_by_role("link", name="Open the change").click()
    expect(page.locator(".facts")).to_be_visible()
    [unknown] = pipeline.approvals.pending()
    expect(page.get_by_role("link", name="Open its approval")).to_have_attribute("href", f"#/inbox/{unknown.id}")
    pipeline.approvals.reject(unknown.id, by="mei")
    expect(states).to_have_text(["Failed", "Outcome unknown"])


def test_changes_are_found_by_person_tool_table_row_and_date_and_exported(visit, mei, commit):
    commit("reprice", {"price": 12}, user="ann")
    commit("move", {"customer": 2}, by="kim")
    commit("pay", {"amount": 5})
    page = visit(mei, "changes", timezone_id="UTC")
    tools, today = page.locator(".list code"), datetime.now(UTC).date()
    for filters, found in [
        ({"Asked by": "ann"}, ["reprice"]),
        ({"Approved by": "kim"}, ["move"]),
        ({"Tool": "pay"}, ["pay"]),
        ({"Table": "invoice", "Row": "id=54"}, []),
        ({"Table": "invoice", "Row": "7"}, ["move"]),
        ({"From": str(today + timedelta(days=1))}, []),
        ({"From": str(today - timedelta(days=1)), "To": str(today)}, ["pay", "move", "reprice"]),
        ({"Table": "item"}, ["reprice"]),
    ]:
        for label in ("Asked by", "Approved by", "Tool", "Table", "Row", "From", "To"):
            page.get_by_label(label, exact=True).fill(filters.get(label, ""))
        expect(tools).to_have_text(found)
    page.reload()
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    exported = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [(line["tool"], line["table"]) for line in exported] == [("reprice", "item")]
    page.get_by_label("Row").fill("price=12")
    expect(page.get_by_role("alert")).to_contain_text("the whole of its key")
    expect(tools).to_be_hidden()


@everywhere
def test_an_undo_is_asked_for_and_approved_and_one_that_would_lose_later_work_is_refused(visit, mei, commit, pipeline):
    first, second = (commit("reprice", {"price": price}) for price in (12, 14))
    page = visit(mei, f"changes/{first.id}")
    press(page, "Undo")
    expect(page.locator(".notice")).to_contain_text("would lose work that was done since")
    expect(page.locator(".notice li")).to_have_text("item (id=1) has changed in price")
    page.evaluate("id => { location.hash = `#/changes/${id}` }", second.id)
    expect(page.locator(".notice")).to_have_count(0)
    press(page, "Undo")
    expect(page.locator(".card h2")).to_contain_text("Undo reprice")
    expect(page.locator(".card tbody tr")).to_have_text(["price1412"])
    press(page, "Approve")
    expect(page.locator(".card .chips")).to_have_text("Written")
    page.get_by_role("link", name="See the change that it undoes").click()
    expect(page.locator(".facts .pill")).to_have_text("Undone")
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)
    with pipeline.database.read() as sql:
        assert sql.execute("SELECT price FROM item").fetchall()[0][0] == 12
