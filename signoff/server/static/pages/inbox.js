// What waits for a decision, kept up to date. A card stays until its outcome is known.

import { keepFresh, report, session } from "../lib/api.js";
import { backLink, button, empty, fill, h, icon, link } from "../lib/dom.js";
import { t } from "../lib/words.js";
import { Deck } from "../parts/deck.js";
import { firstOf } from "../parts/paged.js";
import { vote } from "../parts/votes.js";

const PAGE = 25;
const MAX_BATCH = 1000;
const LINGER_MS = 2500;

export function inboxHeading(current, action) {
  const tab = (page) => h("a", { href: link(page), "aria-current": page === current && "page" }, t(`${page}.tab`));
  return h(
    "header.heading",
    h("div", h("h1", t("inbox")), h("p", t(`${current}.about`))),
    h(".actions", action, h("nav.tabs", tab("inbox"), tab("history"))),
  );
}

/** One call's card, whatever its state, as a notice links to it. */
export async function cardPage(signal, id) {
  const list = h(".cards");
  const deck = new Deck({ onNew: (card) => list.append(card.element) }, signal);
  await deck.load([id]);
  if (!deck.cards.size) throw Object.assign(new Error(t("error.NotFoundError")), { status: 404 });
  deck.keepFresh();
  return h(".page", backLink(link("inbox"), t("inbox")), h("header.heading", h("h1", t("request"))), list);
}

export async function inboxPage(signal, _, place) {
  const list = h(".cards");
  const deck = new Deck({ onNew, onChange, onSelect: () => batch.offer() }, signal);
  const batch = batchBar(deck);
  const nothing = empty("check", t("inbox.empty"), t("inbox.empty.text"));
  const more = button(".more", null, t("more"), () => (place.note({ count: count() + PAGE }), refreshNow()));
  const count = () => place.notes.count ?? PAGE;
  const shown = () => [...deck.cards.values()].filter((card) => card.element.parentNode);
  /** The calls that were open at the last reading of the list. It is read again only when the server says so. */
  let listed = null;

  /** The cards of a round stand together, in call order. */
  function onNew(card) {
    const { round } = card.data;
    const others = round.size > 1 ? shown().filter((other) => other.data.round.id === round.id) : [];
    const [first] = others;
    const group = first?.element.parentNode ?? (round.size > 1 ? list.appendChild(roundBox(round)) : list);
    const later = others.filter((other) => other.data.round.position > round.position);
    const next = [...group.children].find((element) => later.some((other) => other.element === element));
    group.insertBefore(card.element, next ?? null);
    nothing.hidden = true;
  }

  /** A card leaves by itself, unless this person's answer did not come to what they meant. */
  function onChange(card) {
    clearTimeout(card.leaving);
    batch.offer();
    const { state, outcome, error } = card.approval;
    if (state === "open" || outcome === "asked_again" || card.isSending) return;
    const isAmiss = (followUp) => followUp.outcome !== "done" && !followUp.approval_id; // or else it has a card
    const fellShort = (state === "approved" && outcome !== "done") || card.data.follow_up_outcomes.some(isAmiss);
    const needsReading = () => card.touched && (card.hasProblem || fellShort);
    const leave = () => (needsReading() ? card.offerDismiss(() => remove(card)) : remove(card));
    if (outcome !== "waiting" || (error && card.approval.error_type !== "round_open")) {
      card.leaving = setTimeout(leave, needsReading() ? 0 : LINGER_MS);
    }
  }

  function remove(card) {
    const { element } = card;
    const [all, group] = [[...list.querySelectorAll(".card")], element.parentNode];
    const neighbour = all[all.indexOf(element) + 1] ?? all[all.indexOf(element) - 1];
    if (element.contains(document.activeElement)) neighbour?.focus({ preventScroll: true });
    element.remove();
    if (group !== list && !group?.querySelector(".card")) group?.remove();
    if (deck.cards.get(card.data.call) === card) deck.cards.delete(card.data.call);
    nothing.hidden = list.children.length > 0;
  }

  async function refresh() {
    if (!listed) {
      const mine = (listed = new Set());
      const page = await firstOf("cards/open", {}, count(), signal).catch((error) => {
        listed = null;
        throw error;
      });
      for (const data of page.items) {
        mine.add(data.call);
        deck.show(data);
      }
      more.hidden = !page.more;
    }
    await deck.refresh(listed ?? undefined);
  }

  function refreshNow() {
    listed = null;
    poll();
  }

  function step(event) {
    const way = { j: 1, k: -1 }[event.key];
    if (!way || event.ctrlKey || event.metaKey || event.altKey || event.target.closest("form")) return;
    const all = [...list.querySelectorAll(".card")];
    const card = all[all.indexOf(event.target.closest(".card")) + way];
    card?.focus({ preventScroll: true });
    card?.scrollIntoView({ block: "start" });
  }

  session.addEventListener("inbox", () => (listed = null), { signal });
  addEventListener("keydown", step, { signal });
  await refresh();
  const poll = keepFresh(refresh, signal, 1000);
  return h(".page", inboxHeading("inbox", batch.selectAll), list, nothing, more, batch.bar);
}

const roundBox = ({ size }) => h("section.round", h("h3", icon("round"), t("round.title", { n: size })));

function batchBar(deck) {
  const batchable = () => [...deck.cards.values()].filter((card) => card.batchable).slice(0, MAX_BATCH);
  const chosen = () => batchable().filter((card) => card.box.checked);
  const selectAll = button(".quiet", null, null, () => select(true), { hidden: true });
  const approve = button(".primary", null, null, approveChosen);
  const bar = h(
    ".batch",
    { hidden: true },
    button("", null, t("batch.none"), () => select(false)),
    approve,
  );

  function offer() {
    selectAll.hidden = batchable().length < 2;
    selectAll.textContent = t("batch.all", { n: batchable().length });
    bar.hidden = !chosen().length;
    fill(approve, icon("check"), t("batch.approve", { n: chosen().length }));
  }

  function select(checked) {
    for (const card of batchable()) card.box.checked = checked;
    offer();
    (checked ? approve : selectAll).focus({ preventScroll: true });
  }

  async function approveChosen() {
    const cards = chosen();
    const digests = Object.fromEntries(cards.map(({ approval }) => [approval.id, approval.digest]));
    for (const card of cards) card.touched = true;
    select(false);
    try {
      await vote(cards, "approve", "approvals/batch", { ids: cards.map((card) => card.approval.id), digests });
    } catch (error) {
      report(error.status && !error.unanswered ? new Error(t("batch.refused", { why: error.message })) : error);
    }
  }

  return { selectAll, bar, offer };
}
