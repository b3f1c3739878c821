// What came of an approval or a call, in words for the person who reads it and not for the model or a developer.

import { holds } from "../lib/api.js";
import { h, toneIcon } from "../lib/dom.js";
import { pill, toneOf, visible } from "../lib/format.js";
import { language, t } from "../lib/words.js";

// A tool's error is "Class: message". These classes, and a database driver's "(...)", mean a bug and not a refusal.
const BUG = /^((Assertion|Attribute|Import|Index|Key|Name|OS|Recursion|Type|UnboundLocal|ZeroDivision)Error|\w+: \()/;
const MAY_HAVE_HAPPENED = ["outcome_unknown", "timeout", "invalid_result", "result_too_large"];

export const UNDO = "signoff_undo";
export const toolName = (tool) => (tool === UNDO ? t("undo") : visible(tool));

/** A tool's summary is in its author's words. That of an undo is ours, and is in English. */
export function titleOf({ tool, summary }) {
  return tool === UNDO && language !== "en" ? t("undo.title") : summary ? visible(summary) : toolName(tool);
}

export const isUnknown = (error_type) => MAY_HAVE_HAPPENED.includes(error_type);

export const hasRows = (approval) => Object.keys(approval.counts).length > 0;

/** One word for where an approval stands: `open`, `written`, `done`, `not_written`, `waiting`, `rejected` and so on. */
export function standing(approval) {
  const { state, outcome, error_type } = approval;
  if (!outcome || !["approved", "resolved"].includes(state)) return state;
  if (outcome === "waiting" || outcome === "asked_again") return outcome;
  if (hasRows(approval)) return outcome === "done" ? "written" : "not_written";
  return isUnknown(error_type) ? "unknown" : outcome;
}

export const outcomePill = (approval) => pill(standing(approval));

/** Why an approved call has not taken effect, or nothing if it has. */
export function why(approval) {
  const { outcome, error, error_type } = approval;
  if (approval.state === "expired") return t("why.expired");
  if (approval.state === "cancelled") return t("why.cancelled");
  if (["rejected", "edited"].includes(approval.state)) return "";
  if (outcome === "asked_again") return t("why.asked_again");
  if (outcome === "waiting") return error ? t(`waits.${error_type}`, {}, t("waits.other")) : t("waits.turn");
  return error ? failure(approval) : "";
}

/** Why a call failed. Of a tool's or a rule's own words it has the first sentence: the rest is advice for the model. */
export function failure({ error, error_type }) {
  if (error.startsWith("CannotUndoError")) return t("undo.refused.text");
  const refusal = error_type === "tool_error" && !BUG.test(error) && error.replace(/^\w+(: |$)/, "");
  const reason = error_type === "denied" ? error : refusal && refusal.split(/(?<=[.!?])\s+(?=\p{Lu})|(?<=。)|\n/u)[0];
  if (reason) return t(`why.${error_type}.said`, { reason: visible(reason) });
  return t(`why.${error_type}`, {}, t("why.tool_error"));
}

/** The original text, folded away, and only for those who may have to pass it on to a developer. */
export function technical(text) {
  return text && holds("approver") && h("details.technical", h("summary", t("technical")), h("p", visible(text)));
}

export function notice(tone, title, ...content) {
  return h(".notice", { "data-tone": tone }, toneIcon(tone), h("div", title && h("strong", title), content));
}

export function outcomeNotice(approval) {
  const [state, reason] = [standing(approval), why(approval)];
  const original = approval.error_type !== "round_open" && approval.state === "approved" && approval.error;
  return reason && notice(toneOf(state), t(`state.${state}`), h("p", reason), technical(original));
}

/** One line for a toast: what came of the approvals that this person has just answered. */
export function summaryOf(approvals) {
  const states = approvals.map(standing);
  const tone = ["bad", "warn", "busy"].find((tone) => states.some((state) => toneOf(state) === tone)) ?? "good";
  const label = (state) => t(state === "open" ? "done.open" : `state.${state}`);
  if (approvals.length === 1) {
    const line = t("done.single", { state: label(states[0]), title: titleOf(approvals[0]) });
    return [[line, why(approvals[0])].filter(Boolean).join("\n"), states[0] === "rejected" ? "good" : tone];
  }
  const line = (state) => t("done.some", { state: label(state), n: states.filter((each) => each === state).length });
  return [[...new Set(states)].map(line).join("\n"), tone];
}
