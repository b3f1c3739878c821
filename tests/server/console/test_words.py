"""Both languages, and users' text."""

import re
from collections import Counter
from pathlib import Path

from playwright.sync_api import expect
from pydantic_core._pydantic_core import list_all_errors

import signoff.server
from signoff import Gate, Rule
from signoff.gate.approvals.notes import NOTES
from signoff.gate.changes.differences import Difference
from signoff.gate.receipts.side_effects import in_rows
from tests.server.console.browsing import PHONE, press, write
from tests.server.harness import TOOLS, eventually


def test_text_stays_text_and_fits_a_dark_chinese_phone(visit, mei):
    markup = "<img src=x onerror=alert(1)><b>"
    mei.ask("<b>t", f'{markup}\npay {{"amount": 1, "memo": "{markup}\\u202e{"x" * 300}"}}')
    page = visit(mei, locale="zh-CN", color_scheme="dark", **PHONE)
    expect(page.locator(".change")).to_contain_text(f"{markup}\\u202exxx")
    expect(page.get_by_role("button", name="批准", exact=True)).to_be_visible()
    for path, ready in [("inbox", ".card"), ("chat/%3Cb%3Et", ".said"), ("runs", ".runs"), ("history", ".history")]:
        page.evaluate("path => { location.hash = path }", f"#/{path}")
        expect(page.locator(ready)).to_contain_text(markup)
        assert page.locator("main img, main b").count() == 0
        assert page.evaluate("[...document.querySelectorAll('html, main')].every(e => e.scrollWidth <= 360)"), path
    background = "getComputedStyle(document.documentElement).backgroundColor"
    dark = page.evaluate(background)
    press(page, "切换浅色或深色")
    press(page, "English")
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    assert page.evaluate(background) != dark


def test_both_languages_have_every_phrase():
    static = Path(signoff.server.__file__).parent / "static"
    english, chinese = (
        set(re.findall(r'^  "?([\w.]+?)(?:\.one)?"?:', (static / f"words/{name}.js").read_text("utf-8"), re.MULTILINE))
        for name in ("en", "zh")
    )
    own = [file for file in static.rglob("*.js") if file.parent.name != "vendor"]
    used = {key for file in own for key in re.findall(r'\bt\("([\w.]+)"', file.read_text("utf-8"))}
    assert used and used <= english == chinese
    assert {f"difference.{kind}" for kind in Difference.model_json_schema()["properties"]["kind"]["enum"]} <= english
    assert {f"note.{name}" for name in NOTES if not name.startswith("edited")} <= english


def test_notes_outcomes_and_errors_are_in_chinese_and_a_rules_own_reason_stays(visit, mei, sam, location, pipeline):
    Gate(location, TOOLS, rules=[Rule("single", tool="pay", reason="付款须复核")]).request(
        "pay", {"amount": 1}, key="k"
    )
    sam.say("t", "flaky")
    doomed = sam.ask("u", 'wire {"to": "nowhere"}')
    mei.post(f"/api/approvals/{doomed['id']}/approve")
    eventually(lambda: len(mei.items("/api/approvals")) == 2)
    stale = sam.ask("v", 'move {"customer": 2}')
    write(pipeline, "DELETE FROM invoice WHERE id = 53")
    write(pipeline, "UPDATE invoice SET customer = 4 WHERE id = 7")
    mei.post(f"/api/approvals/{stale['id']}/approve")
    page = visit(mei, locale="zh-CN")
    expect(page.locator(".outcome")).to_contain_text(["付款须复核", "此操作可能已经执行", "情况发生了变化"])
    differences = ["invoice 7：customer 在批准时是 3，现在是 4", "invoice 53：原本要更新的一行，现在不会更新"]
    expect(page.locator(".notice li")).to_have_text(differences)
    expect(page.locator(".change:has(mark)")).to_have_text([re.compile("id 7.*批准时：3")])
    for path, text in [("inbox", "操作已发出"), ("chat/t", "模型没有作出回答"), ("runs/none", "内容不存在")]:
        page.evaluate("path => { location.hash = path }", f"#/{path}")
        expect(page.locator("main")).to_contain_text(text)
        assert not re.search("[A-Za-z]{2,} [a-z]{2,} [a-z]{2,}", page.locator("main").inner_text()), path


def test_a_refused_edit_and_the_rows_of_an_undo_are_in_chinese(visit, mei, pipeline):
    mei.ask("t", 'refund {"amount": 4}')
    page = visit(mei, locale="zh-CN")
    press(page, "修改")
    for amount, said in [("1.5", "amount：必须是整数"), ("99", "工具的答复：Only 10 is left to refund.")]:
        page.get_by_label("amount").fill(amount)
        page.get_by_label("amount").press("Enter")
        only_that = re.compile(f"^这些参数[^a-z]*{said}[^a-z]*$")
        expect(page.locator(".card > .problem")).to_have_text(only_that, use_inner_text=True)

    asked = pipeline.gate.request("reprice", {"price": 12}, key="k")
    pipeline.approvals.approve(asked.approval.id, by="mei")
    receipt = pipeline.gate.resume("k").receipt
    write(pipeline, "UPDATE item SET price = 13, label = 'mate'")
    page.evaluate("id => { location.hash = `#/changes/${id}` }", receipt.id)
    press(page, "撤销")
    expect(page.locator(".notice li")).to_have_text("item (id=1)：price 已有改动")
    write(pipeline, "UPDATE item SET price = 12")
    press(page, "撤销")
    expect(page.locator(".notice li")).to_have_text("item (id=1)：其他列已有改动")

    script = """async ([rows, counts]) => {
        const main = document.querySelector("script[type=module]").src;
        const { rowList, rowCounts } = await import(new URL("parts/details.js", main));
        return [...[...rowList(rows).children].map((line) => line.textContent), rowCounts(counts)];
    }"""
    rows = 'Lost: a (k="x) exists again; y. z") has been deleted; b (i=1, j=2) fails with: no; and 1,200 more. Undo it.'
    assert page.evaluate(script, [rows, in_rows(Counter({"a.b": 1, "c": 1500}))]) == [
        *('a (k="x) exists again; y. z")：已被删除', "b (i=1, j=2)：被数据库拒绝", "另有 1,200 项"),
        "a.b（1 行）, c（1,500 行）",
    ]


def test_the_phrases_that_are_patterns_match_the_servers_sentences():
    package = Path(signoff.__file__).parent
    english = (package / "server/static/words/en.js").read_text("utf-8").partition("also patterns")[2]
    files = (*package.glob("gate/receipts/*.py"), package / "gate/approvals/edits.py", *package.glob("tools/*.py"))
    pydantic = (f'"{error["message_template_python"]}"' for error in list_all_errors())
    sentences = "".join([*(file.read_text("utf-8") for file in files), *pydantic])
    singular = sentences.replace("{min_length}", "1").replace("{expected_plural}", "")
    sentences = singular + sentences.replace("{expected_plural}", "s")
    phrases = re.findall(r': "(.+)",$', english, re.MULTILINE)
    assert len(phrases) > 30
    for phrase in phrases:
        assert re.search('"' + ".+".join(map(re.escape, phrase.split("{gap}"))) + '"', sentences), phrase
