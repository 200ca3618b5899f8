// Pure edits of a graph. None mutates its argument, and unchanged nodes keep their identity.

import { formatValue, isObject, setKey } from "./json.js";
import type { FlowEdge, FlowNode, Graph, JsonObject, NodeType, Point } from "./types.js";

export const DEFAULT_HANDLE = "default";
const FAILURE_HANDLES = ["invalid", "timeout", "error"];

export type Fragment = Pick<Graph, "nodes" | "edges">;

export const isFailureHandle = (handle: string) => FAILURE_HANDLES.includes(handle);
export const getHandle = (edge: FlowEdge) => edge.sourceHandle || DEFAULT_HANDLE;
export const getEdgeId = (edge: FlowEdge) => JSON.stringify([edge.source, getHandle(edge)]);

/** The handles that a node is assumed to have until the server has reported them. */
export const INITIAL_HANDLES = [DEFAULT_HANDLE, "error"];

/** Returns `handles` in the order of display: named ones, the default one, `empty`, failures. */
export function sortHandles(handles: string[]): string[] {
  const getRank = (handle: string) =>
    isFailureHandle(handle) ? 3 : [DEFAULT_HANDLE, "empty"].indexOf(handle) + 1;
  return handles.toSorted((a, b) => getRank(a) - getRank(b));
}

/** Returns `object` with the numbers at `keys` as strings. YAML reads `id: 1` as a number. */
function stringifyKeys(object: JsonObject, keys: string[]): JsonObject {
  return keys
    .filter((key) => object[key] != null && typeof object[key] !== "string")
    .reduce((copy, key) => setKey(copy, key, formatValue(copy[key])), object);
}

/** Returns `definition` as a graph, or null if its nodes or edges are too malformed to draw. */
export function toGraph(definition: JsonObject): Graph | null {
  const [rawNodes, rawEdges] = [definition.nodes ?? [], definition.edges ?? []];
  if (!Array.isArray(rawNodes) || !rawNodes.every(isObject)) return null;
  if (!Array.isArray(rawEdges) || !rawEdges.every(isObject)) return null;
  const nodes = rawNodes.map((node) => stringifyKeys(node, ["id", "type"])) as FlowNode[];
  const edges = rawEdges.map((edge) => stringifyKeys(edge, ["source", "target", "sourceHandle"]));
  const isDrawable =
    nodes.every((node) => node.id && node.type && isObject(node.config ?? {})) &&
    new Set(nodes.map((node) => node.id)).size === nodes.length &&
    edges.every((edge) => edge.source && edge.target);
  return isDrawable ? ({ ...stringifyKeys(definition, ["start"]), nodes, edges } as Graph) : null;
}

export function findNodeType(types: NodeType[], node: FlowNode): NodeType | undefined {
  return types.find(
    ({ type, version }) => type === node.type && version === Number(node.version ?? 1),
  );
}

/** Returns an ID that starts like `name` and is not in `usedIds`. */
function generateId(name: string, usedIds: Set<string>): string {
  const stem = name.replace(/_\d+$/, "").slice(0, 90);
  let id = name;
  for (let number = 2; usedIds.has(id); number++) id = `${stem}_${number}`;
  return id;
}

export function createNode(graph: Graph, nodeType: NodeType, position: Point): FlowNode {
  const name = nodeType.title.toLowerCase().replace(/[^\p{L}\d]+/gu, "_");
  return {
    id: generateId(name, new Set(graph.nodes.map((node) => node.id))),
    type: nodeType.type,
    ...(nodeType.version === 1 ? {} : { version: nodeType.version }),
    config: nodeType.initial_config,
    position,
  };
}

export function addFragment(graph: Graph, { nodes, edges }: Fragment): Graph {
  const start = graph.nodes.length ? graph.start : nodes[0]?.id;
  return { ...graph, start, nodes: [...graph.nodes, ...nodes], edges: [...graph.edges, ...edges] };
}

export function updateNode(graph: Graph, id: string, update: (node: FlowNode) => FlowNode): Graph {
  return { ...graph, nodes: graph.nodes.map((node) => (node.id === id ? update(node) : node)) };
}

export function moveNodes(graph: Graph, positions: Map<string, Point>): Graph {
  const nodes = graph.nodes.map((node) => {
    const position = positions.get(node.id);
    return position
      ? { ...node, position: { x: Math.round(position.x), y: Math.round(position.y) } }
      : node;
  });
  return { ...graph, nodes };
}

/** Points the exit `handle` of `source` at `target`, or disconnects it if `target` is empty. */
export function connectExit(graph: Graph, source: string, handle: string, target: string): Graph {
  const edges = graph.edges.filter((edge) => edge.source !== source || getHandle(edge) !== handle);
  const sourceHandle = handle === DEFAULT_HANDLE ? {} : { sourceHandle: handle };
  return { ...graph, edges: target ? [...edges, { source, ...sourceHandle, target }] : edges };
}

export function removeElements(graph: Graph, nodeIds: string[], edgeIds: string[] = []): Graph {
  const removedIds = new Set(nodeIds);
  const nodes = graph.nodes.filter((node) => !removedIds.has(node.id));
  const edges = graph.edges.filter(
    (edge) =>
      !removedIds.has(edge.source) &&
      !removedIds.has(edge.target) &&
      !edgeIds.includes(getEdgeId(edge)),
  );
  if (!removedIds.has(graph.start ?? "")) return { ...graph, nodes, edges };
  const successor = graph.edges.find(
    (edge) => removedIds.has(edge.source) && !removedIds.has(edge.target),
  );
  return { ...graph, start: successor?.target ?? nodes[0]?.id, nodes, edges };
}

/** Returns the nodes `ids` with the edges between them. */
export function extractFragment(graph: Graph, ids: string[]): Fragment {
  return {
    nodes: graph.nodes.filter((node) => ids.includes(node.id)),
    edges: graph.edges.filter((edge) => ids.includes(edge.source) && ids.includes(edge.target)),
  };
}

/** Returns `fragment` with IDs that `graph` does not use, shifted so that it hides no node. */
export function copyFragment(graph: Graph, fragment: Fragment): Fragment {
  const usedIds = new Set(graph.nodes.map((node) => node.id));
  const origin = fragment.nodes[0]?.position ?? { x: 0, y: 0 };
  const isOccupied = (offset: number) =>
    graph.nodes.some(({ position: p }) => p?.x === origin.x + offset && p.y === origin.y + offset);
  let offset = 40;
  while (isOccupied(offset)) offset += 40;
  const newIds = new Map<string, string>();
  const nodes = fragment.nodes.map((node) => {
    const id = generateId(node.id, usedIds);
    usedIds.add(id);
    newIds.set(node.id, id);
    const { x, y } = node.position ?? origin;
    return { ...node, id, position: { x: x + offset, y: y + offset } };
  });
  const edges = fragment.edges.flatMap((edge) => {
    const [source, target] = [newIds.get(edge.source), newIds.get(edge.target)];
    return source && target ? [{ ...setKey(edge, "id", undefined), source, target }] : [];
  });
  return { nodes, edges };
}

/**
 * Follows a change of the handles of the node `id` from `before` to `after`.
 * A renamed handle keeps its edge, and a removed handle loses it.
 */
export function remapEdges(graph: Graph, id: string, before: string[], after: string[]): Graph {
  const removed = before.filter((handle) => !after.includes(handle));
  const added = after.filter((handle) => !before.includes(handle));
  const isAffected = (edge: FlowEdge) => edge.source === id && removed.includes(getHandle(edge));
  if (!graph.edges.some(isAffected)) return graph;
  const edges = graph.edges.flatMap((edge) => {
    if (!isAffected(edge)) return [edge];
    const sourceHandle = after[before.indexOf(getHandle(edge))] ?? "";
    const isRenamed = added.includes(sourceHandle) && !isFailureHandle(sourceHandle);
    return isRenamed ? [{ ...edge, sourceHandle }] : [];
  });
  return { ...graph, edges };
}
