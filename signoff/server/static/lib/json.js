// JSON that keeps every digit. JavaScript's own would show 9007199254740993 as ...992, and send that back.

/** A number, or any JSON, as it was written. */
export class Exact {
  constructor(text) {
    this.text = text;
  }

  valueOf() {
    return Number(this.text);
  }
}

const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const MARK = `exact-${crypto.getRandomValues(new Uint32Array(4)).join("")}`;

export function parse(text) {
  const marked = text.replace(TOKEN, (token) =>
    token[0] === '"' || String(Number(token)) === token ? token : `{"${MARK}":"${token}"}`,
  );
  return JSON.parse(marked, (_, value) => (value?.[MARK] ? new Exact(value[MARK]) : value));
}

export function stringify(value, indent = "", depth = 0) {
  if (value instanceof Exact) return value.text;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const inner = (item) => stringify(item, indent, depth + 1);
  const [open, close, items] = Array.isArray(value)
    ? ["[", "]", value.map(inner)]
    : ["{", "}", Object.entries(value).map(([key, item]) => `${JSON.stringify(key)}: ${inner(item)}`)];
  const short = open + items.join(", ") + close;
  if (!indent || (short.length <= 60 && !short.includes("\n"))) return short;
  const start = `\n${indent.repeat(depth + 1)}`;
  return `${open}${start}${items.join(`,${start}`)}\n${indent.repeat(depth)}${close}`;
}
