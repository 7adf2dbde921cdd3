// Calls to the REST API, and its errors shown beside their fields.

// XMLHttpRequest, because fetch does not report an upload's progress.
export function send(method, url, body, { onProgress, signal } = {}) {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    const lost = { detail: "The service did not answer. Nothing you typed is lost, so try again." };
    request.open(method, url);
    request.responseType = "json";
    request.setRequestHeader("X-CSRF-Token", document.querySelector("meta[name=csrf-token]").content);
    request.upload.onprogress = (event) => onProgress?.(event.loaded / event.total);
    request.onload = () => (request.status < 300 ? resolve(request.response) : reject(request.response ?? lost));
    request.onerror = request.onabort = () => reject(lost);
    signal?.addEventListener("abort", () => request.abort());
    if (!(body instanceof FormData)) request.setRequestHeader("Content-Type", "application/json");
    request.send(body instanceof FormData ? body : JSON.stringify(body));
  });
}

export function fieldsOf(form) {
  const fields = new FormData(form);
  for (const box of form.querySelectorAll("[type=checkbox]")) fields.set(box.name, box.checked);
  return fields;
}

export function clearErrors(form) {
  for (const slot of form.querySelectorAll(".error")) slot.textContent = "";
  for (const field of form.elements) field.removeAttribute("aria-invalid");
}

export function showProblem(form, { detail, fields = {} }) {
  const slots = [...form.querySelectorAll("[data-error]")].filter((slot) => slot.dataset.error in fields);
  for (const slot of slots.toReversed()) {
    const field = form.elements[slot.dataset.error];
    slot.textContent = fields[slot.dataset.error];
    field.setAttribute("aria-invalid", "true");
    field.focus();
  }
  if (slots.length) return;
  form.append(Object.assign(document.createElement("span"), { className: "error", role: "alert", textContent: detail }));
}
