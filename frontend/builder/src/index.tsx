// The entry point: shows the editor, or a published version with its analytics.

import "@xyflow/react/dist/base.css";
import "./styles/frame.css";
import "./styles/canvas.css";
import "./styles/forms.css";
import { ReactFlowProvider } from "@xyflow/react";
import { createRoot } from "react-dom/client";
import { Canvas } from "./canvas/canvas.js";
import { Editor } from "./editor.js";
import { parseJson } from "./json.js";
import { BuilderStore, StoreContext } from "./store.js";
import type { PageData } from "./types.js";

const container = document.getElementById("builder")!;
document.body.classList.add("builder-page"); // A :has() selector would be re-evaluated on each edit.
const store = new BuilderStore(parseJson<PageData>(container.dataset.page!));

addEventListener("beforeunload", (event) => store.hasUnsavedChanges && event.preventDefault());
addEventListener("keydown", (event) => {
  if (!store.page.can_edit || !(event.ctrlKey || event.metaKey) || event.key !== "s") return;
  event.preventDefault();
  void store.flush();
});
// Following a link saves first, so that the browser asks only if the save has failed.
document.addEventListener("click", (event) => {
  const link = event.target instanceof Element && event.target.closest("a[href]:not([target])");
  const opensTab = event.ctrlKey || event.metaKey || event.shiftKey;
  if (!(link instanceof HTMLAnchorElement) || opensTab || !store.hasUnsavedChanges) return;
  event.preventDefault();
  void store.flush().then(() => location.assign(link.href));
});

createRoot(container).render(
  <StoreContext value={store}>
    <ReactFlowProvider>
      {store.page.analytics ? (
        <div className="workbench">
          <Canvas graph={store.state.graph!} />
        </div>
      ) : (
        <Editor />
      )}
    </ReactFlowProvider>
  </StoreContext>,
);
