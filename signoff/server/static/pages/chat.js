// Talking to an agent. The page only ever draws the thread's events, so a reload loses nothing.

import { get, listen, post, report, request, session } from "../lib/api.js";
import { button, empty, fill, h, icon, iconButton, link } from "../lib/dom.js";
import { pill, spent, when } from "../lib/format.js";
import { t } from "../lib/words.js";
import { paged } from "../parts/paged.js";
import { Transcript } from "../parts/transcript.js";

const UNFINISHED = ["queued", "running", "awaiting_approval"];

export async function chatPage(signal, id) {
  const threads = threadList(id, signal);
  const path = `threads/${encodeURIComponent(id ?? newId())}`;
  const [presets, thread] = await Promise.all([
    get("presets", {}, signal),
    id && get(path, {}, signal),
    threads.load(),
  ]);
  const mine = !thread || thread.owner === session.user.name;
  const transcript = new Transcript();
  const agent = h(
    "select",
    { "aria-label": t("agent") },
    presets.map(({ apid, name }) => h("option", { value: apid }, name || apid)),
  );
  if (presets.some(({ apid }) => apid === thread?.apid)) agent.value = thread.apid;
  const send = async (text) => {
    const response = await request("POST", `${path}/runs`, { body: { apid: agent.value, text } });
    response.body.cancel(); // the run goes on, and the thread's own stream shows it
    if (!id) location.hash = `#/chat/${path.split("/")[1]}`;
  };
  const composer = new Composer(`signoff.draft.${session.user.name}.${id ?? ""}`, agent, path, send);
  const welcome = presets.length
    ? empty("chat", t("chat.empty"), t("chat.empty.text"))
    : empty("warning", t("chat.none"), t("chat.none.text"));
  const scroller = h(".scroller", { role: "log" }, id ? transcript.element : welcome);
  const total = h("small.muted");
  stickToEnd(scroller, transcript.element, signal);

  let reloading;
  const show = (event) => {
    transcript.add(event);
    if (event.type === "step_end") total.textContent = spent(transcript.steps);
    if (!event.type.startsWith("run_")) return;
    composer.status = transcript.status;
    clearTimeout(reloading);
    reloading = setTimeout(() => threads.load().catch(() => {}), 300);
  };
  if (id) listen(`${path}/events?follow=true`, show, signal);

  const erase = () =>
    confirm(t("chat.delete.sure")) && request("DELETE", path).then(() => (location.hash = link("chat")), report);
  const head = h(
    "header",
    h(
      "span.narrow-only",
      iconButton("menu", t("chat.threads"), () => page.classList.toggle("listing")),
    ),
    h("h1.clip", thread?.title ?? t("chat.new")),
    total,
    id && mine && iconButton("trash", t("chat.delete"), erase),
  );
  const foot = mine
    ? presets.length > 0 && composer.element
    : h("p.read-only", t(thread.owner ? "chat.theirs" : "chat.outside", thread));
  const list = h("nav.threads", {
    "aria-label": t("chat.threads"),
    onclick: (event) => event.target.closest("a") && page.classList.remove("listing"),
  });
  fill(list, h("a.button", { href: link("chat") }, icon("plus"), t("chat.new")), threads.element);
  const page = h(".chat", list, h(".talk", head, scroller, foot));
  return page;
}

function threadList(current, signal) {
  const item = ({ thread_id, title, status, updated_at }) =>
    h(
      "a.thread",
      { href: link("chat", thread_id), "aria-current": thread_id === current && "page" },
      h(".clip", title),
      h("small", when(updated_at), status !== "completed" && pill(status)),
    );
  const list = paged("threads", h("div"), item, h("p.hint", t("chat.threads.none")), signal);
  return { element: list.element, load: () => list.load({ mine: true }) };
}

class Composer {
  #text = h("textarea", {
    rows: 1,
    "data-first": matchMedia("(pointer: fine)").matches,
    placeholder: t("chat.message"),
    "aria-label": t("chat.message"),
  });
  #buttons = h(".actions");
  #busy = false;

  constructor(draftKey, agent, path, send) {
    const text = this.#text;
    const onsubmit = async (event) => {
      event.preventDefault();
      if (this.#busy || text.readOnly || !text.value.trim()) return;
      text.readOnly = true;
      try {
        await send(text.value);
        text.value = "";
        sessionStorage.removeItem(draftKey);
      } catch (error) {
        report(error);
      }
      text.readOnly = false;
    };
    text.value = sessionStorage.getItem(draftKey) ?? "";
    text.oninput = () => sessionStorage.setItem(draftKey, text.value);
    // Enter also confirms a word in an input method, which Safari reports only by the key code.
    text.onkeydown = (event) =>
      event.key === "Enter" && !event.shiftKey && !event.isComposing && event.keyCode !== 229 && onsubmit(event);
    this.act = (verb) => () => post(`${path}/${verb}`).catch(report);
    this.element = h("form.composer", { onsubmit }, text, h(".line", agent, this.#buttons));
    this.status = null;
  }

  set status(status) {
    this.#busy = UNFINISHED.includes(status);
    this.#text.placeholder = t(status === "awaiting_approval" ? "chat.waiting" : "chat.message");
    fill(
      this.#buttons,
      status === "failed" && button("", null, t("chat.retry"), this.act("resume")),
      this.#busy && button("", "stop", t("chat.stop"), this.act("cancel")),
      h("button.primary.square", { disabled: this.#busy, "aria-label": t("chat.send") }, icon("send")),
    );
  }
}

/** Keep the newest text in view, unless the reader has scrolled up. */
function stickToEnd(scroller, content, signal) {
  let height = 0;
  const observer = new ResizeObserver(() => {
    if (scroller.scrollTop + scroller.clientHeight >= height - 80) scroller.scrollTop = scroller.scrollHeight;
    height = scroller.scrollHeight;
  });
  observer.observe(content);
  signal.addEventListener("abort", () => observer.disconnect());
}

function newId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
