// A searchable list of the synced models. It is loaded when a picker button is first pressed.
import { ChoiceList, createMatcher, fetchText, getById, parseHtml, showToast } from "./dom.js";
import { addOperationHandler } from "./socket.js";

const MAX_VISIBLE_MODELS = 100;

const fetchPicker = () => fetchText(`${document.body.dataset.root}channels/models/`);

addOperationHandler("configuration", () => getById("model-picker")?.dispatchEvent(new Event("reload")));

export async function openModelPicker(button) {
  let html = await fetchPicker();
  if (html === null || getById("model-picker")) return;
  const dialog = parseHtml(html).firstElementChild;
  const [field, list, summary] = dialog.children;
  const choices = new ChoiceList(list, field);
  const isCurrent = (entry) => entry.dataset.reference === button.value;
  const sortEntries = ({ children }) => [...children].sort((a, b) => isCurrent(b) - isCurrent(a));
  let entries = sortEntries(list);

  function renderMatches() {
    const matches = entries.filter(createMatcher(field.value));
    choices.setEntries(matches.slice(0, MAX_VISIBLE_MODELS));
    summary.hidden = matches.length > 0 && matches.length <= MAX_VISIBLE_MODELS;
    summary.textContent = matches.length ? `${matches.length - MAX_VISIBLE_MODELS} more. Type to narrow the list.` : "No model matches.";
  }

  field.addEventListener("input", renderMatches);
  field.addEventListener("keydown", (event) => !event.isComposing && choices.handleKey(event.key) && event.preventDefault());
  dialog.addEventListener("reload", async () => {
    const newHtml = await fetchPicker();
    if (newHtml === null || newHtml === html) return;
    html = newHtml;
    entries = sortEntries(parseHtml(html).getElementById(list.id));
    renderMatches();
  });
  dialog.addEventListener("close", () => dialog.remove());
  dialog.addEventListener("click", async ({ target }) => {
    const entry = target.closest("li");
    if (entry || target === dialog) dialog.close();
    if (!entry || (await fetchText(button.dataset.pickModel, new URLSearchParams({ model: entry.dataset.reference }))) === null) return;
    button.value = entry.dataset.reference;
    button.firstElementChild.textContent = entry.dataset.label;
    if (button.dataset.confirmation) showToast(button.dataset.confirmation, "success");
  });
  document.body.append(dialog);
  renderMatches();
  dialog.showModal();
}
