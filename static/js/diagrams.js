// Draws each finished Mermaid code block as an image. workbench/web/views/diagrams.py explains the frame.
import { createElement } from "./dom.js";

const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const resultsBySource = new Map();
let framePromise = null;

// The frame's content cannot be read, so its response is checked first. That also caches it.
async function loadFrame() {
  const url = `${document.body.dataset.root}diagram-frame/`;
  const response = await fetch(url, { headers: { "HX-Request": "true" } });
  const text = await response.text();
  if (!response.ok) throw new Error(text.slice(0, 300));
  const frame = createElement("iframe", { className: "diagram-frame", title: "Diagrams", sandbox: "allow-scripts", inert: true, src: url });
  document.body.append(frame);
  return new Promise((resolve) => frame.addEventListener("load", () => resolve(frame)));
}

async function renderSource(source) {
  const frame = await (framePromise ??= loadFrame());
  const { port1, port2 } = new MessageChannel();
  frame.contentWindow.postMessage({ source, isDark: darkScheme.matches }, "*", [port2]);
  const { data } = await new Promise((resolve) => (port1.onmessage = resolve));
  if (data.error) throw new Error(data.error);
  return `data:image/svg+xml,${encodeURIComponent(data.svg)}`;
}

async function drawBlock(block) {
  const source = block.querySelector("pre").textContent;
  if (!resultsBySource.has(source)) resultsBySource.set(source, renderSource(source));
  const element = await resultsBySource.get(source).then(
    (src) => createElement("div", { className: "diagram", tabIndex: 0 }, createElement("img", { src, alt: source })),
    ({ message }) => createElement("p", { className: "diagram-error muted" }, `The diagram could not be drawn: ${message}`),
  );
  if (block.lastElementChild.matches("pre") && block.querySelector("pre").textContent === source) block.append(element);
}

function drawDiagrams() {
  for (const block of document.querySelectorAll(".code[data-language=mermaid]")) {
    if (block.lastElementChild.matches("pre") && !block.closest("[aria-busy]")) drawBlock(block);
  }
}

let isScheduled = false;
new MutationObserver(() => {
  if (!isScheduled) setTimeout(() => ((isScheduled = false), drawDiagrams()), 200);
  isScheduled = true;
}).observe(document.body, { subtree: true, childList: true, attributeFilter: ["aria-busy"] });

darkScheme.addEventListener("change", () => {
  resultsBySource.clear();
  document.querySelectorAll(".diagram").forEach((diagram) => diagram.remove());
});
drawDiagrams();
