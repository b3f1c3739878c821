// A model's answer, with its code and bold text marked. Links and images stay text: they could carry data away.

import { h } from "../lib/dom.js";

export function prose(text) {
  return text.split(/^```[^\n]*\n?/m).map((part, index) => (index % 2 ? h("pre", part) : inline(part)));
}

function inline(text) {
  return text.split(/(`[^`\n]+`|(?<![\w*])\*\*[^*\n]+\*\*)/).map((part, index) => {
    if (index % 2 === 0) return part;
    return part[0] === "`" ? h("code", part.slice(1, -1)) : h("strong", part.slice(2, -2));
  });
}
