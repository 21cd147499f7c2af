// Behavior that all authenticated pages share.
import "./click-guard.js";
import { createMatcher, getById, showRequestError, showToast, UNREACHABLE_MESSAGE } from "./dom.js";
import { openPalette } from "./palette.js";
import "./scroll-position.js";
import "./sidebar.js";

document.addEventListener("htmx:configRequest", ({ detail }) => {
  detail.headers["X-CSRFToken"] = document.body.dataset.csrf;
});
document.addEventListener("htmx:responseError", ({ detail: { xhr } }) => {
  showRequestError(xhr.status, xhr.getResponseHeader("Content-Type"), xhr.responseText);
});
document.addEventListener("htmx:sendError", () => showToast(UNREACHABLE_MESSAGE));

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  const { xhr, target, requestConfig } = detail;
  const isRedirected = new URL(xhr.responseURL).pathname !== new URL(requestConfig.path, location.href).pathname;
  const isPoll = requestConfig.elt.matches('[hx-trigger*="every"]');
  // A redirect leads to a whole page, which must not be swapped into an element.
  if (isRedirected) location.assign(xhr.responseURL);
  // Replacing a button between its press and its release would drop the click.
  if (isRedirected || (isPoll && target.matches(":active"))) detail.shouldSwap = false;
});

// A form's error can be far from the field that submitted the form.
const revealAlert = (container) => container.querySelector('[role="alert"]')?.scrollIntoView({ block: "center" });
document.addEventListener("htmx:afterSwap", ({ target }) => revealAlert(target));
if ("submitted" in document.body.dataset) revealAlert(document.querySelector(".scroll"));
getById("dismiss-messages")?.addEventListener("click", () => {
  getById("messages").remove();
  getById("main").focus();
});

// Store the search in the URL, so that navigating back from a result restores it.
document.addEventListener("htmx:afterRequest", ({ target, detail }) => {
  if (detail.successful && target.matches("[data-in-address]")) history.replaceState(null, "", detail.xhr.responseURL);
});

// Some forms take seconds to submit. Mark the button as busy, and prevent a double submission.
document.addEventListener("submit", (event) => {
  const button = event.submitter;
  if (event.defaultPrevented || !button) return;
  if (button.ariaBusy || (button.dataset.confirm && !confirm(button.dataset.confirm))) event.preventDefault();
  else button.ariaBusy = "true";
});

// A page that is restored from the back/forward cache is stale.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());

let dateTimeFormat; // Created lazily: it loads locale data, which most pages do not need.
for (const time of document.querySelectorAll("time[datetime]")) {
  dateTimeFormat ??= new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
  time.textContent = dateTimeFormat.format(new Date(time.dateTime));
}

setInterval(() => {
  for (const timer of document.querySelectorAll("time[data-since], time[data-until]")) {
    const { since, until } = timer.dataset;
    const seconds = Math.max(0, Math.round(since ? Date.now() / 1000 - since : until - Date.now() / 1000));
    timer.textContent = since ? `${seconds} s` : `in ${seconds} s`;
  }
}, 1000);

getById("open-palette").addEventListener("click", openPalette);
document.addEventListener("click", ({ target }) => getById(target.closest("[data-click]")?.dataset.click)?.click());

document.addEventListener("click", async ({ target }) => {
  const button = target.closest("[data-pick-model]");
  if (button) (await import("./model-picker.js")).openModelPicker(button);
});

// A search field hides those elements of its `data-filter` selector that do not match.
document.addEventListener("input", ({ target }) => {
  if (!target.dataset.filter) return;
  const isMatch = createMatcher(target.value);
  for (const entry of document.querySelectorAll(target.dataset.filter)) entry.hidden = !isMatch(entry);
});
// Enter in such a field must not submit the form around it.
document.addEventListener("keydown", (event) => event.key === "Enter" && event.target.dataset?.filter && event.preventDefault());

function openAdjacentSession(offset) {
  const rows = [...document.querySelectorAll("#sessions a[id]")];
  rows[rows.findIndex((row) => row.ariaCurrent) + offset]?.click();
}

const SHORTCUT_ACTIONS = {
  "Alt+J": () => openAdjacentSession(1),
  "Alt+K": () => openAdjacentSession(-1),
  "Alt+A": () => document.querySelector(".approval, .question")?.focus(),
  "Alt+M": () => getById("draft")?.focus(),
};

document.addEventListener("keydown", (event) => {
  // On a Mac, Option with a letter types a character, so Control-Option stands for Alt there.
  const isAltPressed = event.altKey && event.ctrlKey === navigator.platform.startsWith("Mac");
  const modifier = isAltPressed ? "Alt" : !event.altKey && (event.ctrlKey || event.metaKey) && "Ctrl";
  if (!modifier || event.shiftKey) return;
  const shortcut = `${modifier}+${isAltPressed ? event.code.replace("Key", "") : event.key.toUpperCase()}`;
  const target = [...document.querySelectorAll("[data-shortcut]:not([hidden])")].find(({ dataset }) => dataset.shortcut === shortcut);
  if (!target && !SHORTCUT_ACTIONS[shortcut]) return;
  event.preventDefault();
  if (target) target.click();
  else SHORTCUT_ACTIONS[shortcut]();
});
