// The side pane: changes, undo and files. A line comment is appended to the draft.
import { addToDraft } from "./composer.js";
import { activateHtmx, buildSessionUrl, createElement, fetchText, getById, parseHtml } from "./dom.js";
import { addOperationHandler } from "./socket.js";

const pane = getById("pane");
const narrowViewport = matchMedia("(max-width: 1100px)");
let currentView = "";
let previousFocus = null;
let latestRequestId = 0;

async function showView(view, keepFocus) {
  const requestId = ++latestRequestId;
  const html = view ? await fetchText(buildSessionUrl(`pane/${view}`)) : "";
  if (html === null || requestId !== latestRequestId) return;
  if (!currentView) previousFocus = document.activeElement;
  currentView = view;
  pane.replaceChildren(parseHtml(html));
  pane.hidden = !view;
  getById("main").inert = !!view && narrowViewport.matches;
  activateHtmx(pane);
  if (!keepFocus) (view ? pane : previousFocus)?.focus();
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-pane], [data-path]");
  if (!link) return;
  event.preventDefault();
  const path = link.dataset.path?.replace(/(:\d+)*(#.*)?$/, "");
  showView(link.dataset.pane ?? `files/?${new URLSearchParams({ path })}`);
});
pane.addEventListener("change", ({ target }) => target.matches("[data-pane-choice]") && showView(target.value));
pane.addEventListener("keydown", ({ key }) => key === "Escape" && showView(""));
pane.addEventListener("htmx:afterRequest", ({ detail }) => showView(detail.successful ? "" : currentView));
narrowViewport.addEventListener("change", () => (getById("main").inert = !!currentView && narrowViewport.matches));

pane.addEventListener("toggle", async ({ target }) => {
  const { load: lazyPath } = target.dataset;
  if (!target.open || !lazyPath) return;
  delete target.dataset.load;
  const html = await fetchText(buildSessionUrl(`pane/${lazyPath}`));
  if (html === null) target.dataset.load = lazyPath;
  else target.querySelector(".loaded").replaceChildren(parseHtml(html));
}, true);

pane.addEventListener("click", ({ target }) => {
  const line = target.closest("[data-name] .diff > div > button")?.parentElement;
  if (!line) return;
  pane.querySelector(".comment")?.remove();
  const field = createElement("input", { className: "grow", ariaLabel: "Comment", placeholder: "Comment on this line", required: true });
  const form = createElement("form", { className: "comment row" }, field, createElement("button", {}, "Add to the message"));
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    const lineReference = `${line.closest("[data-name]").dataset.name}:${line.dataset.line}${line.matches(".removed") ? " (removed)" : ""}`;
    form.remove();
    if (narrowViewport.matches) await showView("");
    addToDraft(`${lineReference}\n> ${line.querySelector("code").textContent.replace(/␍$/, "").trim()}\n\n${field.value}`);
  });
  line.after(form);
  field.focus();
});

let wasBusy = false;
addOperationHandler("frame", () => {
  const isBusy = !!getById("status").dataset.busy;
  if (wasBusy && !isBusy && currentView === "changes/" && !pane.querySelector(".comment")) showView(currentView, true);
  wasBusy = isBusy;
});
