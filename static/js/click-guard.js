// Disables a card's buttons briefly after they appear or move, so that input meant for one card never answers another.
// Positions are compared, because no event reports every cause of a move.
const GUARD_DURATION_MS = 500;
const POLL_INTERVAL_MS = 100;
const GUARDED_BUTTONS = ":is(.approval form, .question form, #needs article > .row, .queued) button";

let guards = new WeakMap(); // By button: its last position, and the time at which it accepts input.
let pollTimer;
let pointerDownTime = 0;

function getPosition(button) {
  if (!button.checkVisibility()) return null;
  const { x, y } = button.getBoundingClientRect();
  return { x, y };
}

const hasMoved = (from, to) => (from && to ? Math.hypot(from.x - to.x, from.y - to.y) >= 1 : from !== to);

function updateGuards() {
  const now = performance.now();
  const buttons = [...document.querySelectorAll(GUARDED_BUTTONS)];
  // All reads precede all writes, so that the layout is computed once.
  for (const button of buttons) {
    const position = getPosition(button);
    if (!guards.has(button) || hasMoved(guards.get(button).position, position)) guards.set(button, { position, enabledAt: now + GUARD_DURATION_MS });
  }
  for (const button of buttons) {
    // Unlike `disabled`, this attribute leaves the focus on the button.
    const ariaDisabled = now < guards.get(button).enabledAt ? "true" : null;
    if (button.ariaDisabled !== ariaDisabled) button.ariaDisabled = ariaDisabled;
  }
  clearTimeout(pollTimer);
  if (buttons.length && !document.hidden) pollTimer = setTimeout(updateGuards, POLL_INTERVAL_MS);
}

// Keyboard shortcuts, and Enter in a card's field, dispatch a click too.
addEventListener("click", (event) => {
  const button = event.target.closest(GUARDED_BUTTONS);
  if (!button) return;
  updateGuards();
  // A press that began too early stays ignored, however long it lasts.
  const inputTime = event.detail ? pointerDownTime : performance.now();
  if (inputTime >= guards.get(button).enabledAt) return;
  event.preventDefault();
  event.stopImmediatePropagation();
}, true);

addEventListener("pointerdown", () => {
  updateGuards();
  pointerDownTime = performance.now();
}, true);
addEventListener("pointerover", updateGuards, true);
// A card that arrived in a background tab appears only now.
document.addEventListener("visibilitychange", () => {
  guards = new WeakMap();
  updateGuards();
});
new MutationObserver(updateGuards).observe(document.body, { childList: true, subtree: true });
updateGuards();
