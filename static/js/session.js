// The session page's entry point. Renders the session state.
import { addToDraft, renderDraftState } from "./composer.js";
import { activateHtmx, getById, loadSessionValue, morphNode, parseHtml, saveSessionValue } from "./dom.js";
import "./diagrams.js";
import "./messages.js";
import "./pane.js";
import { updateTitle } from "./sidebar.js";
import { addOperationHandler, sendMessage } from "./socket.js";

function markRead() {
  if (getById("status").dataset.unread && !document.hidden) sendMessage({ type: "seen" });
}

function renderModel({ model, modelName, thinkingLevels }) {
  const { thinking } = getById("composer").elements;
  const label = modelName || "Choose a model";
  getById("model").value = model;
  if (getById("model-name").textContent !== label) getById("model-name").textContent = label;
  if ([...thinking.options].map(({ value }) => value).join(" ") === thinkingLevels) return;
  thinking.replaceChildren(...thinkingLevels.split(" ").filter(Boolean).map((level) => new Option(`Think: ${level}`, level)));
  thinking.hidden = !thinkingLevels;
}

function renderState() {
  const state = getById("status").dataset;
  renderModel(state);
  for (const select of getById("composer").querySelectorAll("select")) select.value = state[select.name];
  getById("stop").hidden = !state.busy;
  const title = getById("heading").querySelector("h1").textContent;
  getById("title").defaultValue = title;
  updateTitle(title);
  if (state.draftId && state.draftId !== loadSessionValue("prefilled")) {
    saveSessionValue("prefilled", state.draftId);
    addToDraft(state.draft);
  }
  renderDraftState();
  markRead();
}

addOperationHandler("state", (html) => {
  for (const region of [...parseHtml(html).children]) {
    morphNode(getById(region.id), region);
    activateHtmx(getById(region.id));
  }
  renderState();
});
addOperationHandler("configuration", (html) => {
  const [notice, modeSelect] = parseHtml(html).children;
  const { mode } = getById("composer").elements;
  morphNode(getById(notice.id), notice);
  if (mode.length === modeSelect.length) return;
  mode.replaceChildren(...modeSelect.options);
  mode.value = getById("status").dataset.mode;
});
addOperationHandler("connected", markRead);
document.addEventListener("visibilitychange", markRead);

// Reset the controls to the server's state if it rejected a change.
getById("composer").addEventListener("htmx:afterRequest", ({ detail }) => detail.successful || renderState());
