// The session list, its mobile drawer, and the pending count in the document title.
import { fetchText, getById, loadSessionValue, morphNode, parseHtml, saveSessionValue } from "./dom.js";
import { notifyStatusChange } from "./notify.js";
import { addOperationHandler } from "./socket.js";

const list = getById("sessions");
const drawer = getById("drawer");
let title = document.title;

export function updateTitle(text) {
  if (text) title = `${text} · Pilothouse`;
  const pendingCount = Number(getById("needing").textContent);
  getById("needing").hidden = !pendingCount;
  document.title = pendingCount ? `(${pendingCount}) Needs you · ${title}` : title;
  drawer.toggleAttribute("data-needing", pendingCount > 0);
}

const getSortKey = (element) => (element.matches("a") ? element : element.querySelector("a[id]"))?.dataset.order ?? "";

function insertSorted(parent, element, selector) {
  const siblings = [...parent.querySelectorAll(selector)].filter((sibling) => sibling !== element);
  const nextSibling = siblings.find((sibling) => getSortKey(sibling) < getSortKey(element)) ?? parent.querySelector(":scope > .more");
  if (element.parentNode !== parent || element.nextElementSibling !== nextSibling) parent.insertBefore(element, nextSibling);
}

// Decrements the pagination offset, because later rows shift on the server too.
function removeRow(row) {
  const moreButton = list.querySelector(".more");
  if (row && moreButton) moreButton.dataset.start = Math.max(1, moreButton.dataset.start - 1);
  row?.remove();
}

// A page of rows and a single changed row have the same markup, so both are merged here.
function mergeRows(fragment) {
  for (const group of fragment.querySelectorAll("section")) {
    list.querySelector(".none")?.remove();
    const existingGroup = getById(group.id);
    if (existingGroup) morphNode(existingGroup.querySelector("header"), group.querySelector("header"));
    for (const row of group.querySelectorAll("a[id]")) if (row.hidden || getById(row.id)?.parentNode !== existingGroup) removeRow(getById(row.id));
    for (const hiddenRow of group.querySelectorAll("a[hidden]")) hiddenRow.remove();
    for (const row of existingGroup ? group.querySelectorAll("a[id]") : []) {
      const existingRow = getById(row.id);
      if (existingRow) morphNode(existingRow, row);
      insertSorted(existingGroup, existingRow ?? row, "a[id]");
    }
    insertSorted(list, existingGroup ?? group, "section");
  }
  for (const emptyGroup of list.querySelectorAll("section:not(:has(a[id]))")) emptyGroup.remove();
  markCurrentLink();
}

function markCurrentLink() {
  for (const link of document.querySelectorAll("#sidebar a:not(.brand)")) {
    if (link.pathname === location.pathname && !link.matches(".links:not(.pages) > [href$='/projects/']")) link.ariaCurrent = "page";
  }
}

async function loadRows(offset) {
  const html = await fetchText(`${list.dataset.url}?start=${offset}`);
  if (html === null) return;
  const fragment = parseHtml(html);
  const moreButton = fragment.querySelector(".more");
  if (offset) {
    const ids = [...fragment.querySelectorAll("a[id]")].map(({ id }) => id);
    const firstNewId = ids.find((id) => !getById(id)) ?? ids[0];
    list.querySelector(".more")?.remove();
    mergeRows(fragment);
    if (moreButton) list.append(moreButton);
    getById(firstNewId)?.focus(); // The focused button was removed.
  } else {
    list.replaceChildren(fragment);
    markCurrentLink();
  }
}

addOperationHandler("rows", (html, pendingCount) => {
  const rows = parseHtml(html);
  for (const row of rows.querySelectorAll("a[id]")) notifyStatusChange(row, getById(row.id)?.dataset.status ?? "");
  mergeRows(rows);
  getById("needing").textContent = pendingCount;
  updateTitle();
});
addOperationHandler("connected", (isReconnect) => isReconnect && loadRows(0));

function setDrawerOpen(isOpen) {
  document.body.classList.toggle("drawer-open", isOpen);
  drawer.ariaExpanded = isOpen;
  getById("main").inert = isOpen;
  (isOpen ? getById("sidebar").querySelector("a") : drawer).focus();
}

document.addEventListener("click", ({ target }) => {
  if (target.closest("#drawer")) setDrawerOpen(true);
  else if (target.closest("#sessions .more")) loadRows(target.dataset.start);
  else if (drawer.ariaExpanded === "true" && !target.closest("#sidebar")) setDrawerOpen(false);
});
document.addEventListener("keydown", ({ key }) => key === "Escape" && drawer.ariaExpanded === "true" && setDrawerOpen(false));
// Reading `scrollTop` on unload would force a style recalculation. A click can precede "scrollend".
for (const type of ["scrollend", "click"]) list.addEventListener(type, () => saveSessionValue("list-scroll", list.scrollTop));

if (loadSessionValue("list-scroll")) list.scrollTop = loadSessionValue("list-scroll");
markCurrentLink();
updateTitle();
