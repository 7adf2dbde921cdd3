// What every page does: draw its plots, send its forms to the API, and follow work that is under way.
import { clearErrors, fieldsOf, send, showProblem } from "./api.js";
import { drawPlots, erasePlots } from "./plots.js";

const REFRESH_MS = 2000;

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.dataset.api) return;
  event.preventDefault();
  if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
  clearErrors(form);
  const [method, url] = form.dataset.api.split(" ");
  try {
    const fields = fieldsToSend(form);
    const answer = await send(method, url, form.enctype === "multipart/form-data" ? fields : Object.fromEntries(fields));
    if (form.dataset.reveal) reveal(form, answer[form.dataset.reveal]);
    else if (form.dataset.then) location.assign(form.dataset.then.replace("{id}", answer?.id));
    else location.reload();
  } catch (problem) {
    showProblem(form, problem);
  }
});

// The entry may have changed since this page was loaded, so the page's own copy of its details is never sent back.
function fieldsToSend(form) {
  const fields = fieldsOf(form);
  if ("changesOnly" in form.dataset) {
    for (const field of form.elements) if (!edited(field)) fields.delete(field.name);
  }
  return fields;
}

const edited = (field) =>
  field.type === "checkbox" ? field.checked !== field.defaultChecked : field.value !== field.defaultValue;

// A new secret is shown once, so the page is refreshed around it instead of being loaded again.
function reveal(form, secret) {
  const notice = form.querySelector(".revealed");
  notice.querySelector("code").textContent = secret;
  notice.hidden = false;
  form.reset();
  refresh();
}

// The server renders the page again, and the regions that changed take the place of the old ones.
const regions = (page) => [...page.querySelectorAll("[data-region]")];
const rendered = new Map(regions(document).map((region) => [region.id, region.innerHTML]));

async function refresh() {
  const response = document.hidden ? null : await fetch(location.href).catch(() => null);
  if (response?.status === 404) return location.reload();
  if (response?.ok) {
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const fresh of regions(page)) {
      if (rendered.get(fresh.id) === fresh.innerHTML) continue;
      if (replace(document.getElementById(fresh.id), fresh)) rendered.set(fresh.id, fresh.innerHTML);
      else page.body.dataset.live = "";
    }
    drawPlots();
    if (!("live" in page.body.dataset)) return;
  }
  setTimeout(refresh, REFRESH_MS);
}

function replace(region, fresh) {
  if (region.querySelector("details[open]")) return false; // someone may be typing in it
  const ticked = new Set([...region.querySelectorAll("[name=id]:checked")].map((box) => box.value));
  erasePlots(region);
  region.innerHTML = fresh.innerHTML;
  for (const box of region.querySelectorAll("[name=id]")) box.checked = ticked.has(box.value);
  return true;
}

drawPlots();
if ("live" in document.body.dataset) setTimeout(refresh, REFRESH_MS);
