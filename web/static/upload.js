// The upload form. A chosen file is previewed at once, and evaluating it then sends it no second time.
import { clearErrors, fieldsOf, send, showProblem } from "./api.js";

const POLL_MS = 500;
const MODEL_FIELDS = ["file", "example", "track", "set"];

const form = document.getElementById("upload");
const drop = document.getElementById("drop");
const panel = document.getElementById("preview");
const bar = document.getElementById("sent");
const { file, example, track } = form.elements;
let attempt = new AbortController();
let previewed = null;

function startAfresh() {
  attempt.abort();
  attempt = new AbortController();
  return attempt.signal;
}

function request() {
  const fields = fieldsOf(form);
  if (previewed) {
    for (const name of MODEL_FIELDS) fields.delete(name);
    fields.set("source", previewed);
    return fields;
  }
  const files = [...file.files].sort((a, b) => b.name.endsWith(".onnx") - a.name.endsWith(".onnx") || a.size - b.size);
  const refuse = (message) => {
    throw { fields: { file: message } };
  };
  if (!files.length && !example.value) refuse("Choose a checkpoint, or an example.");
  if (files.length > 2) refuse("Choose one file, or an ONNX graph and its weights file.");
  if (files.reduce((sum, each) => sum + each.size, 0) > form.dataset.limit) refuse("That is over the size limit.");
  fields.delete("file");
  files.forEach((each, index) => fields.set(index ? "companion" : "file", each));
  return fields;
}

async function upload(signal, extra = {}) {
  clearErrors(form);
  try {
    const fields = request();
    for (const [name, value] of Object.entries(extra)) fields.set(name, value);
    const onProgress = (value) => Object.assign(bar, { value, hidden: value === 1 });
    return await send("POST", form.getAttribute("action"), fields, { signal, onProgress });
  } catch (problem) {
    bar.hidden = true;
    if (!signal.aborted) showProblem(form, problem);
  }
}

async function preview() {
  previewed = null;
  const signal = startAfresh();
  const submission = await upload(signal, { preview: true });
  while (submission && !signal.aborted) {
    const response = await fetch(`/upload/preview/${submission.id}`).catch(() => null);
    const html = response?.ok && (await response.text());
    if (html && !signal.aborted) {
      panel.innerHTML = html;
      const { status } = panel.firstElementChild.dataset;
      if (status === "done") previewed = submission.id;
      if (status !== "queued" && status !== "running") return;
    }
    await new Promise((next) => setTimeout(next, POLL_MS));
  }
}

form.addEventListener("input", ({ target }) => {
  if (!MODEL_FIELDS.includes(target.name)) return;
  previewed = null;
  startAfresh();
  if (target === file) example.value = "";
  if (target === example && example.value) [file.value, track.value] = ["", example.selectedOptions[0].dataset.track];
  if (target.name !== "set" && (file.files.length || example.value)) preview();
  else if (panel.querySelector("[data-status]")) panel.innerHTML = '<p class="hint">Press Preview to read the file again.</p>';
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const submission = await upload(startAfresh());
  if (submission) location.assign(`/models/${submission.id}`);
  else if (form.querySelector(".error:not([data-error], :empty)")) previewed = null; // the preview may have expired
});

document.getElementById("check").addEventListener("click", preview);

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault(); // a file dropped beside the box would otherwise replace the page
    drop.classList.toggle("over", type === "dragover");
    if (type !== "drop") return;
    file.files = event.dataTransfer.files;
    file.dispatchEvent(new Event("input", { bubbles: true }));
  });
}
