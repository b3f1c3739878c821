// The language of the console: the one chosen here, or else the browser's.

import en from "../words/en.js";
import zh from "../words/zh.js";

const chosen = localStorage.getItem("signoff.language") ?? navigator.language;
export const language = chosen.startsWith("zh") ? "zh-CN" : "en";
const words = language === "en" ? en : zh;

/** A phrase, with each `{name}` filled in. One with a `.one` form takes that when `n` is 1. */
export function t(key, values = {}, otherwise = key) {
  const phrase = (values.n === 1 && words[`${key}.one`]) || words[key];
  return phrase ? phrase.replace(/\{(\w+)\}/g, (_, name) => values[name]?.toLocaleString(language) ?? "") : otherwise;
}

/** An English sentence in the console's language, if it fits a phrase whose key starts with `prefix`. */
export function retell(prefix, sentence) {
  const escaped = (text) => text.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  for (const key of Object.keys(en).filter((key) => key.startsWith(prefix))) {
    const found = new RegExp(`^${en[key].split("{gap}").map(escaped).join("(.+)")}$`, "s").exec(sentence);
    if (found) return t(key, { gap: found[1] });
  }
}

export function switchLanguage() {
  localStorage.setItem("signoff.language", language === "en" ? "zh" : "en");
  location.reload();
}
