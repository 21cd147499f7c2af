// Keeps the scroll position when a form redirects back to its own page. The browser restores only
// the document's position, and a page scrolls inside an element.
import { loadSessionValue, saveSessionValue } from "./dom.js";

const STORAGE_KEY = "page-scroll";
const scroller = document.querySelector(".scroll:has(> .page)");

// The content's position in the viewport. Unlike `scrollTop`, it accounts for a message above it.
const getContentTop = () => (scroller.querySelector(".page > :not(.note)") ?? scroller).getBoundingClientRect().top;

if (scroller) {
  const saved = loadSessionValue(STORAGE_KEY);
  if (saved) saveSessionValue(STORAGE_KEY, null);
  // A form that is rendered again without a redirect shows its error or its result instead.
  const isRedirected = performance.getEntriesByType("navigation")[0]?.redirectCount > 0;
  if (isRedirected && saved?.path === location.pathname) scroller.scrollTop += getContentTop() - saved.contentTop;

  document.addEventListener("submit", () => {
    saveSessionValue(STORAGE_KEY, scroller.scrollTop ? { path: location.pathname, contentTop: getContentTop() } : null);
  });
}
