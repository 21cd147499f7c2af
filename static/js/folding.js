// Collapses a finished turn's tool calls into one button above its reply. The items remain siblings.
import { createElement, getById } from "./dom.js";

// A turn that ends without a reply is collapsed only if it has more steps than this.
const MAX_UNFOLDED_STEPS = 5;

const expandedFoldIds = new Set();

// Includes the steps that are not loaded, whose counts are on an `.omitted` button.
export function countSteps(turnItems) {
  const count = (name, selector) => turnItems.reduce((sum, item) => sum + Number(item.matches(".omitted") ? item.dataset[name] : item.matches(selector)), 0);
  return { calls: count("calls", ".call"), failed: count("failed", ".call.failed"), denied: count("denied", ".call.denied") };
}

function groupByTurn(items) {
  const groups = [[]];
  for (const item of items.children) {
    if (item.matches(".user, .own")) groups.push([]);
    else if (!item.matches(".fold")) groups.at(-1).push(item);
  }
  return groups;
}

// A turn starts expanded if it contains `visibleItem`, an open <details> or the selection.
export function foldTurns(items, isDetached, visibleItem, toggledButton) {
  if (toggledButton && !expandedFoldIds.delete(toggledButton.id)) expandedFoldIds.add(toggledButton.id);
  const activeButtons = new Set();
  const turns = groupByTurn(items);
  for (const turn of turns) {
    const replyIndex = turn.findLastIndex((item) => item.matches(".reply, .call"));
    const isFinished = turn !== turns.at(-1) || !(isDetached || getById("status").dataset.busy);
    const counts = countSteps(turn);
    const isFoldable = isFinished && replyIndex >= 0 && (turn[replyIndex].matches(".reply") || counts.calls > MAX_UNFOLDED_STEPS);
    const foldableItems = isFoldable ? turn.slice(0, replyIndex).filter((item) => !item.matches(".notice")) : [];
    const id = `fold-${turn[replyIndex]?.id}`;
    if (counts.calls && foldableItems.length > 1) {
      const isInUse = (item) => item === visibleItem || item.querySelector("details[open]") || (!getSelection().isCollapsed && getSelection().containsNode(item, true));
      if (!getById(id) && foldableItems.some(isInUse)) expandedFoldIds.add(id);
      const button = getById(id) ?? createElement("button", { id, className: "fold quiet" });
      const errorLabels = ["failed", "denied"].filter((state) => counts[state]).map((state) => `${counts[state]} ${state}`);
      button.textContent = [`${counts.calls} step${counts.calls > 1 ? "s" : ""}`, ...errorLabels].join(", ");
      button.ariaExpanded = expandedFoldIds.has(id);
      if (button.nextSibling !== foldableItems[0]) foldableItems[0].before(button);
      activeButtons.add(button);
    }
    const isCollapsed = activeButtons.has(getById(id)) && !expandedFoldIds.has(id);
    for (const item of turn) item.toggleAttribute("hidden", isCollapsed && foldableItems.includes(item));
  }
  for (const button of items.querySelectorAll(".fold")) if (!activeButtons.has(button)) button.remove();
}
