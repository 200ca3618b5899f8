import { useReactFlow } from "@xyflow/react";
import { useEffect } from "react";
import { deleteSelection, duplicateSelection, pasteFragment } from "../commands.js";
import { extractFragment, toGraph } from "../graph.js";
import { formatJson, parseJson } from "../json.js";
import { useStore } from "../store.js";
import type { JsonObject } from "../types.js";

const CLIPBOARD_PREFIX = '{"zupflow_steps":';

const isTyping = () => document.activeElement?.matches("input, textarea, select") ?? false;

/** Handles the canvas's keyboard shortcuts and the clipboard, except in form controls. */
export function useShortcuts() {
  const store = useStore();
  const flow = useReactFlow();
  useEffect(() => {
    function deleteElements() {
      const edges = flow.getEdges().filter((edge) => edge.selected);
      deleteSelection(
        store,
        edges.map((edge) => edge.id),
      );
    }

    function panCanvas(x: number, y: number) {
      const viewport = flow.getViewport();
      void flow.setViewport({ ...viewport, x: viewport.x + x, y: viewport.y + y });
    }

    function handleKey(event: KeyboardEvent) {
      if (isTyping()) return;
      const modifiers =
        event.ctrlKey || event.metaKey ? `mod+${event.shiftKey ? "shift+" : ""}` : "";
      const key = modifiers + event.key.toLowerCase();
      const actions: Record<string, () => unknown> = {
        "mod+z": store.undo,
        "mod+shift+z": store.redo,
        "mod+y": store.redo,
        "mod+d": () => duplicateSelection(store),
        "mod+a": () => store.selectNodes(store.state.graph?.nodes.map(({ id }) => id) ?? []),
        "+": () => flow.zoomIn(),
        "-": () => flow.zoomOut(),
        ...(!document.activeElement?.closest(".side-panel") && {
          delete: deleteElements,
          backspace: deleteElements,
        }),
        ...(document.activeElement?.matches(".react-flow") && {
          arrowleft: () => panCanvas(80, 0),
          arrowright: () => panCanvas(-80, 0),
          arrowup: () => panCanvas(0, 80),
          arrowdown: () => panCanvas(0, -80),
        }),
      };
      if (!actions[key]) return;
      event.preventDefault();
      actions[key]();
    }

    function handleCopy(event: ClipboardEvent) {
      const { graph, selectedIds } = store.state;
      if (isTyping() || getSelection()?.toString() || !graph || !selectedIds.length) return;
      const text = formatJson({ zupflow_steps: extractFragment(graph, selectedIds) });
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
      if (event.type === "cut") deleteSelection(store);
    }

    function handlePaste(event: ClipboardEvent) {
      const text = event.clipboardData?.getData("text/plain") ?? "";
      if (isTyping() || !text.startsWith(CLIPBOARD_PREFIX)) return;
      const fragment = toGraph(parseJson<{ zupflow_steps: JsonObject }>(text).zupflow_steps);
      if (fragment) pasteFragment(store, fragment);
    }

    const controller = new AbortController();
    const options = { signal: controller.signal };
    document.addEventListener("keydown", handleKey, options);
    document.addEventListener("copy", handleCopy, options);
    document.addEventListener("cut", handleCopy, options);
    document.addEventListener("paste", handlePaste, options);
    return () => controller.abort();
  }, [store, flow]);
}
