
// Answers each {source, isDark} from the page with {svg} or {error}, on the message's port.
let renderQueue = Promise.resolve();
let diagramCount = 0;

async function renderDiagram({ source, isDark }) {
  mermaid.initialize({ startOnLoad: false, securityLevel: "strict", suppressErrorRendering: true, theme: isDark ? "dark" : "neutral", fontFamily: "system-ui, sans-serif" });
  const { svg } = await mermaid.render(`diagram-${++diagramCount}`, source);
  // An image needs well-formed XML and a size of its own.
  const element = new DOMParser().parseFromString(svg, "text/html").querySelector("svg");
  const { width, height } = element.viewBox.baseVal;
  if (width) Object.entries({ width, height }).forEach(([name, value]) => element.setAttribute(name, value));
  return { svg: new XMLSerializer().serializeToString(element) };
}

addEventListener("message", ({ data, ports: [port] }) => {
  renderQueue = renderQueue
    .then(() => renderDiagram(data))
    .catch((error) => ({ error: String(error.message ?? error) }))
    .then((result) => port.postMessage(result));
});
