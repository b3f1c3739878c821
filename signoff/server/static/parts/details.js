// The server's English lists, in the console's language: what is wrong with an edit, and the rows that an undo names.
//
// The English phrases double as patterns. "has changed in {gap}" matches "has changed in price", and the same key then
// gives that sentence in Chinese, with "price" in its gap. Names and values are the user's, and stay as they are.

import { h } from "../lib/dom.js";
import { visible } from "../lib/format.js";
import { language, retell, t } from "../lib/words.js";
import { failure, technical } from "./outcome.js";

// Such as `item (id=7, name="a) b") has changed in price`, up to the next row or the end of the sentence.
const ROW = /(?:^|[:;] )([^:;]+? \((?:"(?:[^"\\]|\\.)*"|[^")])*\)) (.+?)(?=; |\.(?: |$))/g;
const MORE = /; and ([\d,]+) more\./;

function listOf(lines, text) {
  const more = MORE.exec(text);
  const all = more ? [...lines, t("detail.more", { n: more[1] })] : lines;
  const item = (line) => h("li", visible(line));
  return lines.length > 0 && h("ul", all.map(item));
}

/** The rows that a note or an error of an undo names, each with what has happened to it. */
export function rowList(text) {
  const line = ([, name, what]) => t("detail.row", { name, what: retell("row.", what) ?? t("row.other") });
  return listOf([...text.matchAll(ROW)].map(line), text);
}

/** A list such as `film.last_update (57 rows), log (1 row)`. */
export function rowCounts(text) {
  return text.replace(/ \(([\d,]+) rows?\)/g, (_, n) => t("detail.rows", { n: Number(n.replaceAll(",", "")) }));
}

/** Why an edit was refused, from the error's `detail`. */
export function editRefusal(detail) {
  const [, verdict, error] = /^The edited call (is denied|fails its trial): (.*)/s.exec(detail) ?? [];
  const [, problems] = /^The edit cannot be used\. Invalid arguments\. (.*)/s.exec(detail) ?? [];
  const error_type = verdict === "is denied" ? "denied" : "tool_error";
  const reason = verdict ? failure({ error, error_type }) : retell("edit.why.", detail);
  return [reason && h("p", reason), problems && problemList(problems), technical(detail)];
}

function problemList(text) {
  const line = (problem) => {
    const [, name, what = ""] = /^(.*?): (.*)/s.exec(problem) ?? [];
    const otherwise = language === "en" ? what : t("problem.other");
    return t("detail.problem", { name, what: retell("problem.", what) ?? otherwise });
  };
  const listed = text.replace(MORE, ".").replace(/\.$/, "");
  return listOf(listed.split(/; (?=\S+: )/).map(line), text);
}
