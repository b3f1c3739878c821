// One committed write: who asked and who approved, its rows as they were committed, and Undo.

import { get, keepFresh, post, report } from "../lib/api.js";
import { backLink, button, fill, h, link } from "../lib/dom.js";
import { cells, pill, visible, when } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { Place } from "../lib/place.js";
import { t } from "../lib/words.js";
import { followUpsOf } from "../parts/background.js";
import { ROWS_AT_ONCE, rowsOf } from "../parts/changes.js";
import { rowList } from "../parts/details.js";
import { notice, technical, toolName } from "../parts/outcome.js";

export async function receiptPage(signal, id) {
  const path = `receipts/${encodeURIComponent(id)}`;
  let receipt = await get(path, { limit: ROWS_AT_ONCE }, signal);
  const [changes, heading, rows, refusal] = [receipt.changes, h("div"), h("section.changes"), h(".outcome")];
  const followUps = h("div", { hidden: !receipt.follow_ups.length });
  let { next } = receipt;
  const more = button(".more", null, t("more"), () => showMore().catch(report));

  function drawRows() {
    fill(rows, rowsOf("rows.committed", changes, receipt.counts));
    more.hidden = next === null;
  }

  async function showMore() {
    const offset = next;
    const page = await get(path, { limit: ROWS_AT_ONCE, offset }, signal);
    if (offset !== next) return;
    changes.push(...page.changes);
    next = page.next;
    drawRows();
  }

  /** Asking again after a lost reply joins the same undo. */
  async function undo(keep) {
    if (page.ariaBusy === "true") return;
    page.ariaBusy = true;
    try {
      const call = await post(`${path}/undo`, { keep });
      if (!call.approval) fill(refusal, refusalOf(call, Object.keys(receipt.counts), keep, undo));
      else if (!signal.aborted) location.hash = link("inbox", call.approval.id);
    } catch (error) {
      const text = error.unanswered ? t("error.unanswered") : error.message;
      fill(refusal, notice("bad", null, h("p", text), technical(error.detail)));
    }
    page.ariaBusy = false;
  }

  const drawFollowUps = () => fill(followUps, followUpsOf(receipt, receipt.follow_up_outcomes));

  async function refresh() {
    const known = receipt;
    receipt = await get(path, { limit: 1 }, signal);
    if (receipt.undone_by !== known.undone_by) fill(heading, summary(receipt, undo));
    if (stringify(receipt.follow_up_outcomes) !== stringify(known.follow_up_outcomes)) drawFollowUps();
  }

  fill(heading, summary(receipt, undo));
  drawRows();
  drawFollowUps();
  keepFresh(refresh, signal);
  const args = Object.keys(receipt.args).length > 0 && h("section", h("h3", t("arguments")), cells(receipt.args));
  const body = h(".card", h(".card-body", refusal, args, rows, more, followUps));
  const page = h(".page", backLink(new Place("changes").notes.url ?? link("changes"), t("changes")), heading, body);
  return page;
}

function summary(receipt, undo) {
  const fact = (key, content) => h("div", h("dt", t(key)), h("dd", content));
  const approvers = visible(receipt.approved_by.join(", "));
  const undoable = !receipt.undone_by && !receipt.pruned && Object.keys(receipt.counts).length > 0;
  const action = undoable && button("", "undo", t("undo"), () => undo([]));
  return [
    h("header.heading", h("h1.clip", toolName(receipt.tool)), action),
    h(
      "dl.facts",
      fact(
        "status",
        receipt.undone_by ? h("a", { href: link("changes", receipt.undone_by) }, pill("undone")) : pill("written"),
      ),
      fact("receipt.at", when(receipt.at)),
      fact("filter.user", visible(receipt.user ?? "—")),
      fact(
        "filter.approver",
        receipt.approval_id
          ? h("a", { href: link("inbox", receipt.approval_id) }, approvers || "—")
          : t("receipt.auto"),
      ),
      receipt.undoes && fact("undo.of", h("a", { href: link("changes", receipt.undoes) }, t("receipt.open"))),
      receipt.run_id && fact("run.id", h("a", { href: link("runs", receipt.run_id) }, t("run.details"))),
    ),
  ];
}

/** Where the write touched several tables, the rest may still be undone. */
function refusalOf({ error, status }, tables, kept, undo) {
  const boxes = tables.map((table) => h("input", { type: "checkbox", value: table, checked: kept.includes(table) }));
  const again = () => undo(boxes.filter((box) => box.checked).map((box) => box.value));
  const choice = [
    h("p", t("undo.keep")),
    h(
      ".keep",
      boxes.map((box) => h("label", box, " ", visible(box.value))),
      button("", "undo", t("undo.rest"), again),
    ),
  ];
  const text = h("p", t(status === "denied" ? "why.denied" : "undo.refused.text"));
  const rows = status !== "denied" && rowList(error ?? "");
  return notice("bad", t("undo.refused"), text, rows, technical(error), tables.length > 1 && choice);
}
