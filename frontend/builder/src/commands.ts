// Edits that the palette, the toolbar and the keyboard share.

import {
  DEFAULT_HANDLE,
  isFailureHandle,
  INITIAL_HANDLES,
  sortHandles,
  addFragment,
  connectExit,
  copyFragment,
  createNode,
  extractFragment,
  getHandle,
  removeElements,
  type Fragment,
} from "./graph.js";
import { findFreePosition, getPositionAfter } from "./layout.js";
import type { BuilderState, BuilderStore } from "./store.js";
import type { NodeType, Point } from "./types.js";

/** Returns the handles of the node `id`, including any that only one of `edges` names. */
export function listHandles(
  { handles, graph }: BuilderState,
  id: string,
  edges = graph?.edges,
): string[] {
  const connected = edges?.filter((edge) => edge.source === id).map(getHandle) ?? [];
  return sortHandles([...new Set([...(handles.get(id) ?? INITIAL_HANDLES), ...connected])]);
}

export function getHandleLabel(handle: string, handles: string[], nodeType?: NodeType): string {
  const label = new Map(Object.entries(nodeType?.handle_labels ?? {})).get(handle);
  if (label || handle !== DEFAULT_HANDLE) return label ?? handle;
  return handles.filter((other) => !isFailureHandle(other))[1] ? "Otherwise" : "Next";
}

/** Adds a step at `position`, selects it, and returns its ID. */
export function addStepAt(store: BuilderStore, nodeType: NodeType, position: Point): string {
  const node = createNode(store.state.graph!, nodeType, position);
  store.editGraph((graph) => addFragment(graph, { nodes: [node], edges: [] }));
  store.selectNodes([node.id]);
  return node.id;
}

/**
 * Adds a step on the selected step's first free exit, or else before its next step.
 * With no selection, the step is added near `fallbackPosition`.
 */
export function appendStep(store: BuilderStore, nodeType: NodeType, fallbackPosition: Point) {
  const { graph, handles, selectedIds } = store.state;
  if (!graph) return;
  const source = graph.nodes.find(({ id }) => selectedIds.length === 1 && id === selectedIds[0]);
  const start = source ? getPositionAfter(source) : fallbackPosition;
  const node = createNode(graph, nodeType, findFreePosition(graph, handles, start));
  let changed = addFragment(graph, { nodes: [node], edges: [] });
  if (source) {
    const edges = graph.edges.filter((edge) => edge.source === source.id);
    const targets = new Map(edges.map((edge) => [getHandle(edge), edge.target]));
    const exits = listHandles(store.state, source.id).filter((handle) => !isFailureHandle(handle));
    const handle =
      exits.find((exit) => !targets.has(exit)) ??
      exits.find((exit) => exit === DEFAULT_HANDLE) ??
      exits.at(-1);
    if (handle) {
      changed = connectExit(changed, source.id, handle, node.id);
      changed = connectExit(changed, node.id, DEFAULT_HANDLE, targets.get(handle) ?? "");
    }
  }
  store.replaceDefinition(changed);
  store.markReconfigured(node.id);
  store.selectNodes([node.id]);
}

export function pasteFragment(store: BuilderStore, fragment: Fragment) {
  if (!store.state.graph || !fragment.nodes.length) return;
  const copy = copyFragment(store.state.graph, fragment);
  store.editGraph((graph) => addFragment(graph, copy));
  store.selectNodes(copy.nodes.map((node) => node.id));
}

export function duplicateSelection(store: BuilderStore) {
  const { graph, selectedIds } = store.state;
  if (graph) pasteFragment(store, extractFragment(graph, selectedIds));
}

export function deleteSelection(store: BuilderStore, edgeIds: string[] = []) {
  const { selectedIds } = store.state;
  if (!selectedIds.length && !edgeIds.length) return;
  store.editGraph((graph) => removeElements(graph, selectedIds, edgeIds));
}
