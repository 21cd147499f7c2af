// Uploads an attachment. If its encoding is uncertain, the user chooses one from previews.
import { buildSessionUrl, createElement, fetchText, showToast } from "./dom.js";

// Resolves to the chosen encoding, or to "" if the user cancels.
function chooseEncoding(fileName, previews) {
  const choices = previews.map(({ encoding, preview }) =>
    createElement("button", { value: encoding, className: "encoding-choice" },
      createElement("span", { dir: "auto" }, preview), createElement("small", {}, encoding)));
  const title = `The encoding of ${fileName} is uncertain`;
  const dialog = createElement("dialog", { className: "card finder encoding-dialog", ariaLabel: title },
    createElement("form", { method: "dialog", className: "stack tight" },
      // The heading takes the focus, so that an Enter meant for the composer chooses nothing.
      createElement("h2", { tabIndex: -1, autofocus: true }, title),
      createElement("p", { className: "muted" }, "Choose the preview that reads correctly."),
      createElement("div", { className: "encoding-choices" }, ...choices),
      createElement("button", { value: "" }, "Do not attach")));
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => {
    dialog.remove();
    resolve(dialog.returnValue);
  }));
}

// Resolves to the attachment, or to null if it was rejected or cancelled.
export async function uploadAttachment(file, encoding = "") {
  const body = new FormData();
  body.set("file", file);
  body.set("encoding", encoding);
  const responseText = await fetchText(buildSessionUrl("attach/"), body);
  if (!responseText) return null;
  const { warnings, encoding_previews: previews, ...attachment } = JSON.parse(responseText);
  if (previews.length) {
    const chosenEncoding = await chooseEncoding(attachment.name, previews);
    return chosenEncoding ? uploadAttachment(file, chosenEncoding) : null;
  }
  if (warnings.length) showToast(`${attachment.name}: ${warnings.join(" ")}`, "warning");
  return attachment;
}
