// The command palette: the page's `data-command` controls, and a search of all sessions.
import { ChoiceList, createElement, fetchText, getById, parseHtml } from "./dom.js";

const dialog = getById("palette");
const field = dialog.querySelector("input");
const choices = new ChoiceList(dialog.querySelector("ul"), field);
let latestRequestId = 0;

function createEntry(label, shortcut, action) {
  return createElement("li", { onclick: () => (dialog.close(), action()) }, createElement("span", {}, ...label), shortcut ? createElement("kbd", {}, shortcut) : "");
}

function listCommands() {
  const controls = document.querySelectorAll("[data-command]:not([hidden]), #sidebar .links > *, #sessions a[id]");
  const results = [...controls].map((control) => [control.dataset.command || (control.id.startsWith("row-") ? control.firstChild : control).textContent.trim(), control.dataset.shortcut, () => control.click()]);
  for (const select of document.querySelectorAll("#composer select:not([hidden])")) {
    for (const { value, text } of select.querySelectorAll("option:enabled")) {
      results.push([`${select.ariaLabel}: ${text}`, "", () => ((select.value = value), select.dispatchEvent(new Event("change")))]);
    }
  }
  return results;
}

async function updateResults() {
  const requestId = ++latestRequestId;
  const words = field.value.toLowerCase().split(/\s+/).filter(Boolean);
  const matchingCommands = listCommands().filter(([label]) => words.every((word) => label.toLowerCase().includes(word)));
  const entries = matchingCommands.slice(0, 30).map(([label, ...rest]) => createEntry([label], ...rest));
  choices.setEntries(entries);
  if (!words.length) return;
  const html = await fetchText(`${document.body.dataset.root}history/?${new URLSearchParams({ q: field.value })}`);
  if (requestId !== latestRequestId || html === null) return;
  for (const searchResult of parseHtml(html).querySelectorAll("li")) {
    const link = searchResult.querySelector(".hit") ?? searchResult.querySelector("a");
    const snippet = createElement("small", {}, ...(link.matches(".hit") ? link.childNodes : []));
    entries.push(createEntry([searchResult.querySelector("b").textContent, snippet], "", () => location.assign(link.getAttribute("href"))));
  }
  choices.setEntries(entries, true);
}

export function openPalette() {
  field.value = "";
  dialog.showModal();
  updateResults();
}

field.addEventListener("input", updateResults);
field.addEventListener("keydown", (event) => !event.isComposing && choices.handleKey(event.key) && event.preventDefault());
dialog.addEventListener("click", ({ target }) => target === dialog && dialog.close());
