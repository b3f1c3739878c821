// The rows that a call changes, before and after.

import { button, fill, h, icon } from "../lib/dom.js";
import { pill, value, visible } from "../lib/format.js";
import { stringify } from "../lib/json.js";
import { t } from "../lib/words.js";

export function changesOf({ changes, counts }) {
  if (!changes.length) return h("p.no-rows", icon("outside"), t("rows.none"));
  const totals = Object.entries(counts).flatMap(([table, ops]) =>
    Object.entries(ops).map(([op, n]) => ({ table, op, n })),
  );
  const total = totals.reduce((sum, { n }) => sum + n, 0);
  const sample = h(
    ".notice",
    icon("warning"),
    h("div", h("strong", t("rows.sample", { n: total, shown: changes.length }))),
  );
  sample.lastChild.append(
    ...totals.map(({ table, op, n }) => h("p", `${t(`state.${op}`)} · ${table} · ${t("rows", { n })}`)),
  );
  return h(
    "section.changes",
    h("h3", t("rows.title", { n: total })),
    total > changes.length && sample,
    changes.map(row),
  );
}

function row(change) {
  const { op, before, after, key } = change;
  const whole = before ?? after;
  const columns = Object.keys(whole);
  const moves = (column) => op !== "update" || stringify(before[column]) !== stringify(after[column]);
  const named = key.filter((column) => !(op === "insert" && change.generated.includes(column)));
  const name = named.map((column) => `${column} ${visible(stringify(whole[column] ?? null))}`).join(", ");
  const head = h("header", pill(op), h("code", change.table), h("span.muted", name));
  const tags = (column) =>
    ["generated", "relative"]
      .filter((kind) => change[kind].includes(column))
      .map((kind) => h("span.tag", { title: t(`rows.${kind}.why`) }, t(`rows.${kind}`)));
  if (op !== "update") {
    const cell = (column) => h("div", h("dt", column, tags(column)), h("dd", value(whole[column])));
    return h(`.change.${op}`, head, h("dl.cells", columns.map(cell)));
  }
  const line = (column) => {
    const [old, now] = moves(column) ? ["del", "ins"] : ["span.muted", "span.muted"];
    const label = h("th", { scope: "row" }, column, tags(column));
    return h("tr", label, h("td", h(old, value(before[column]))), h("td", h(now, value(after[column]))));
  };
  const body = h("tbody", columns.filter(moves).map(line));
  const same = columns.length - body.children.length;
  let open = false;
  const toggle = button(
    ".link",
    null,
    t("rows.same", { n: same }),
    () => {
      toggle.ariaExpanded = open = !open;
      fill(body, columns.filter((column) => open || moves(column)).map(line));
    },
    { "aria-expanded": "false" },
  );
  if (same) head.append(toggle);
  const titles = ["column", "before", "after"].map((title) => h("th", { scope: "col" }, t(`rows.${title}`)));
  return h(".change", head, h("table", h("thead", h("tr", titles)), body));
}
