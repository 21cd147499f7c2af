// Applies the panel's operations to the conversation, paginates it, and preserves the scroll position.
import { activateHtmx, buildSessionUrl, createElement, fetchText, getById, morphChildren, morphNode, parseHtml } from "./dom.js";
import { countSteps, foldTurns } from "./folding.js";
import { isInitiallyDetached, isInitiallyFollowing } from "./opening.js";
import { addOperationHandler, sendMessage } from "./socket.js";

const MAX_ITEMS = 400;
const PREFETCH_DISTANCE_PX = 600;
const BOTTOM_THRESHOLD_PX = 24;

const scroller = getById("scroller");
const items = getById("items");
const [earlierButton, laterButton] = [getById("earlier"), getById("later")];
const streamingHtml = new Map(); // By item key, the HTML of the last patch of each streaming text.
// True while the latest items are not loaded. Live operations are then ignored.
let isDetached = isInitiallyDetached;
let isFollowing = isInitiallyFollowing;
let hasStructureChanged = false;
let lastScrollTop = scroller.scrollTop;

const isTurnStart = (item) => item.matches(":is(.user, .own)[data-seq]");
const getDistanceToBottom = () => scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;

function scrollToEnd() {
  // Setting `hidden` again would cost a frame, which could delay the first tokens of a reply.
  getById("to-end").toggleAttribute("hidden", true);
  scroller.scrollTop = scroller.scrollHeight;
  lastScrollTop = scroller.scrollTop;
}

export function followLatest() {
  isFollowing = true;
  if (isDetached) reattachToLatest();
  scrollToEnd();
}

function reattachToLatest() {
  isDetached = false;
  getById("aside")?.remove();
  setPageCursor(laterButton, null);
  sendMessage({ type: "resync" });
}

function setItem(key, previousKey, newItem) {
  const oldItem = getById(key);
  hasStructureChanged = true;
  if (oldItem) {
    const hasClassChanged = oldItem.className !== newItem.className;
    morphNode(oldItem, newItem);
    const details = oldItem.querySelector("details[open]");
    if (details) loadDetail(details, hasClassChanged);
  } else if (previousKey === null) items.prepend(newItem);
  else items.insertBefore(newItem, getById(previousKey)?.nextSibling ?? null);
  activateHtmx(getById(key));
}

function setPageCursor(button, cursor) {
  button.dataset.from = cursor ?? "";
  button.hidden = !cursor;
}

const addLiveHandler = (operation, handler) => addOperationHandler(operation, (...values) => isDetached || handler(...values));

addLiveHandler("set", (key, previousKey, html) => setItem(key, previousKey, parseHtml(html).firstElementChild));

addLiveHandler("drop", (key) => {
  if (getById(key)?.contains(document.activeElement)) (matchMedia("(pointer: coarse)").matches ? scroller : getById("draft")).focus();
  getById(key)?.remove();
  streamingHtml.delete(key);
});

// A code block or table can be very long, so only its last parts are parsed again.
const LONG_BLOCKS = [
  { opening: "<div class=code", part: "<span class=part>", selector: ".part", closing: "</code></pre></div>" },
  { opening: "<div class=table", part: "<table>", selector: "table", closing: "</div>" },
];

function patchLongBlock(block, html, unchangedLength) {
  const blockType = LONG_BLOCKS.find(({ opening }) => html.startsWith(opening));
  const parent = blockType && block?.querySelector(blockType.selector)?.parentNode;
  if (!parent || unchangedLength < blockType.part.length) return false;
  const endIndex = html.indexOf(blockType.closing);
  const startIndex = html.lastIndexOf(blockType.part, Math.min(unchangedLength, endIndex) - blockType.part.length);
  if (startIndex < 0) return false;
  const unchangedPartCount = html.slice(0, startIndex).split(blockType.part).length - 1;
  morphChildren(parent, parent.children[unchangedPartCount], parseHtml(html.slice(startIndex, endIndex)));
  morphChildren(block.parentNode, block.nextSibling, parseHtml(html.slice(endIndex + blockType.closing.length)));
  return true;
}

addLiveHandler("grow", (key, block, start, stop, appendedHtml, isStreaming) => {
  const html = (streamingHtml.get(key) ?? "").slice(start, stop) + appendedHtml;
  const item = getById(key);
  if (isStreaming) streamingHtml.set(key, html);
  else streamingHtml.delete(key);
  if (!item) return;
  const prose = item.querySelector(".prose");
  if (start || !patchLongBlock(prose.children[block], html, stop)) morphChildren(prose, prose.children[block], parseHtml(html));
  if (!isStreaming) item.removeAttribute("aria-busy");
});

// Earlier pages are retained if the snapshot overlaps them.
addLiveHandler("snapshot", (html, earlierCursor) => {
  const snapshotItems = [...parseHtml(html).children];
  // So are the steps that the snapshot omits, if the step after them is loaded.
  const tailIndex = snapshotItems.findIndex((item) => item.matches(".omitted")) + 1;
  const hasLoadedTail = tailIndex > 0 && !!getById(snapshotItems[tailIndex]?.id);
  if (hasLoadedTail) snapshotItems.splice(0, tailIndex);
  const keys = new Set(snapshotItems.map(({ id }) => id));
  const overlapItem = (earlierCursor || hasLoadedTail) && snapshotItems.length ? getById(snapshotItems[0].id) : null;
  const currentItems = [...items.children];
  for (const item of currentItems.slice(overlapItem ? currentItems.indexOf(overlapItem) : 0)) if (!keys.has(item.id)) item.remove();
  if (!overlapItem) setPageCursor(earlierButton, earlierCursor);
  snapshotItems.forEach((item, index) => setItem(item.id, snapshotItems[index - 1]?.id ?? null, item));
});

addOperationHandler("state", () => (hasStructureChanged = true));
addOperationHandler("frame", () => {
  if (hasStructureChanged) preserveScrollPosition(() => isFollowing && trimItems("top"));
  hasStructureChanged = false;
});

// Keeps the visible items in position when `applyChange` adds or removes items above the viewport.
function preserveScrollPosition(applyChange) {
  const viewportTop = isFollowing ? 0 : scroller.getBoundingClientRect().top;
  const anchor = !isFollowing && [...items.children].find((item) => item.getBoundingClientRect().bottom > viewportTop && !item.matches(".fold"));
  const previousTop = anchor && anchor.getBoundingClientRect().top;
  applyChange();
  foldTurns(items, isDetached, anchor);
  if (anchor?.isConnected) lastScrollTop = scroller.scrollTop += anchor.getBoundingClientRect().top - previousTop;
}

// Cuts at an item with `data-seq`. That entry is fetched again later, so none of its items is lost.
function trimItems(edge) {
  if (items.childElementCount <= MAX_ITEMS) return;
  const orderedItems = edge === "top" ? [...items.children] : [...items.children].reverse();
  const isEntryStart = ({ dataset: { seq } }, index) => seq && seq !== orderedItems[index - 1].dataset.seq;
  const cutIndex = orderedItems.findIndex((item, index) => index >= orderedItems.length - MAX_ITEMS * 0.75 && isEntryStart(item, index));
  if (cutIndex < 0) return;
  if (edge === "top") return trimTop(orderedItems, cutIndex);
  for (const item of orderedItems.slice(0, cutIndex)) item.remove();
  setPageCursor(laterButton, orderedItems[cutIndex].dataset.seq - 1);
  isDetached = true;
}

// A turn that is cut keeps its prompt, and the counts of its removed steps.
function trimTop(orderedItems, cutIndex) {
  const promptIndex = orderedItems.slice(0, cutIndex + 1).findLastIndex(isTurnStart);
  const firstIndex = promptIndex < 0 ? cutIndex : promptIndex;
  const getCursor = (index) => Number(orderedItems[index].dataset.seq) + 1;
  const steps = orderedItems.slice(firstIndex + 1, cutIndex);
  for (const item of [...orderedItems.slice(0, firstIndex), ...steps]) item.remove();
  if (firstIndex) setPageCursor(earlierButton, getCursor(firstIndex));
  if (!steps.length) return;
  const button = createElement("button", { id: `omitted-${getCursor(cutIndex)}`, className: "omitted quiet" }, "Show earlier steps");
  Object.assign(button.dataset, countSteps(steps), { from: getCursor(cutIndex) });
  orderedItems[cutIndex].before(button);
}

async function loadOmittedSteps(button) {
  if (button.ariaBusy) return;
  button.ariaBusy = "true";
  const html = await fetchText(buildSessionUrl(`stretch/?before=${button.dataset.from}`));
  button.ariaBusy = null;
  if (html === null || !button.isConnected) return;
  const pageItems = [...parseHtml(html).firstElementChild.children];
  const steps = pageItems.slice(pageItems.findLastIndex(isTurnStart) + 1).map((item) => (item.id !== button.id && getById(item.id)) || item);
  const hadFocus = button === document.activeElement;
  preserveScrollPosition(() => {
    const isInUpperHalf = [...items.children].indexOf(button) < items.childElementCount / 2;
    button.replaceWith(...steps);
    trimItems(isInUpperHalf ? "bottom" : "top");
  });
  if (hadFocus) (steps[0]?.querySelector("summary, button") ?? steps[0])?.focus({ preventScroll: true });
  activateHtmx(items);
}

async function loadPage(button) {
  if (button.hidden || button.disabled) return;
  const { from: cursor } = button.dataset;
  button.disabled = true;
  const html = await fetchText(buildSessionUrl(`stretch/?${button === earlierButton ? "before" : "after"}=${cursor}`));
  button.disabled = false;
  if (html === null || cursor !== button.dataset.from) return;
  const page = parseHtml(html).firstElementChild;
  const pageItems = [...page.children].map((item) => getById(item.id) ?? item);
  preserveScrollPosition(() => {
    items[button === earlierButton ? "prepend" : "append"](...pageItems);
    setPageCursor(button, button === earlierButton ? page.dataset.before : page.dataset.after);
    trimItems(button === earlierButton && !isFollowing ? "bottom" : "top");
  });
  if (button === laterButton && laterButton.hidden) reattachToLatest();
  activateHtmx(items);
}

async function loadDetail(details, shouldReload) {
  const body = details.querySelector(".detail");
  if (!body || (body.dataset.loaded && !shouldReload)) return;
  if (!details.dataset.detail) {
    body.replaceChildren(parseHtml("<p>The details will be here when this step is over.</p>"));
    return;
  }
  body.dataset.loaded = "yes";
  const html = await fetchText(details.dataset.detail);
  if (html === null) delete body.dataset.loaded;
  else body.replaceChildren(parseHtml(html));
}

items.addEventListener("toggle", ({ target }) => target.open && loadDetail(target), true);
// Stop auto-scrolling when the user expands an item, so that it stays in position.
items.addEventListener("click", ({ target }) => {
  if (target.closest("details:not([open]) > summary, .fold, .omitted") && !target.closest(".approval")) isFollowing = false;
  if (target.matches(".omitted")) loadOmittedSteps(target);
  if (target.closest(".fold")) foldTurns(items, isDetached, null, target.closest(".fold"));
});
for (const button of [earlierButton, laterButton]) {
  button.addEventListener("click", () => {
    isFollowing = false;
    loadPage(button);
  });
}
getById("to-end").addEventListener("click", followLatest);

scroller.addEventListener("scroll", () => {
  const scrollTop = scroller.scrollTop;
  if (getDistanceToBottom() < BOTTOM_THRESHOLD_PX && !isDetached) isFollowing = true;
  else if (scrollTop < lastScrollTop) isFollowing = false;
  lastScrollTop = scrollTop;
  getById("to-end").hidden = isFollowing;
  if (!isFollowing && scrollTop < PREFETCH_DISTANCE_PX) loadPage(earlierButton);
  if (getDistanceToBottom() < PREFETCH_DISTANCE_PX) loadPage(laterButton);
});

const resizeObserver = new ResizeObserver(() => {
  if (isFollowing) scrollToEnd();
  else getById("to-end").hidden = getDistanceToBottom() < BOTTOM_THRESHOLD_PX && !isDetached;
});
resizeObserver.observe(items);
resizeObserver.observe(scroller);
