// The composer. It retains a draft until the panel has stored it. The prompt id makes resending idempotent.
import { handleCompletionKey } from "./completion.js";
import { followLatest } from "./conversation.js";
import { batchToasts, buildSessionUrl, createElement, fetchText, getById, loadSessionValue, saveSessionValue, showToast } from "./dom.js";
import { addOperationHandler, sendMessage } from "./socket.js";
import { uploadAttachment } from "./uploads.js";

const MAX_MESSAGE_BYTES = 1_000_000; // The server closes the socket for a message over 1 MiB.
const MAX_UPLOAD_BYTES = 25 * 2 ** 20;
const PREWARM_INTERVAL_MS = 30_000;
const BUSY_INDICATOR_DELAY_MS = 100; // Most prompts are stored sooner, so an immediate indicator would flicker.
const FORK_PROMPT_ID = "fork"; // The held prompt that `fork_session` creates.

const form = getById("composer");
const field = getById("draft");
const draftKey = `draft:${document.body.dataset.session}`;
const savedDraft = loadSessionValue(draftKey);
// `editState` has the `seq` of the message to replace, the id of the held prompt that it `supersedes`, the
// `original` content of either, and the `draft` and `attachments` that the composer had before.
let { sending: pendingMessage = null, attachments = [], editing: editState = null } = savedDraft ?? {};
let correction = null; // The content and mode of a send that was requested while `pendingMessage` was unacknowledged.
let isForking = false;
let pendingUploadCount = 0;
let lastPrewarmTime = -Infinity;

const hasUnsupportedImages = () => attachments.some(({ image }) => image) && !getById("status").dataset.images;

// These two match `parse_composer_input`.
const isShellCommand = (text) => /^!(?!\[)/.test(text);
const isCommand = (text) => isShellCommand(text) || /^\/compact( |$)/.test(text);

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function renderCommandWarning() {
  const isShown = isShellCommand(field.value);
  const lineCount = isShown ? field.value.split("\n").filter((line) => line.trim()).length : 0;
  form.classList.toggle("command", isShown);
  getById("command-warning").hidden = !isShown;
  getById("send").ariaLabel = isShown ? "Run the command" : "Send";
  setText(getById("command-text"), `${lineCount > 1 ? `All ${lineCount} lines run` : "This runs"} in the shell, with no approval. To send a message instead, start with a space.`);
}

export function renderDraftState() {
  renderCommandWarning();
  setText(getById("editing-text"), editState?.seq ? "This replaces an earlier message, on a new branch." : "This message has not been sent.");
  getById("restore").hidden = !editState?.seq;
  for (const row of getById("status").querySelectorAll("[data-prompt]")) row.hidden = row.dataset.prompt === editState?.supersedes;
  form.ariaBusy = pendingMessage || pendingUploadCount ? "true" : null;
  getById("editing").hidden = !editState;
  getById("restore").dataset.pane = `undo/?since=${editState?.seq}`;
  getById("text-only").hidden = !hasUnsupportedImages();
  getById("when").hidden = !(getById("status").dataset.busy && field.value) || !!pendingMessage || /^[!/]/.test(field.value);
}

const saveDraft = () => saveSessionValue(draftKey, { text: field.value, sending: pendingMessage, attachments, editing: editState });

function handleDraftChange() {
  saveDraft();
  renderDraftState();
  field.style.height = "";
  if (field.value) field.style.height = `${field.scrollHeight}px`;
}

function setAttachments(newAttachments) {
  attachments = newAttachments;
  getById("attached").replaceChildren(...newAttachments.map((attachment) =>
    createElement("button", { type: "button", textContent: attachment.name, ariaLabel: `Remove ${attachment.name}`, onclick: () => setAttachments(attachments.filter((other) => other !== attachment)) })));
  handleDraftChange();
}

// The leading space keeps a command from absorbing the other text, which would then run too.
function joinDrafts(first, second) {
  if (!first || !second) return first || second;
  return `${isCommand(first) ? " " : ""}${first}\n\n${second}`;
}

export function addToDraft(text) {
  field.value = joinDrafts(field.value, text);
  field.focus();
  handleDraftChange();
}

const getContent = () => ({ text: field.value, attachments: attachments.map(({ id }) => id), replaces: editState?.seq, supersedes: editState?.supersedes });
const isCurrentContent = ({ text, attachments, replaces, supersedes }) => JSON.stringify({ text, attachments, replaces, supersedes }) === JSON.stringify(getContent());
const confirmDiscardingEdit = () => !editState?.original || isCurrentContent(editState.original) || confirm("Discard your changes to the message that you are editing?");

// The server retains the original, and the previous draft returns after the edit.
async function startEdit(path, supersedes) {
  if (pendingMessage || pendingUploadCount) return showToast("The current draft is still on its way. Try again in a moment.");
  if (!confirmDiscardingEdit()) return;
  const responseText = await fetchText(buildSessionUrl(path), new URLSearchParams({ id: supersedes ?? "" }));
  if (!responseText || pendingMessage) return;
  const original = JSON.parse(responseText);
  editState = { draft: field.value, attachments, ...editState, seq: original.replaces ?? undefined, supersedes };
  field.value = original.text;
  attachments = original.attachments;
  editState.original = getContent();
  setAttachments(attachments);
  field.focus();
}

export const editMessage = (seq) => startEdit(`messages/${seq}/edit/`);

function endEdit(remainingText, remainingAttachments) {
  field.value = joinDrafts(editState?.draft ?? "", remainingText);
  const previousAttachments = editState?.attachments ?? [];
  editState = null;
  setAttachments([...previousAttachments, ...remainingAttachments]);
}

// crypto.randomUUID needs a secure context, which a panel on a LAN may not be.
const generateId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

const forkKey = generateId(); // A retry after a lost response returns the same fork.

export async function forkAtMessage(seq) {
  if (isForking) return;
  isForking = true;
  const forkId = await fetchText(buildSessionUrl("fork/"), new URLSearchParams({ before: seq, key: forkKey }));
  isForking = !!forkId;
  if (!forkId) return;
  saveSessionValue(`draft:${forkId}`, { text: "", isNewFork: true });
  location.assign(buildSessionUrl(`../${forkId}/`));
}

function submitPrompt(shouldSteer = form.elements.when.value === "steer") {
  if (pendingMessage) correction = { ...getContent(), shouldSteer };
  if (pendingMessage || !(field.value.trim() || attachments.length)) return;
  if (pendingUploadCount) return showToast("An attachment is still on its way. Send again in a moment.");
  if (hasUnsupportedImages() && !confirm("This model will not see the images. Send anyway?")) return;
  const message = { type: "prompt", id: generateId(), steer: shouldSteer, ...getContent() };
  if (new TextEncoder().encode(JSON.stringify(message)).length > MAX_MESSAGE_BYTES) {
    return showToast("This message is too long to send. Put the text in a file in the project, and name that.");
  }
  pendingMessage = message;
  correction = null;
  sendMessage(message);
  saveDraft();
  setTimeout(renderDraftState, BUSY_INDICATOR_DELAY_MS);
  followLatest();
}

const uploadFiles = (files) => batchToasts(() => uploadEachFile(files));

async function uploadEachFile(files) {
  for (const file of files) {
    if (file.size > MAX_UPLOAD_BYTES) {
      showToast(`${file.name} is larger than 25 MB. Put it in the project, and name it with @.`);
      continue;
    }
    pendingUploadCount += 1;
    renderDraftState();
    const attachment = await uploadAttachment(file);
    pendingUploadCount -= 1;
    setAttachments(attachment ? [...attachments, attachment] : attachments);
  }
}

// If the draft has changed since it was submitted, the outdated version must not be sent.
function resumePendingMessage() {
  pendingMessage.isOutdated ||= !isCurrentContent(pendingMessage);
  saveDraft();
  sendMessage(pendingMessage.isOutdated ? { type: "withdraw", id: pendingMessage.id } : pendingMessage);
}

addOperationHandler("connected", (isReconnect) => {
  if (pendingMessage) resumePendingMessage();
  // In an empty session, prewarm the worker now: it can take longer to start than the user takes to type.
  else if (!isReconnect && !document.hidden && !getById("items").childElementCount) sendMessage({ type: "typing" });
});

addOperationHandler("stored", (id) => {
  if (id !== pendingMessage?.id) return;
  const { text, attachments: sentAttachmentIds = [], replaces, supersedes, isOutdated } = pendingMessage;
  pendingMessage = null;
  form.querySelector('[name="when"][value="steer"]').checked = true;
  if (isOutdated) showToast("The message had been sent before you changed it. Your changes are still in the composer.");
  if (replaces !== editState?.seq || supersedes !== editState?.supersedes) return handleDraftChange(); // The edit was cancelled.
  // Preserve text that was entered after the message was sent.
  const remainingText = field.value.startsWith(text) ? field.value.slice(text.length) : field.value;
  endEdit(remainingText, attachments.filter(({ id }) => !sentAttachmentIds.includes(id)));
});

addOperationHandler("withdrawn", (id) => {
  if (id !== pendingMessage?.id) return;
  pendingMessage = null;
  handleDraftChange();
  if (correction && isCurrentContent(correction)) submitPrompt(correction.shouldSteer);
  else if (field.value) showToast("The message was not sent, because you changed it. Send it when it is ready.");
});

addOperationHandler("refused", (id, reason) => {
  if (id !== pendingMessage?.id) return;
  pendingMessage = null;
  handleDraftChange();
  showToast(reason);
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  submitPrompt();
});

field.addEventListener("keydown", (event) => {
  if (event.isComposing || event.keyCode === 229) return;
  if (handleCompletionKey(event.key)) return event.preventDefault();
  if (event.key !== "Enter" || event.shiftKey) return;
  // A phone's keyboard has no Shift-Enter, so there Enter makes a new line.
  if (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey) return;
  event.preventDefault();
  submitPrompt(event.altKey ? false : undefined);
});

field.addEventListener("input", () => {
  handleDraftChange();
  if (performance.now() - lastPrewarmTime > PREWARM_INTERVAL_MS && sendMessage({ type: "typing" })) lastPrewarmTime = performance.now();
});

field.addEventListener("paste", (event) => {
  // Spreadsheets copy an image of the cells along with their text. Paste the text.
  if (!event.clipboardData.files.length || event.clipboardData.types.includes("text/html") && event.clipboardData.getData("text/plain")) return;
  event.preventDefault();
  uploadFiles([...event.clipboardData.files]);
});
for (const type of ["dragover", "drop"]) {
  getById("main").addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    if (type === "drop") uploadFiles([...event.dataTransfer.files]);
  });
}
getById("pick").addEventListener("click", () => getById("picker").click());
getById("picker").addEventListener("change", ({ target }) => uploadFiles([...target.files]).then(() => (target.value = "")));

getById("editing").querySelector("button").addEventListener("click", () => {
  if (!confirmDiscardingEdit()) return;
  endEdit("", []);
  field.focus();
});
getById("stop").addEventListener("click", () => fetchText(buildSessionUrl("stop/"), new URLSearchParams()));
getById("status").addEventListener("click", async ({ target }) => {
  const action = target.closest("[data-queue]")?.dataset.queue;
  if (!action) return;
  const row = target.closest("[data-prompt]");
  if (row.ariaBusy) return;
  row.ariaBusy = "true";
  if (action === "send") followLatest();
  if (action === "edit") await startEdit("queue/edit/", row.dataset.prompt);
  else await fetchText(buildSessionUrl(`queue/${action}/`), new URLSearchParams({ id: row.dataset.prompt }));
  row.ariaBusy = null;
});

// Do not overwrite text that was entered before this script loaded.
if (savedDraft && field.value === field.defaultValue) field.value = savedDraft.text;
setAttachments(attachments);
if (savedDraft?.isNewFork) startEdit("queue/edit/", FORK_PROMPT_ID);
