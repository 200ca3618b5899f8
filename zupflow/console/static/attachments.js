// Uploads the files chosen in a `data-uploads-to` input, and adds their ids to its form.
"use strict";

on("change", "input[data-uploads-to]", async (input) => {
  const { form } = input;
  const files = [...input.files];
  input.value = "";
  form.ariaBusy = "true"; // A busy form is not submitted.
  let hasFailed = false;
  for (const file of files) {
    const chip = createElement("span", { className: "chip", textContent: `Uploading ${file.name}` });
    form.querySelector("[data-uploaded-files]").append(chip);
    try {
      const { id, name } = await uploadFile(input.dataset.uploadsTo, form.elements._token.value, file);
      chip.replaceChildren(...buildAttachmentNodes(id, name));
      form.querySelector("textarea")?.removeAttribute("required");
    } catch (error) {
      hasFailed = true;
      chip.textContent = `${file.name}: ${error.message}`;
      chip.classList.add("error-text");
    }
  }
  form.ariaBusy = null;
  if ("reloadsAfterUpload" in form.dataset && !hasFailed) location.assign(location.pathname);
});

on("click", "[data-removes-attachment]", (button) => button.parentElement.remove());

async function uploadFile(path, token, file) {
  const url = new URL(path, location.href);
  url.searchParams.set("name", file.name);
  const response = await fetch(url, { method: "POST", headers: { "X-Form-Token": token }, body: file });
  // A proxy's error page is not JSON.
  const record = await response.json().catch(() => ({ error: `The upload failed with status ${response.status}.` }));
  if (record.error) throw new Error(record.error);
  return record;
}

function buildAttachmentNodes(id, name) {
  const field = createElement("input", { type: "hidden", name: "file_ids", value: id });
  const button = createElement("button", { type: "button", textContent: "×", ariaLabel: `Remove ${name}` });
  button.toggleAttribute("data-removes-attachment", true);
  return [name, field, button];
}
