// Runs before a page's own scripts. Times are milliseconds since the start of the navigation.
window.probe = { longTaskCount: 0 };

// A message posted in an animation frame arrives once that frame has been painted.
probe.waitForPaint = (isVisible) =>
  new Promise((resolve) => {
    requestAnimationFrame(function checkFrame() {
      if (!isVisible()) return requestAnimationFrame(checkFrame);
      const { port1, port2 } = new MessageChannel();
      port1.onmessage = () => resolve(performance.now());
      port2.postMessage(null);
    });
  });

// Search only the mutated nodes, so that the overhead stays negligible during a long reply.
probe.watchText = (text) => {
  const matchingElements = new Set();
  const isVisible = () => [...matchingElements].some((element) => element.checkVisibility({ visibilityProperty: true }));

  function collectMatches(node) {
    if (!node.textContent?.includes(text)) return;
    const matchingChildren = [...node.childNodes].filter((child) => child.textContent.includes(text));
    if (matchingChildren.length) matchingChildren.forEach(collectMatches);
    else if (node.parentElement) matchingElements.add(node instanceof Element ? node : node.parentElement);
  }

  new Promise((resolve) => {
    let pendingPaint;
    const observer = new MutationObserver((mutations) => {
      for (const { type, target, addedNodes } of mutations) (type === "childList" ? addedNodes : [target]).forEach(collectMatches);
      if (matchingElements.size) pendingPaint ??= probe.waitForPaint(isVisible).then(resolve).then(() => observer.disconnect());
    });
    observer.observe(document, { subtree: true, childList: true, characterData: true });
  }).then((time) => (probe.paintedAt = time));
  probe.paintedAt = null;
};

// A composer can be painted before its scripts have run.
Promise.all([
  probe.waitForPaint(() => document.querySelector("textarea:enabled")?.checkVisibility()),
  new Promise((resolve) => addEventListener("DOMContentLoaded", () => resolve(performance.now()))),
]).then((times) => (probe.composerAt = Math.max(...times)));
addEventListener("keydown", ({ key, timeStamp }) => key === "Enter" && (probe.enterAt = timeStamp), true);
new PerformanceObserver((tasks) => (probe.longTaskCount += tasks.getEntries().length)).observe({ type: "longtask" });
const cookieMatch = document.cookie.match(/probe=([\w-]+)/);
if (cookieMatch) probe.watchText(cookieMatch[1]);
