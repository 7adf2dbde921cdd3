// The upload form. A chosen file is previewed at once, and evaluating it then sends it no second time.
import { clearErrors, fieldsOf, send, showProblem } from "./api.js";
import { byField, refuse, requireUnchanged } from "./chosen_files.js";

const POLL_MS = 500;
const MODEL_FIELDS = ["file", "example", "track", "set"];

const form = document.getElementById("upload");
const drop = document.getElementById("drop");
const panel = document.getElementById("preview");
const bar = document.getElementById("sent");
const stop = document.getElementById("stop");
const { file, example, track } = form.elements;
let attempt = new AbortController();
let previewed = null;
let chosen = [];

function startAfresh() {
  attempt.abort();
  attempt = new AbortController();
  return attempt.signal;
}

// What is sent cannot be changed on its way, so the form takes no changes meanwhile.
function freeze(frozen) {
  for (const field of form.elements) field.disabled = frozen && field !== stop;
  stop.hidden = !frozen;
}

function request() {
  const fields = fieldsOf(form);
  if (previewed) {
    for (const name of MODEL_FIELDS) fields.delete(name);
    fields.set("source", previewed);
    return fields;
  }
  if (!file.files.length && !example.value) refuse("Choose a checkpoint, or an example.");
  fields.delete("file");
  for (const [name, each] of Object.entries(byField([...file.files], form.dataset.limit))) fields.set(name, each);
  return fields;
}

function showProgress(value) {
  Object.assign(bar, { value, hidden: value === 1 });
  if (value === 1) stop.hidden = true; // the service has all of it, so it is too late to stop
}

async function upload(signal, { preview }) {
  clearErrors(form);
  try {
    const fields = request();
    if (preview) fields.set("preview", true);
    else freeze(true);
    await requireUnchanged(file.files);
    signal.throwIfAborted();
    return await send("POST", form.getAttribute("action"), fields, { signal, onProgress: showProgress });
  } catch (problem) {
    bar.hidden = true;
    if (!preview) freeze(false);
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

function modelChanged(field) {
  previewed = null;
  startAfresh();
  if (field === file) example.value = "";
  if (field === example && example.value) [file.value, track.value] = ["", example.selectedOptions[0].dataset.track];
  chosen = [...file.files];
  if (panel.querySelector("[data-status]")) panel.innerHTML = '<p class="hint">Press Preview to read the file again.</p>';
  if (field.name !== "set" && (chosen.length || example.value)) preview();
}

function offerProfilesOf(protocol) {
  const options = [...form.querySelectorAll("template")].find((each) => each.dataset.protocol === protocol);
  form.elements.profile.innerHTML = options.innerHTML;
}

form.addEventListener("input", ({ target }) => {
  if (MODEL_FIELDS.includes(target.name)) modelChanged(target);
  if (target.name === "protocol") offerProfilesOf(target.value);
});

// Chromium reports choosing the same path again as a cancellation, though the file may hold another model by now.
file.addEventListener("cancel", () => {
  if ([...file.files].some((each) => !chosen.includes(each))) modelChanged(file);
});

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  const submission = await upload(startAfresh(), { preview: false });
  if (submission) location.assign(`/models/${submission.id}`);
  else if (form.querySelector(".error:not([data-error], :empty)")) previewed = null; // the preview may have expired
});

document.getElementById("check").addEventListener("click", preview);
stop.addEventListener("click", startAfresh);
addEventListener("pageshow", ({ persisted }) => persisted && freeze(false)); // after the Back button

for (const type of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(type, (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault(); // a file dropped beside the box would otherwise replace the page
    drop.classList.toggle("over", type === "dragover");
    if (type !== "drop" || file.disabled) return;
    file.files = event.dataTransfer.files;
    modelChanged(file);
  });
}
