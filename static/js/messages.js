// Message actions: copy, edit and fork.
import { editMessage, forkAtMessage } from "./composer.js";
import { buildSessionUrl, fetchText, getById, showToast } from "./dom.js";

// The clipboard API needs a secure context, which a panel on a LAN may not be.
async function copyToClipboard(text) {
  if (text === null) return;
  if (!(await navigator.clipboard?.writeText(text).then(() => true, () => false))) {
    document.addEventListener("copy", (event) => (event.clipboardData.setData("text/plain", text), event.preventDefault()), { once: true });
    if (!document.execCommand("copy")) return showToast("The browser did not allow copying. Select the text instead.");
  }
  showToast("Copied", "good");
}

function findNearestSeq(item) {
  for (const direction of ["previousElementSibling", "nextElementSibling"]) {
    for (let sibling = item; sibling; sibling = sibling[direction]) if (sibling.dataset.seq) return sibling.dataset.seq;
  }
  return 0;
}

getById("items").addEventListener("click", async ({ target }) => {
  const button = target.closest("button.copy, button[data-do]");
  if (!button) return;
  const item = button.closest("#items > *");
  const messageText = item.querySelector(":scope > p")?.textContent ?? "";
  if (button.matches(".code > .copy")) copyToClipboard(button.nextElementSibling.textContent.replace(/\n$/, ""));
  else if (item.matches(".reply")) copyToClipboard(await fetchText(buildSessionUrl(`source/${item.id}/?near=${findNearestSeq(item)}`)));
  else if (button.matches(".copy")) copyToClipboard(messageText);
  else if (button.dataset.do === "edit") editMessage(item.dataset.seq);
  else if (button.dataset.do === "fork") forkAtMessage(item.dataset.seq);
});
