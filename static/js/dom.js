// Shared helpers: HTML parsing, DOM patching, HTTP requests and session storage.
const TOAST_DURATION_MS = 2500;
const ERROR_TOAST_DURATION_MS = 10_000;

export const getById = (id) => document.getElementById(id);

export const buildSessionUrl = (path) => `${document.body.dataset.root}sessions/${document.body.dataset.session}/${path}`;

export function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

// A listbox that is operated by keyboard while the focus stays in its input field.
export class ChoiceList {
  constructor(list, field) {
    Object.assign(this, { list, field, selectedIndex: 0 });
  }

  setEntries(entries, keepSelection) {
    entries.forEach((entry, index) => Object.assign(entry, { id: `${this.list.id}-${index}`, role: "option" }));
    this.list.replaceChildren(...entries);
    this.list.hidden = !entries.length;
    this.selectEntry(keepSelection ? this.selectedIndex : 0);
  }

  selectEntry(index) {
    const entries = [...this.list.children];
    const selectedEntry = entries[(this.selectedIndex = (index + entries.length) % entries.length || 0)];
    for (const entry of entries) entry.ariaSelected = entry === selectedEntry;
    this.field.setAttribute("aria-activedescendant", selectedEntry?.id ?? "");
    selectedEntry?.scrollIntoView({ block: "nearest" });
  }

  // Returns true if the list handled `key`.
  handleKey(key) {
    const offset = { ArrowDown: 1, ArrowUp: -1 }[key];
    if (offset) this.selectEntry(this.selectedIndex + offset);
    else if (key === "Enter") this.list.children[this.selectedIndex]?.click();
    return !!offset || key === "Enter";
  }
}

// A predicate for elements whose text has every word of `query`.
export function createMatcher(query) {
  const words = query.toLowerCase().split(/\s+/);
  return ({ textContent }) => words.every((word) => textContent.toLowerCase().includes(word));
}

export function parseHtml(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

// Patches `oldNode` to match `newNode` with minimal changes, which preserves the selection, the focus,
// input values and open <details> elements.
export function morphNode(oldNode, newNode) {
  if (oldNode.nodeName !== newNode.nodeName || oldNode.id !== newNode.id) return oldNode.replaceWith(newNode);
  if (oldNode.nodeType !== Node.ELEMENT_NODE) {
    if (newNode.data.startsWith(oldNode.data)) oldNode.appendData(newNode.data.slice(oldNode.length));
    else oldNode.data = newNode.data;
    return;
  }
  if (oldNode.isEqualNode(newNode) || oldNode.hasAttribute("data-keep")) return;
  for (const name of new Set([...oldNode.getAttributeNames(), ...newNode.getAttributeNames()])) {
    const value = newNode.getAttribute(name);
    if (name === "open" || (name === "hidden" && oldNode.parentNode?.id === "items") || oldNode.getAttribute(name) === value) continue;
    if (value === null) oldNode.removeAttribute(name);
    else oldNode.setAttribute(name, value);
  }
  morphChildren(oldNode, oldNode.firstChild, newNode);
}

// Patches the children of `parent`, starting at `firstChild`, to match the children of `newParent`.
export function morphChildren(parent, firstChild, newParent) {
  let oldNode = firstChild;
  for (const node of [...newParent.childNodes]) {
    const nextNode = oldNode?.nextSibling;
    if (oldNode) morphNode(oldNode, node);
    else parent.append(node);
    oldNode = nextNode;
  }
  while (oldNode) {
    const nextNode = oldNode.nextSibling;
    oldNode.remove();
    oldNode = nextNode;
  }
}

// Initializes htmx on controls that htmx did not insert itself.
export function activateHtmx(element) {
  if (element.querySelector("[hx-post], [hx-get]")) window.htmx?.process(element);
}

let toastBatchCount = 0;

// While the asynchronous `action` runs, each toast is added below the others instead of replacing them.
export function batchToasts(action) {
  if (!toastBatchCount++) getById("toasts").replaceChildren();
  return action().finally(() => (toastBatchCount -= 1));
}

export function showToast(text, tone = "error") {
  const toastElement = createElement("p", { className: `note ${tone}` }, text);
  toastElement.addEventListener("click", () => toastElement.remove());
  setTimeout(() => toastElement.remove(), ["error", "warning"].includes(tone) ? ERROR_TOAST_DURATION_MS : TOAST_DURATION_MS);
  if (toastBatchCount) getById("toasts").append(toastElement);
  else getById("toasts").replaceChildren(toastElement);
}

export const UNREACHABLE_MESSAGE = "The panel cannot be reached. Check that it is running, then try again.";

export function showRequestError(status, contentType, text) {
  showToast(contentType?.startsWith("text/plain") ? text : `The panel could not do that (${status}). Reload the page and try again.`);
}

// Returns the response text, or shows the error and returns null. Sends a POST if `body` is given.
export async function fetchText(url, body) {
  const headers = { "HX-Request": "true", "X-CSRFToken": document.body.dataset.csrf };
  try {
    const response = await fetch(url, body ? { method: "POST", headers, body } : { headers });
    const text = await response.text();
    if (response.ok) return text;
    if (response.status === 401) location.reload();
    showRequestError(response.status, response.headers.get("Content-Type"), text);
  } catch {
    showToast(UNREACHABLE_MESSAGE);
  }
  return null;
}

// Includes the panel id, so that two panels on one host never share a draft.
export const buildStorageKey = (name) => `pilothouse:${document.body.dataset.panel}:${name}`;

export const loadSessionValue = (name) => JSON.parse(sessionStorage.getItem(buildStorageKey(name)));

export function saveSessionValue(name, value) {
  try {
    sessionStorage.setItem(buildStorageKey(name), JSON.stringify(value));
  } catch {
    showToast("The browser has no room to keep this draft. It will not survive a reload.");
  }
}
