// One call that needs approval: what is asked, what it changes, what came of it, and the ways to answer.

import { report } from "../lib/api.js";
import { button, fill, h, icon, link } from "../lib/dom.js";
import { ago, cells, visible, when } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { t } from "../lib/words.js";
import { conversationOf, decisionsOf, explanationOf, followUpsOf } from "./background.js";
import { changesOf } from "./changes.js";
import { editRefusal } from "./details.js";
import { editForm, rejectForm } from "./forms.js";
import { hasRows, outcomeNotice, outcomePill, standing, titleOf, UNDO } from "./outcome.js";
import { hasVoted, isMine, missingRoles, needsAnother, rolesOf, vote, voters } from "./votes.js";

/** How far a call has come, so that a slow response cannot take its card back. */
function progress({ earlier, approval: { state, outcome, decisions } }) {
  return earlier.length * 1e9 + (state === "open" ? decisions.length : outcome === "waiting" ? 1e6 : 2e6);
}

export class Card {
  #head = h("header");
  #outcome = h(".outcome");
  #asked = h(".asked");
  #rows = h(".rows");
  #trail = h(".trail");
  #foot = h("footer");
  #problem = h(".problem", { role: "alert" });
  #sending = false;
  /** Whether the problem on show is that an answer may not have arrived. */
  #unsure = false;
  /** Whether this person has answered here, or begun to. */
  touched = false;

  /**
   * `data` is a card of the API. With `onSelect` it can join a batch. `onChange` hears of each update.
   * `inChat` leaves out the conversation, and `readOnly` the ways to answer.
   */
  constructor(data, { onSelect, onChange, inChat = false, readOnly = false } = {}) {
    Object.assign(this, { inChat, readOnly });
    this.box = onSelect && h("input", { type: "checkbox", onchange: onSelect, "aria-label": t("batch.select") });
    const body = h(".card-body", this.#head, this.#outcome, this.#asked, this.#rows, this.#trail);
    this.element = h("article.card", { tabindex: -1, "data-key": data.call }, body, this.#problem, this.#foot);
    this.update(data);
    this.onChange = onChange;
  }

  get approval() {
    return this.data.approval;
  }

  get batchable() {
    const { approval } = this;
    const mayApprove = !missingRoles(approval).length && !needsAnother(approval) && !hasVoted(approval);
    return approval.state === "open" && approval.tier === "batch" && mayApprove;
  }

  update(data) {
    const old = this.data;
    if (old && (progress(data) < progress(old) || stringify(data) === stringify(old))) return;
    const { approval } = (this.data = data);
    const [replaced, open] = [old?.approval.id !== approval.id, approval.state === "open"];
    Object.assign(this.element.dataset, { state: approval.state, standing: standing(approval) });
    this.element.ariaLabel = titleOf(approval);
    fill(this.#head, this.#header());
    fill(this.#outcome, outcomeNotice(approval), explanationOf(data));
    fill(this.#trail, followUpsOf(approval, data.follow_up_outcomes), decisionsOf(data));
    if (replaced) fill(this.#asked, this.#call());
    if (replaced && this.box) this.box.checked = false;
    if (replaced || old.approval.outcome !== approval.outcome) fill(this.#rows, changesOf(data));
    // Someone else's vote must not wipe what this person is typing, and if it has to, they are told.
    const typing = this.#foot.querySelector("form");
    if (typing && (replaced || !open) && !this.#sending) this.#refuse(new Error(t("error.ApprovalClosedError")));
    if (replaced || !open || !typing) this.#offer();
    if (this.#unsure && approval.decisions.some(isMine)) fill(this.#problem);
    this.onChange?.(this);
  }

  #header() {
    const { approval, round } = this.data;
    const open = approval.state === "open";
    const chip = (name, ...text) => h("span.chip", icon(name), h("span", text));
    const mark = icon(hasRows(approval) ? "rows" : "outside");
    const lead = this.box && this.batchable ? h("label.lead", this.box) : h("span.lead", mark);
    const chips = h(
      ".chips",
      round.size > 1 && chip("round", t("round", { n: round.position, of: round.size })),
      approval.role && chip("key", t("needs.role", { role: rolesOf(approval).join(", ") })),
      approval.quorum > 1 && chip("people", t("needs.votes", { n: voters(approval).length, of: approval.quorum })),
      open &&
        approval.expires_at &&
        chip("clock", t("expires"), ago(approval.expires_at), " · ", when(approval.expires_at)),
      !open && outcomePill(approval),
    );
    const facts = [
      approval.requested_by && h("strong", t("asked.by", { by: visible(approval.requested_by) })),
      approval.summary && h("code", approval.tool),
      approval.apid ?? visible(approval.key ?? ""),
      when(approval.requested_at),
    ].filter(Boolean);
    const small = h("small", facts.flatMap((fact) => [" · ", fact]).slice(1));
    return [lead, h(".title", h("h2", titleOf(approval)), small), chips];
  }

  #call() {
    const { args } = this.approval;
    const listed = Object.keys(args).length ? cells(args) : h("p.muted", t("arguments.none"));
    return h(".call", !this.inChat && conversationOf(this.data), h("section", h("h3", t("arguments")), listed));
  }

  #offer() {
    const { approval, latest_id } = this.data;
    const hasChat = !this.inChat && approval.thread_id !== null;
    const links = [
      hasChat && h("a", { href: link("chat", approval.thread_id) }, t("conversation.open")),
      !this.inChat && latest_id !== approval.id && h("a", { href: link("inbox", latest_id) }, t("card.next")),
      approval.tool === UNDO && h("a", { href: link("changes", approval.args.receipt) }, t("undo.open")),
      approval.receipt_id && h("a", { href: link("changes", approval.receipt_id) }, t("receipt.open")),
    ].filter(Boolean);
    const focused = this.#foot.contains(document.activeElement);
    const answerable = approval.state === "open" && !this.readOnly;
    fill(this.#foot, links.length > 0 && h(".links", links), answerable && this.#actions());
    if (focused) this.element.focus({ preventScroll: true });
  }

  #actions() {
    const { approval } = this;
    const missing = missingRoles(approval);
    if (missing.length) return h("span.muted", t("needs.other", { role: missing.join(", ") }));
    const back = () => this.#offer();
    const unknown = approval.kind === "outcome_unknown";
    const edit = () => this.#ask(editForm(approval, (body) => this.#send("edit", body), back));
    const reject = () => this.#ask(rejectForm((body) => this.#send("reject", body), back));
    const approve = () => this.#send("approve", { digest: approval.digest });
    const barred = hasVoted(approval) ? t("voted") : needsAnother(approval) && t("needs.another");
    return h(
      ".actions",
      !unknown && Object.keys(approval.args).length > 0 && button("", "edit", t("edit"), edit),
      button("", "cross", t(unknown ? "reject.unknown" : "reject"), reject),
      barred
        ? button("", "check", barred, null, { disabled: true })
        : button(unknown ? "" : ".primary", "check", t(unknown ? "approve.unknown" : "approve"), approve),
    );
  }

  #ask(form) {
    fill(this.#foot, form).querySelector("input, textarea").focus();
  }

  async #send(verdict, body) {
    if (this.#sending) return;
    this.element.ariaBusy = this.#sending = this.touched = true;
    fill(this.#problem);
    try {
      await vote([this], verdict, `approvals/${this.approval.id}/${verdict === "reject" ? "reject" : "approve"}`, body);
      this.#offer();
    } catch (error) {
      this.#refuse(error, verdict === "edit" && error.status === 422);
    } finally {
      this.element.ariaBusy = this.#sending = false;
      this.onChange?.(this);
    }
  }

  #refuse(error, isBadEdit = false) {
    [this.touched, this.#unsure] = [true, Boolean(error.unanswered)];
    if (isBadEdit) return fill(this.#problem, h("p", t("edit.refused")), editRefusal(error.detail ?? ""));
    fill(this.#problem, h("p", error.message));
    if (!this.element.isConnected) report(error); // the person has gone to another page
  }

  get isSending() {
    return this.#sending;
  }

  get hasProblem() {
    return this.#problem.hasChildNodes();
  }

  /** Put a button on a card that has nothing left to answer. */
  offerDismiss(dismiss) {
    if (!this.#foot.querySelector(".actions"))
      this.#foot.append(h(".actions", button("", null, t("dismiss"), dismiss)));
  }
}
