// The "Needs you" page: live updates and keyboard shortcuts.
import { activateHtmx, fetchText, getById, parseHtml } from "./dom.js";
import { addOperationHandler } from "./socket.js";

const list = getById("needs");
let latestRequestId = 0;

// Existing entries are not modified, which preserves their input values.
async function refreshEntries() {
  const requestId = ++latestRequestId;
  const html = await fetchText(location.pathname);
  if (html === null || requestId !== latestRequestId) return;
  const newEntries = [...parseHtml(html).children];
  for (const oldEntry of [...list.children]) if (!newEntries.some(({ id }) => id === oldEntry.id)) oldEntry.remove();
  for (const entry of newEntries) if (!getById(entry.id)) activateHtmx(list.appendChild(entry));
}

addOperationHandler("rows", refreshEntries);
addOperationHandler("connected", refreshEntries); // Changes that occurred while disconnected are not replayed.

function activateControl(control) {
  const closedDetails = control?.closest("details:not([open])");
  if (closedDetails) closedDetails.open = true; // Show the rule before a second key press creates it.
  else control?.click();
}

document.addEventListener("keydown", (event) => {
  const currentEntry = event.target.closest("#needs article");
  if (event.key === "Escape") currentEntry?.focus();
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const entries = [...list.querySelectorAll("article")];
  const key = event.key.toLowerCase();
  const offset = { j: 1, k: -1 }[key];
  if (offset) entries[currentEntry ? entries.indexOf(currentEntry) + offset : 0]?.focus();
  // The focus never advances automatically, so a repeated key press cannot answer the next entry.
  else if (/^[a-z]$/.test(key) && !event.repeat) activateControl(currentEntry?.querySelector(`[data-key="${key}"]`));
});
