import { type ChatClient, type ChatFile, ZupflowError } from "@zupflow/sdk/chat";
import { createIconButton } from "./controls.js";
import { createElement } from "./dom.js";
import type { Labels } from "./labels.js";

const MAX_FILE_COUNT = 10;

interface Upload {
  node: HTMLElement;
  controller: AbortController;
  file?: ChatFile; // set once it is stored
  hasFailed?: boolean;
}

/** The message box, with the files that are attached to the next message. */
export class Composer {
  readonly element: HTMLFormElement;
  readonly #client: ChatClient;
  readonly #labels: Labels;
  readonly #input: HTMLTextAreaElement;
  readonly #attachButton: HTMLButtonElement;
  readonly #filePicker = createElement("input", { type: "file", multiple: "", hidden: "" });
  readonly #uploadList = createElement("div", { class: "uploads" });
  readonly #uploads = new Set<Upload>();
  #isSubmitPending = false; // whether the message is sent when its uploads end

  constructor(client: ChatClient, labels: Labels) {
    this.#client = client;
    this.#labels = labels;
    this.#input = createElement("textarea", {
      rows: "1",
      dir: "auto",
      "aria-label": labels.message,
      placeholder: labels.placeholder,
    });
    this.#attachButton = createIconButton("attach", labels.attach, () => this.pickFiles());
    const controls = [this.#attachButton, this.#input, createIconButton("send", labels.send)];
    this.element = createElement(
      "form",
      { class: "composer" },
      this.#uploadList,
      this.#filePicker,
      ...controls,
    );
    this.element.onsubmit = (event) => {
      event.preventDefault();
      this.#submit();
    };
    this.#input.oninput = () => this.#resizeInput();
    this.#input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.#submit();
    };
    this.#input.onpaste = (event) => {
      // Office programs copy a picture of the selection together with its text.
      const { files, types } = event.clipboardData ?? new DataTransfer();
      if (!files.length || types.includes("text/plain") || !this.acceptsFiles) return;
      event.preventDefault();
      this.addFiles(files);
    };
    this.#filePicker.onchange = () => {
      this.addFiles(this.#filePicker.files ?? []);
      this.#filePicker.value = "";
    };
  }

  get acceptsFiles(): boolean {
    return !this.#attachButton.hidden;
  }

  set acceptsFiles(value: boolean) {
    this.#attachButton.hidden = !value;
  }

  focus(): void {
    this.#input.focus();
  }

  /** Opens the file dialog for the media types in `accept`. */
  pickFiles(accept = ""): void {
    this.#filePicker.accept = accept;
    this.#filePicker.click();
  }

  addFiles(files: Iterable<File>): void {
    for (const file of files) void this.#uploadFile(file);
    this.focus();
  }

  /** Puts the `text` and `files` of a rejected message back, before anything typed since. */
  restore(text: string, files: readonly ChatFile[]): void {
    this.#input.value = [text, this.#input.value].filter(Boolean).join("\n");
    for (const file of files) this.#addUpload(file.name).file = file;
    this.#resizeInput();
    this.focus();
  }

  removeFiles(): void {
    for (const upload of this.#uploads) this.#removeUpload(upload);
  }

  clear(): void {
    this.removeFiles();
    this.#input.value = "";
    this.#resizeInput();
  }

  #addUpload(name: string): Upload {
    const node = createElement(
      "div",
      { class: "upload" },
      createElement("span", { dir: "auto" }, name),
    );
    const upload = { node, controller: new AbortController() };
    const remove = () => {
      this.#removeUpload(upload);
      this.focus();
    };
    node.append(createIconButton("close", `${this.#labels.remove} ${name}`, remove));
    this.#uploadList.append(node);
    this.#uploads.add(upload);
    return upload;
  }

  #removeUpload(upload: Upload): void {
    upload.controller.abort();
    upload.node.remove();
    this.#uploads.delete(upload);
    this.#isSubmitPending = false;
  }

  async #uploadFile(file: File): Promise<void> {
    const isOverLimit =
      [...this.#uploads].filter((upload) => !upload.hasFailed).length >= MAX_FILE_COUNT;
    const upload = this.#addUpload(file.name);
    const note = upload.node.appendChild(
      createElement("p", { class: "note", role: "status" }, this.#labels.uploading),
    );
    try {
      if (isOverLimit) throw new ZupflowError(400, "invalid", this.#labels.tooManyFiles);
      upload.file = await this.#client.uploadFile(file, file.name, upload.controller.signal);
      note.remove();
      if (this.#isSubmitPending) this.#submit();
    } catch (error) {
      [upload.hasFailed, this.#isSubmitPending] = [true, false];
      note.textContent = error instanceof ZupflowError ? error.message : this.#labels.skipped;
      note.classList.add("failed");
    }
  }

  #submit(): void {
    const uploads = [...this.#uploads];
    this.#isSubmitPending = uploads.some((upload) => !upload.file && !upload.hasFailed);
    const files = uploads.flatMap((upload) => upload.file ?? []);
    if (!this.#isSubmitPending && this.#client.send(this.#input.value.trim(), { files }))
      this.clear();
    this.focus();
  }

  #resizeInput(): void {
    this.#input.style.height = "auto";
    if (this.#input.value) this.#input.style.height = `${this.#input.scrollHeight + 2}px`;
  }
}
