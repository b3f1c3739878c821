// A list that the API gives in pages.

import { get, report } from "../lib/api.js";
import { button, fill, h } from "../lib/dom.js";
import { t } from "../lib/words.js";

/** The first page in `list`, and a button for the next. `load(query)` starts again, and only its latest call counts. */
export function paged(path, list, render, nothing, signal) {
  let query, next, latest;
  const more = button(".more", null, t("more"), () => fetchPage(next).catch(report), { hidden: true });
  const element = h(".paged");
  async function fetchPage(after) {
    const mine = (latest = get(path, { ...query, after }, signal));
    const page = await mine;
    if (mine !== latest) return;
    if (!after) fill(list);
    list.append(...page.items.map(render));
    more.hidden = !(next = page.next);
    const content = list.children.length ? (list.closest("table") ?? list) : nothing;
    if (element.firstChild !== content) fill(element, content, more);
  }
  return { element, load: (given = {}) => ((query = given), fetchPage()) };
}
