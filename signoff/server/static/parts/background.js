// The parts of a card that say how its question came about: the conversation, edits, votes, and why it is asked.

import { h, icon, link } from "../lib/dom.js";
import { brief, pill, value, visible, when } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { t } from "../lib/words.js";
import { rowCounts, rowList } from "./details.js";
import { differenceList } from "./differences.js";
import { isUnknown, notice, technical } from "./outcome.js";
import { prose } from "./prose.js";

const SAID_BY_THE_EDIT = ["edited", "edited_rows"];
const LISTS_ROWS = "undo_later_changes";

/** The request, after the turns that it may be an answer to. The box starts at its end. */
export function conversationOf({ conversation, approval }) {
  const line = (who, text, draw) => text && h(".muted", h("strong", who), draw(visible(text)));
  const [plain, markdown] = [(text) => h("p.value", text), (text) => h(".prose", prose(text))];
  const asker = visible(approval.requested_by ?? t("user"));
  const before = conversation.map(({ said, answer }) => [line(asker, said, plain), line(t("agent"), answer, markdown)]);
  const earlier = before.length > 0 && h(".earlier", { tabindex: 0 }, h("div", before));
  return approval.request && h("section", h("h3", t("request")), earlier, h("blockquote", visible(approval.request)));
}

export function explanationOf({ approval, notes, reason, differences }) {
  const { kind } = approval;
  const sentences = Object.entries(notes)
    .filter(([name]) => !SAID_BY_THE_EDIT.includes(name))
    .map(([name, gap]) => [
      h("p", t(`note.${name}`, { gap: visible(rowCounts(gap)) })),
      name === LISTS_ROWS && rowList(gap),
    ]);
  if (kind === "call") {
    const all = reason ? [...sentences, h("p", visible(reason))] : sentences;
    return all.length > 0 && notice("warn", null, all);
  }
  const open = approval.state === "open";
  const listed = differenceList(differences);
  const original = kind === "changed" && technical(reason);
  return notice("warn", t(`kind.${kind}`), open && h("p", t(`kind.${kind}.text`)), sentences, listed, original);
}

/** `outcomes` has one for each follow-up, once the write has committed. */
export function followUpsOf({ follow_ups }, outcomes) {
  const line = ({ tool, args }, index) => {
    const call = h("span", h("code", tool), " ", brief(args, Infinity));
    return h("li", icon("outside"), h("div", call, outcomes[index] && followUpOutcome(outcomes[index])));
  };
  const heading = h("h3", t(outcomes.length ? "followUps.after" : "followUps"));
  return follow_ups.length > 0 && h("section.follow-ups", heading, h("ul", follow_ups.map(line)));
}

function followUpOutcome({ outcome, error_type, approval_id }) {
  const asking = approval_id && h("a", { href: link("inbox", approval_id) }, t("followUp.approval"));
  if (asking) return h("p", pill("open"), " ", asking);
  if (outcome === "waiting") return h("p", pill(outcome, t("followUp.waiting")));
  const reason = error_type && h("span.muted", t(`why.${error_type}`, {}, t("why.tool_error")));
  return h("p", pill(isUnknown(error_type) ? "unknown" : outcome), " ", reason);
}

/** Every decision on the call, oldest first. Votes on an earlier approval of it no longer count. */
export function decisionsOf({ earlier, approval }) {
  const marks = { approve: "check", reject: "cross", edit: "edit" };
  const line = (asked, { verdict, by, at, reason, args }) => {
    const isVoid = asked !== approval && verdict === "approve";
    const text = t(isVoid ? "verdict.earlier" : `verdict.${verdict}`, { by: visible(by) });
    const more = [reason && h("q", visible(reason)), args && editOf(asked.args, args)];
    return h(
      "li",
      { "data-verdict": isVoid ? "void" : verdict },
      icon(marks[verdict]),
      h("div", text, " · ", when(at), more),
    );
  };
  const lines = [...earlier, approval].flatMap((asked) => asked.decisions.map((decision) => line(asked, decision)));
  return lines.length > 0 && h("ul.decisions", lines);
}

function editOf(before, after) {
  const differs = (name) => stringify(before[name] ?? null) !== stringify(after[name] ?? null);
  const line = (name) =>
    h("p.edit", visible(name), " ", h("del", value(before[name])), " → ", h("ins", value(after[name])));
  return Object.keys({ ...before, ...after })
    .filter(differs)
    .map(line);
}
