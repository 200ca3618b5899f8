// Applies the segment filter of the contact list, and uploads a contacts file.
"use strict";

on("change", "[data-segment-filter]", (select) => select.form.requestSubmit());

function showImportReport(form, kind, summary, lines) {
  const report = form.querySelector("[role=status]");
  Object.assign(report, { hidden: false, className: `notice ${kind}` });
  report.querySelector("p").textContent = summary;
  report.querySelector("ul").replaceChildren(...lines.map((textContent) => createElement("li", { textContent })));
}

async function importContacts(form) {
  const options = new FormData(form);
  options.delete("file");
  const response = await fetch(`${form.dataset.importsTo}?${new URLSearchParams(options)}`, {
    method: "POST",
    headers: { "X-Form-Token": form.dataset.token },
    body: form.elements.file.files[0],
  });
  const result = await response.json();
  if (result.error) {
    const rowErrors = Object.entries(result.fields).filter(([name]) => name.startsWith("row "));
    const summary = rowErrors.length ? `${result.error.split(". ")[0]}. Correct them, or skip them.` : result.error;
    return showImportReport(form, "bad", summary, rowErrors.map(([name, message]) => `Row ${name.slice(4)}: ${message}`));
  }
  const summary = ["created", "updated", "unchanged", "invalid"].map((name) => `${result[name].toLocaleString()} ${name}`).join(", ");
  const lines = [...result.errors, ...result.warnings].map(({ row, message }) => (row ? `Row ${row}: ${message}` : message));
  showImportReport(form, result.invalid ? "warn" : "good", `Imported: ${summary}.`, lines);
  form.closest("dialog").addEventListener("close", () => location.assign(location.pathname), { once: true });
}

on("submit", "[data-imports-to]", async (form, event) => {
  event.preventDefault();
  const { submitter } = event;
  submitter.disabled = true;
  showImportReport(form, "", "Importing. Keep this page open.", []);
  await importContacts(form).catch(() => {
    showImportReport(form, "bad", "The import was interrupted. Choose the file again: a repeat creates no duplicates.", []);
  });
  submitter.disabled = false;
});
