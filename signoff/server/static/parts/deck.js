// The cards of a page, one for each call and kept up to date. A call's next approval takes its card's place.

import { getEach, keepFresh } from "../lib/api.js";
import { Card } from "./card.js";

export class Deck {
  /** By call. */
  cards = new Map();
  #options;
  #signal;

  /** `options` are those of each card, and `onNew`, which puts a new card on the page. */
  constructor(options, signal) {
    [this.#options, this.#signal] = [options, signal];
  }

  show(data) {
    if (this.cards.has(data.call)) return this.cards.get(data.call).update(data);
    const onChange = (card) => {
      if (card.data.latest_id !== card.approval.id) this.load([card.data.latest_id]).catch(() => {}); // `refresh` retries
      this.#options.onChange?.(card);
    };
    const card = new Card(data, { ...this.#options, onChange });
    this.cards.set(data.call, card);
    this.#options.onNew(card);
    onChange(card);
  }

  async load(ids) {
    for (const data of await getEach("cards", "id", ids, this.#signal)) this.show(data);
  }

  /** Read again the cards that can still change, but for the calls in `fresh`. */
  refresh(fresh = new Set()) {
    const goesOn = ({ outcome }) => ["waiting", "asked_again"].includes(outcome);
    const mayChange = ({ call, approval, follow_up_outcomes }) =>
      !fresh.has(call) && (approval.state === "open" || goesOn(approval) || follow_up_outcomes.some(goesOn));
    const stale = [...this.cards.values()].map((card) => card.data).filter(mayChange);
    return this.load(stale.map((data) => data.latest_id));
  }

  keepFresh() {
    return keepFresh(() => this.refresh(), this.#signal);
  }
}
