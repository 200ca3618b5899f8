import { Handle, Position, useUpdateNodeInternals, type Node, type NodeProps } from "@xyflow/react";
import { memo, useEffect, useRef } from "react";
import { getHandleLabel } from "../commands.js";
import { getStepName, summarizeConfig } from "../configs.js";
import { isFailureHandle, findNodeType } from "../graph.js";
import { Icon } from "../icons.js";
import { useBuilderState, useStore } from "../store.js";
import type { FlowNode, NodeAnalytics, Problem } from "../types.js";

export type StepData = { node: FlowNode; handles: string[]; problems: Problem[]; isStart: boolean };
export type CanvasNode = Node<StepData, "step">;

const NO_VISITS: NodeAnalytics = {
  entries: 0,
  completions: 0,
  waiting: 0,
  drop_offs: 0,
  handles: {},
};

function StepAnalytics({ counts }: { counts: NodeAnalytics }) {
  const { entries, completions, drop_offs: dropOffs } = counts;
  const percentage = Math.round((100 * dropOffs) / (entries || 1));
  return (
    <dl className="step-counts">
      <div>
        <dt>Entered</dt>
        <dd>{entries.toLocaleString()}</dd>
      </div>
      <div>
        <dt>Completed</dt>
        <dd>{completions.toLocaleString()}</dd>
      </div>
      <div className={dropOffs ? "error-text" : ""}>
        <dt>Drop-off</dt>
        <dd>{dropOffs ? `${dropOffs.toLocaleString()} · ${percentage}%` : 0}</dd>
      </div>
    </dl>
  );
}

const StepCard = memo(function StepCard({ node, handles, problems, isStart }: StepData) {
  const { page } = useStore();
  const isCurrent = useBuilderState((state) => state.currentNodeId === node.id);
  const updateNodeInternals = useUpdateNodeInternals();
  const measuredHandles = useRef(handles.join("\n"));
  useEffect(() => {
    if (measuredHandles.current !== handles.join("\n")) updateNodeInternals(node.id);
    measuredHandles.current = handles.join("\n");
  });

  const nodeType = findNodeType(page.node_types, node);
  const counts = page.analytics && (page.analytics[node.id] ?? NO_VISITS);
  const severity = problems[0]?.severity;
  const renderExit = (handle: string, position: Position) => (
    <li key={handle}>
      <span>{getHandleLabel(handle, handles, nodeType)}</span>
      {counts?.handles[handle] && <b>{counts.handles[handle].toLocaleString()}</b>}
      <Handle type="source" position={position} id={handle} isConnectable={page.can_edit} />
    </li>
  );
  return (
    <div
      className="step"
      data-category={nodeType?.category}
      data-severity={severity}
      aria-current={isCurrent ? "step" : undefined}
    >
      {isStart && <span className="step-start">Start</span>}
      <header>
        <Handle type="target" position={Position.Left} isConnectableStart={false} />
        <Icon name={nodeType?.category ?? ""} />
        <strong>{getStepName(node)}</strong>
        {severity && (
          <span className="step-badge" title={problems.map(({ message }) => message).join("\n")}>
            {problems.length}
          </span>
        )}
        {!!counts?.waiting && (
          <span className="step-waiting">{counts.waiting.toLocaleString()} waiting</span>
        )}
      </header>
      <p dir="auto">{summarizeConfig(node, page) || (nodeType?.title ?? node.type)}</p>
      {counts && <StepAnalytics counts={counts} />}
      <ul className="step-exits">
        {handles
          .filter((handle) => !isFailureHandle(handle))
          .map((handle) => renderExit(handle, Position.Right))}
      </ul>
      <ul className="step-failures">
        {handles.filter(isFailureHandle).map((handle) => renderExit(handle, Position.Bottom))}
      </ul>
    </div>
  );
});

/** A node's props change with its position, and its card is rendered only when its data does. */
export function StepNode({ data }: NodeProps<CanvasNode>) {
  return <StepCard {...data} />;
}
