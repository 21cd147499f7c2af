// Completes a file path after "@", and a command after a leading slash.
import { buildSessionUrl, ChoiceList, createElement, fetchText, getById } from "./dom.js";

const field = getById("draft");
const list = getById("completions");
const choices = new ChoiceList(list, field);
let latestRequestId = 0;

const getCurrentWord = () => field.value.slice(0, field.selectionStart).match(/^\/[^\s/]*$|(?<=^|\s)@\S*$/)?.[0];

function closeCompletions() {
  latestRequestId += 1;
  choices.setEntries([]);
}

function acceptCompletion(value) {
  const caretIndex = field.selectionStart;
  field.setRangeText(value.endsWith("/") ? value : `${value} `, caretIndex - (getCurrentWord()?.length ?? 0), caretIndex, "end");
  field.dispatchEvent(new Event("input"));
}

field.addEventListener("input", async () => {
  const word = getCurrentWord();
  if (!word) return closeCompletions();
  const requestId = ++latestRequestId;
  const responseText = await fetchText(buildSessionUrl(`complete/?${new URLSearchParams({ q: word })}`));
  if (requestId !== latestRequestId) return;
  // If the word equals a completion, hide the list so that Enter submits the message.
  const completions = JSON.parse(responseText ?? "[]");
  const candidates = completions.filter(([value]) => value !== word);
  const isComplete = candidates.length < completions.length && !word.endsWith("/");
  choices.setEntries((isComplete ? [] : candidates).map(([value, description]) => createElement("li", { onclick: () => acceptCompletion(value) }, createElement("code", {}, value), createElement("small", {}, description))));
});
field.addEventListener("blur", closeCompletions);
list.addEventListener("mousedown", (event) => event.preventDefault()); // Keep the focus in the field.

// Returns true if the completion list handled `key`.
export function handleCompletionKey(key) {
  if (list.hidden) {
    if (key === "Enter") latestRequestId += 1; // Discard the response to any pending request.
    return false;
  }
  if (key === "Escape") closeCompletions();
  return key === "Escape" || choices.handleKey(key === "Tab" ? "Enter" : key);
}
