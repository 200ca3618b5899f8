import { Graph as LayoutGraph, layout } from "@dagrejs/dagre";
import { isFailureHandle, getHandle, moveNodes, sortHandles } from "./graph.js";
import type { FlowEdge, FlowNode, Graph, Point } from "./types.js";

export const NODE_WIDTH = 216;
const COLUMN_GAP = 64;
const ROW_GAP = 32;
const BASE_HEIGHT = 124; // of a node with no exit rows, including its analytics
const EXIT_ROW_HEIGHT = 26;

export type HandlesByNode = ReadonlyMap<string, string[]>;

function estimateHeight(node: FlowNode, handles: HandlesByNode): number {
  const rows = handles.get(node.id)?.filter((handle) => !isFailureHandle(handle));
  return BASE_HEIGHT + EXIT_ROW_HEIGHT * (rows?.length ?? 1);
}

/** Returns `graph` with its nodes arranged from left to right. */
export function arrangeNodes(graph: Graph, handles: HandlesByNode): Graph {
  const layoutGraph = new LayoutGraph();
  layoutGraph.setGraph({ rankdir: "LR", ranksep: COLUMN_GAP, nodesep: ROW_GAP });
  // Dagre breaks cycles in insertion order, so the start node comes first.
  const nodes = graph.nodes.toSorted((a, b) => +(b.id === graph.start) - +(a.id === graph.start));
  const keys = new Map(nodes.map((node, index) => [node.id, `n${index}`]));
  const boxes = nodes.map((node) => {
    const box = { width: NODE_WIDTH, height: estimateHeight(node, handles), x: 0, y: 0 };
    layoutGraph.setNode(keys.get(node.id) ?? "", box);
    return [node.id, box] as const;
  });
  // Dagre puts a node's first successor lowest, so edges are added in reverse order of their exits.
  const getRank = (edge: FlowEdge) =>
    sortHandles(handles.get(edge.source) ?? []).indexOf(getHandle(edge));
  for (const edge of graph.edges.toSorted((a, b) => getRank(b) - getRank(a))) {
    const [source, target] = [keys.get(edge.source), keys.get(edge.target)];
    const weight = isFailureHandle(getHandle(edge)) ? 1 : 4;
    if (source && target && source !== target) layoutGraph.setEdge(source, target, { weight });
  }
  layout(layoutGraph);
  return moveNodes(
    graph,
    new Map(
      boxes.map(([id, box]) => [id, { x: box.x - box.width / 2, y: box.y - box.height / 2 }]),
    ),
  );
}

const hasPosition = ({ position }: FlowNode) =>
  typeof position?.x === "number" && typeof position.y === "number";

/** Returns `graph` with a position for each node that has none. */
export function fillPositions(graph: Graph, handles: HandlesByNode): Graph {
  if (graph.nodes.every(hasPosition)) return graph;
  if (!graph.nodes.some(hasPosition)) return arrangeNodes(graph, handles);
  return graph.nodes
    .filter((node) => !hasPosition(node))
    .reduce((result, { id }) => {
      const sourceId = result.edges.find((edge) => edge.target === id)?.source;
      const source = result.nodes.find((node) => node.id === sourceId && hasPosition(node));
      const position = findFreePosition(result, handles, getPositionAfter(source));
      return moveNodes(result, new Map([[id, position]]));
    }, graph);
}

export function getPositionAfter(node: FlowNode | undefined): Point {
  const position = node?.position;
  return position ? { x: position.x + NODE_WIDTH + COLUMN_GAP, y: position.y } : { x: 0, y: 0 };
}

/** Returns the first position at or below `start` where a new node hides no other. */
export function findFreePosition(graph: Graph, handles: HandlesByNode, start: Point): Point {
  let y = Math.round(start.y);
  const column = graph.nodes
    .filter((node) => hasPosition(node) && Math.abs(node.position!.x - start.x) < NODE_WIDTH)
    .sort((a, b) => a.position!.y - b.position!.y);
  for (const node of column) {
    const bottom = node.position!.y + estimateHeight(node, handles);
    if (y < bottom && y + BASE_HEIGHT + EXIT_ROW_HEIGHT > node.position!.y) y = bottom + ROW_GAP;
  }
  return { x: Math.round(start.x), y };
}
