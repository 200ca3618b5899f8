// Adds the files chosen in a `data-document-upload` form to a knowledge base, one at a time.
"use strict";

on("change", "form[data-document-upload] input[type=file]", async (input) => {
  const { form } = input;
  if (!input.files.length) return;
  const status = form.querySelector("[role=status]");
  const files = [...input.files];
  const errors = [];
  input.disabled = true;
  status.hidden = false;
  status.classList.remove("bad");
  for (const [index, file] of files.entries()) {
    status.textContent = `Uploading ${file.name} (${index + 1} of ${files.length})`;
    await addDocument(form, file).catch((error) => errors.push(`${file.name}: ${error.message}`));
  }
  if (!errors.length) return location.assign(location.pathname);
  const addedCount = files.length - errors.length;
  status.textContent = errors.join(" ") + (addedCount ? " Reload to see the other files." : "");
  status.classList.add("bad");
  input.disabled = false;
  input.value = "";
});

async function addDocument(form, file) {
  const fields = new URLSearchParams(new FormData(form));
  const stored = await uploadFile(form.dataset.documentUpload, fields.get("_token"), file);
  fields.set("external_id", file.name);
  fields.set("file_id", stored.id);
  const response = await fetch(location.pathname, { method: "POST", body: fields, redirect: "manual" });
  if (response.type === "opaqueredirect") return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  throw new Error(page.querySelector("[role=alert]")?.textContent ?? `It was not added (status ${response.status}).`);
}
