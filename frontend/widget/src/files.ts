// Shows the files of a message. A request needs the chat token, so content is loaded as a blob.

import type { ChatClient, ChatFile } from "@zupflow/sdk/chat";
import { createTextButton } from "./controls.js";
import { createElement } from "./dom.js";
import type { Labels } from "./labels.js";

// Any other type, SVG included, could run a script from a blob URL in the page's origin.
const INLINE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const MAX_PREVIEW_PIXELS = 640;

function formatSize(byteCount: number): string {
  const [unit, divisor] = byteCount < 1e6 ? ["kilobyte", 1e3] : ["megabyte", 1e6];
  const format = { style: "unit", unit, maximumFractionDigits: 1 } as const;
  return Math.max(0.1, byteCount / divisor).toLocaleString(undefined, format);
}

async function saveFile(client: ChatClient, file: ChatFile): Promise<void> {
  const content = new Blob([await client.downloadFile(file.id)], {
    type: "application/octet-stream",
  });
  const url = URL.createObjectURL(content);
  createElement("a", { href: url, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** Returns the image `file` on a canvas, which needs no `img-src blob:` in the page's policy. */
async function renderPreview(client: ChatClient, file: ChatFile): Promise<HTMLCanvasElement> {
  const bitmap = await createImageBitmap(await client.downloadFile(file.id));
  const scale = Math.min(1, MAX_PREVIEW_PIXELS / Math.max(bitmap.width, bitmap.height));
  const canvas = createElement("canvas", { role: "img", "aria-label": file.name });
  [canvas.width, canvas.height] = [
    Math.ceil(bitmap.width * scale),
    Math.ceil(bitmap.height * scale),
  ];
  canvas.getContext("2d")?.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  bitmap.close();
  return canvas;
}

/** Returns a button that downloads `file`. An image is loaded when it scrolls into view. */
export function renderFile(client: ChatClient, file: ChatFile, labels: Labels): HTMLElement {
  const note = createElement("span", { class: "note" }, formatSize(file.size));
  const download = () =>
    void saveFile(client, file).catch(() => (note.textContent = labels.unavailableFile));
  const button = createTextButton(file.name, download, "file");
  button.append(note);
  if (INLINE_TYPES.includes(file.content_type)) {
    const observer = new IntersectionObserver((entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      // An image that cannot be loaded or decoded keeps its download button.
      renderPreview(client, file).then(
        (canvas) => button.prepend(canvas),
        () => {},
      );
    });
    observer.observe(button);
  }
  return button;
}
