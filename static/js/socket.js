// The tab's WebSocket. A frame is a cursor followed by operations, each as [name, ...arguments].
import { getById } from "./dom.js";

const HEARTBEAT_TIMEOUT_MS = 5000; // The panel sends a frame at least every two seconds.
const RECONNECT_BACKOFF_MS = 200;
const MAX_RECONNECT_DELAY_MS = 2000;
const CLOSE_CODE_SIGNED_OUT = 4401;
const CLOSE_CODE_SESSION_DELETED = 4404;
const { root, session } = document.body.dataset;
const handlers = new Map();
let socket, heartbeatTimer;
let cursor = getById("items")?.dataset.cursor ?? "";
let failureCount = 0;

export function addOperationHandler(operation, handler) {
  handlers.set(operation, [...(handlers.get(operation) ?? []), handler]);
}

function dispatchOperation(operation, ...values) {
  for (const handler of handlers.get(operation) ?? []) handler(...values);
}

export function sendMessage(message) {
  if (message.type === "resync") cursor = "";
  const isOpen = socket?.readyState === WebSocket.OPEN;
  if (isOpen) socket.send(JSON.stringify(message));
  return isOpen;
}

function resetHeartbeatTimer() {
  clearTimeout(heartbeatTimer);
  heartbeatTimer = setTimeout(handleDisconnect, HEARTBEAT_TIMEOUT_MS);
}

function connectSocket() {
  const query = new URLSearchParams(session ? { session, cursor } : {});
  socket = new WebSocket(`${location.origin.replace("http", "ws")}${root}ws?${query}`);
  let frameBuffer = "";
  socket.onopen = () => {
    getById("offline").hidden = true;
    dispatchOperation("connected", failureCount > 0);
    failureCount = 0;
  };
  socket.onmessage = ({ data }) => {
    resetHeartbeatTimer();
    frameBuffer += data.slice(1);
    if (data[0] === "+") return;
    const [nextCursor, ...operations] = JSON.parse(frameBuffer);
    frameBuffer = "";
    cursor = ""; // If an operation throws, the next connection requests a snapshot.
    for (const operation of operations) dispatchOperation(...operation);
    dispatchOperation("frame");
    cursor = nextCursor;
    sendMessage({ type: "ack" });
  };
  socket.onclose = ({ code }) => {
    if (code === CLOSE_CODE_SIGNED_OUT) location.reload();
    else if (code === CLOSE_CODE_SESSION_DELETED) location.assign(root);
    else handleDisconnect();
  };
  resetHeartbeatTimer();
}

function handleDisconnect() {
  clearTimeout(heartbeatTimer);
  socket.onopen = socket.onmessage = socket.onclose = null;
  socket.close();
  failureCount += 1;
  if (failureCount > 1) showConnectionError();
  setTimeout(connectSocket, Math.min(RECONNECT_BACKOFF_MS * failureCount, MAX_RECONNECT_DELAY_MS));
}

// Browsers do not expose why a handshake failed, so diagnose it with an HTTP request.
async function showConnectionError() {
  const banner = getById("offline");
  if (banner.hidden) banner.textContent = "The connection to the panel is lost. Trying again…";
  banner.hidden = false;
  const response = await fetch(`${root}sessions/`, { method: "HEAD", headers: { "HX-Request": "true" } }).catch(() => null);
  if (response?.status === 401) location.reload();
  if (response?.ok && banner.dataset.reachable) {
    banner.textContent = "Pages load, but the live connection is refused. Check that PILOTHOUSE_PUBLIC_URL is this page's address, and that any proxy passes WebSockets on.";
  }
  banner.dataset.reachable = response?.ok ? "yes" : "";
}

// All modules have registered their handlers before DOMContentLoaded.
addEventListener("DOMContentLoaded", connectSocket);
