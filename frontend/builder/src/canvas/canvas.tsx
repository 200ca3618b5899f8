import {
  Background,
  Controls,
  MarkerType,
  ReactFlow,
  useReactFlow,
  useViewportStore,
  type Edge,
  type OnConnectEnd,
  type OnEdgesChange,
  type OnNodesChange,
} from "@xyflow/react";
import { useCallback, useEffect, useLayoutEffect, useRef, useState, type DragEvent } from "react";
import { addStepAt, listHandles } from "../commands.js";
import { getStepName } from "../configs.js";
import { isFailureHandle, connectExit, getEdgeId, getHandle, moveNodes } from "../graph.js";
import { isEqual } from "../json.js";
import { NODE_WIDTH } from "../layout.js";
import { useBuilderState, useStore, type BuilderState } from "../store.js";
import type { FlowEdge, Graph, Problem } from "../types.js";
import { NODE_TYPE_FORMAT } from "./palette.js";
import { useShortcuts } from "./shortcuts.js";
import { StepNode, type CanvasNode, type StepData } from "./step-node.js";

export const FIT_VIEW_OPTIONS = { padding: "28px", maxZoom: 1 } as const;
const MIN_INITIAL_ZOOM = 0.6;
// Each frame of a drag costs the browser time for every element that it paints. A large flow
// therefore omits the steps that are out of view, and from a distance also their details.
const MIN_DETAIL_ZOOM = 0.45;
const MAX_UNCULLED_NODES = 60;
const NODE_COMPONENTS = { step: StepNode };
const EDGE_OPTIONS = {
  markerEnd: { type: MarkerType.ArrowClosed },
};
const NO_PROBLEMS: Problem[] = [];

/** Returns the canvas nodes for `state`. Unchanged ones are reused, so they are not rendered. */
function buildNodes(state: BuilderState, graph: Graph, previousNodes: CanvasNode[]): CanvasNode[] {
  const previousById = new Map(previousNodes.map((node) => [node.id, node]));
  const selectedIds = new Set(state.selectedIds);
  const edgesBySource = new Map(graph.nodes.map(({ id }) => [id, [] as FlowEdge[]]));
  for (const edge of graph.edges) edgesBySource.get(edge.source)?.push(edge);
  return graph.nodes.map((node) => {
    const previous = previousById.get(node.id);
    const selected = selectedIds.has(node.id);
    const data: StepData = {
      node,
      handles: listHandles(state, node.id, edgesBySource.get(node.id)),
      problems: state.problemsByNode.get(node.id) ?? NO_PROBLEMS,
      isStart: node.id === graph.start,
    };
    const isUnchanged =
      previous?.data.node === node &&
      previous.data.isStart === data.isStart &&
      previous.data.handles.join("\n") === data.handles.join("\n") &&
      isEqual(previous.data.problems, data.problems);
    if (isUnchanged) return previous.selected === selected ? previous : { ...previous, selected };
    const position = previous?.dragging ? previous.position : node.position!;
    const ariaLabel = `Step ${getStepName(node)}`;
    return { ...previous, id: node.id, type: "step", position, selected, data, ariaLabel };
  });
}

function buildEdges(graph: Graph, previousEdges: Edge[]): Edge[] {
  const previousById = new Map(previousEdges.map((edge) => [edge.id, edge]));
  const edgesById = new Map(graph.edges.map((edge) => [getEdgeId(edge), edge]));
  const lefts = new Map(graph.nodes.map((node) => [node.id, node.position!.x]));
  return [...edgesById].map(([id, edge]) => {
    const { source, target } = edge;
    const sourceHandle = getHandle(edge);
    const className = isFailureHandle(sourceHandle) ? "failure-edge" : "";
    // A curve would disappear behind the steps if it leads backwards or starts at the bottom.
    const isForward = (lefts.get(target) ?? 0) > (lefts.get(source) ?? 0) + NODE_WIDTH;
    const type = isForward && !className ? "default" : "smoothstep";
    const previous = previousById.get(id);
    if (previous?.target === target && previous.type === type) return previous;
    const ariaLabel = `Connection from ${source} (${sourceHandle}) to ${target}`;
    return { id, type, source, sourceHandle, target, className, ariaLabel };
  });
}

/** Pans the canvas, if necessary, so that the node `id` is in view. */
function useRevealNode(id: string | null | undefined) {
  const store = useStore();
  const flow = useReactFlow();
  useEffect(() => {
    const position = store.state.graph?.nodes.find((node) => node.id === id)?.position;
    const bounds = document.querySelector(".canvas")?.getBoundingClientRect();
    // A node that was clicked or dragged is in view, and must not move under the pointer.
    if (!position || !bounds || document.activeElement?.getAttribute("data-id") === id) return;
    const center = { x: position.x + NODE_WIDTH / 2, y: position.y + 60 };
    const { x, y } = flow.flowToScreenPosition(center);
    const margin = (flow.getZoom() * NODE_WIDTH) / 2;
    const isInView =
      x > bounds.left + margin && x < bounds.right - margin && y > bounds.top && y < bounds.bottom;
    if (!isInView) void flow.setCenter(center.x, center.y, { zoom: flow.getZoom() });
  }, [id, store, flow]);
}

export function Canvas({ graph }: { graph: Graph }) {
  const store = useStore();
  const flow = useReactFlow();
  const canEdit = store.page.can_edit;
  const selectedIds = useBuilderState((state) => state.selectedIds);
  const problemsByNode = useBuilderState((state) => state.problemsByNode);
  // A drag changes only these nodes. The draft gets their positions when it ends.
  const [nodes, setNodes] = useState(() => buildNodes(store.state, graph, []));
  const [edges, setEdges] = useState(() => buildEdges(graph, []));
  const latestNodes = useRef(nodes);
  const isDistant = useViewportStore((state) => state.transform[2] < MIN_DETAIL_ZOOM);
  const isLarge = nodes.length > MAX_UNCULLED_NODES;
  useShortcuts();
  useRevealNode(selectedIds.length === 1 ? selectedIds[0] : null);
  useRevealNode(useBuilderState((state) => state.currentNodeId));

  useLayoutEffect(() => {
    setNodes((latestNodes.current = buildNodes(store.state, graph, latestNodes.current)));
    setEdges((previousEdges) => buildEdges(graph, previousEdges));
  }, [store, graph, selectedIds, problemsByNode]);

  const handleNodesChange = useCallback<OnNodesChange<CanvasNode>>(
    (changes) => {
      const changed = (latestNodes.current = changes.applyTo(latestNodes.current));
      setNodes(changed);
      store.selectNodes(changed.filter((node) => node.selected).map((node) => node.id));
      const moved = changed.filter(({ position: { x, y }, data }) => {
        return x !== data.node.position?.x || y !== data.node.position.y;
      });
      if (!moved.length || moved.some((node) => node.dragging)) return;
      const positions = new Map(moved.map((node) => [node.id, node.position]));
      store.editGraph((current) => moveNodes(current, positions));
      latestNodes.current = buildNodes(store.state, store.state.graph!, changed);
    },
    [store],
  );

  const handleEdgesChange = useCallback<OnEdgesChange>(
    (changes) => setEdges((previousEdges) => changes.applyTo(previousEdges)),
    [],
  );

  // A connection can end anywhere on a node, and not only on its handle.
  const handleConnectEnd = useCallback<OnConnectEnd>(
    (event, { fromHandle, toNode }) => {
      const { clientX, clientY } = "changedTouches" in event ? event.changedTouches[0]! : event;
      const element = document.elementFromPoint(clientX, clientY)?.closest(".react-flow__node");
      const target = element?.getAttribute("data-id") ?? toNode?.id;
      if (!fromHandle?.id || !target || target === fromHandle.nodeId) return;
      store.editGraph((current) => connectExit(current, fromHandle.nodeId, fromHandle.id!, target));
    },
    [store],
  );

  /** Shows the whole flow if its text stays legible, or else its beginning. */
  async function showInitialView() {
    const start = graph.nodes.find((node) => node.id === graph.start)?.position;
    if (!start) return;
    await flow.fitView(FIT_VIEW_OPTIONS);
    if (flow.getZoom() >= MIN_INITIAL_ZOOM) return;
    const zoom = 0.8;
    const { height } = document.querySelector(".canvas")!.getBoundingClientRect();
    await flow.setViewport({ zoom, x: 24 - start.x * zoom, y: height / 3 - start.y * zoom });
  }

  function handleDrop(event: DragEvent) {
    const index = event.dataTransfer.getData(NODE_TYPE_FORMAT);
    const nodeType = index ? store.page.node_types[Number(index)] : undefined;
    if (!nodeType) return;
    event.preventDefault();
    const { x, y } = flow.screenToFlowPosition({ x: event.clientX, y: event.clientY });
    addStepAt(store, nodeType, { x: Math.round(x - NODE_WIDTH / 2), y: Math.round(y - 20) });
  }

  return (
    <div className="canvas" onDragOver={(event) => event.preventDefault()} onDrop={handleDrop}>
      <ReactFlow
        aria-label="Canvas"
        className={isLarge && isDistant ? "is-distant" : ""}
        onlyRenderVisibleElements={isLarge}
        tabIndex={0}
        nodes={nodes}
        edges={edges}
        nodeTypes={NODE_COMPONENTS}
        defaultEdgeOptions={EDGE_OPTIONS}
        defaultMarkerColor={null}
        onNodesChange={handleNodesChange}
        onEdgesChange={handleEdgesChange}
        onConnectEnd={handleConnectEnd}
        nodesDraggable={canEdit}
        nodesConnectable={canEdit}
        connectOnClick={false}
        edgesFocusable={false}
        deleteKeyCode={null}
        minZoom={0.1}
        maxZoom={1.5}
        elevateEdgesOnSelect={false}
        onInit={() => void showInitialView()}
      >
        <Background gap={18} />
        <Controls showInteractive={false} fitViewOptions={FIT_VIEW_OPTIONS} />
      </ReactFlow>
    </div>
  );
}
