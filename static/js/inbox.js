// Reloads an inbox page when its `data-stage` changes, unless the user has entered text on it.
import { addOperationHandler } from "./socket.js";

const REFRESH_DELAY_MS = 400;

let hasUserInput = false;
let refreshTimer;
document.addEventListener("input", () => (hasUserInput = true));

async function reloadIfStageChanged() {
  refreshTimer = null;
  const stageElement = document.querySelector("[data-stage]");
  if (!stageElement || hasUserInput) return;
  const response = await fetch(location.href).catch(() => null);
  if (!response?.ok) return;
  const stage = (await response.text()).match(/data-stage="([^"]*)"/)?.[1];
  if (stage !== stageElement.dataset.stage && !hasUserInput) location.reload();
}

addOperationHandler("rows", () => (refreshTimer ??= setTimeout(reloadIfStageChanged, REFRESH_DELAY_MS)));
