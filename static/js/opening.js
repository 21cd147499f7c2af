// The only render-blocking script: collapses finished turns and sets the initial scroll position.
import { buildSessionUrl, getById } from "./dom.js";
import { foldTurns } from "./folding.js";

const PROMPT_MARGIN_PX = 12;

const scroller = getById("scroller");
const items = getById("items");
const markedItem = getById(items.dataset.marked);
export const isInitiallyDetached = !getById("later").hidden || !!getById("aside");

if (markedItem || location.pathname !== buildSessionUrl("")) history.replaceState(null, "", buildSessionUrl(""));
foldTurns(items, isInitiallyDetached, markedItem);
if (markedItem) {
  markedItem.scrollIntoView({ block: "center" });
  markedItem.animate({ outline: ["3px solid var(--accent)", "3px solid transparent"], outlineOffset: ["6px", "6px"] }, 5000);
} else scroller.scrollTop = scroller.scrollHeight;
export const isInitiallyFollowing = !markedItem && !revealLastPrompt();

// Returns true if it scrolled. A run that is active or has failed is shown at its end instead.
function revealLastPrompt() {
  const { busy, status } = getById("status").dataset;
  const prompt = [...items.children].findLast((item) => item.matches(".user, .own"));
  if (!prompt || busy || ["failed", "interrupted"].includes(status)) return false;
  const { top, bottom } = prompt.getBoundingClientRect();
  // Of a long prompt only the end is shown, which leaves room for the reply.
  const offset = Math.max(top, bottom - scroller.clientHeight / 3) - scroller.getBoundingClientRect().top;
  if (offset < 0) scroller.scrollTop += offset - PROMPT_MARGIN_PX;
  return offset < 0;
}
