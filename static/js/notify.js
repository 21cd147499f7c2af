// Opt-in browser notifications.
import { buildStorageKey, getById, showToast } from "./dom.js";

const TITLES_BY_STATUS = { "needs-you": "Needs you", failed: "Failed", interrupted: "Interrupted", idle: "Finished" };
const isSupported = "Notification" in window && "serviceWorker" in navigator;
const isEnabled = () => isSupported && Notification.permission === "granted" && !!localStorage.getItem(buildStorageKey("notify"));

// Phones show notifications only through a service worker.
export async function notifyStatusChange(row, previousStatus) {
  const { status } = row.dataset;
  if (status === previousStatus || !TITLES_BY_STATUS[status] || document.hasFocus() || !isEnabled()) return;
  if (status === "idle" && previousStatus !== "running" && previousStatus !== "waiting") return;
  const registration = await navigator.serviceWorker.ready;
  registration.showNotification(TITLES_BY_STATUS[status], { body: row.firstElementChild.textContent, tag: row.id, renotify: true, data: row.href });
}

const checkbox = getById("notify");
if (checkbox) checkbox.checked = isEnabled();
checkbox?.addEventListener("change", async () => {
  if (!checkbox.checked) return localStorage.removeItem(buildStorageKey("notify"));
  if (isSupported && (await Notification.requestPermission()) === "granted") {
    const registration = await navigator.serviceWorker.register(`${document.body.dataset.root}service-worker.js`).catch(() => null);
    if (registration) return localStorage.setItem(buildStorageKey("notify"), "yes");
    checkbox.checked = false;
    return showToast("The browser refused the notification service, as it does with an untrusted certificate. Use the webhook instead.");
  }
  checkbox.checked = false;
  showToast(isSupported ? "The browser blocks notifications from this site. Allow them in its settings." : "Browsers allow notifications only over HTTPS or on localhost. Use the webhook instead.");
});
