// The forms of the selected step and of the whole flow.

import { useMemo } from "react";
import { deleteSelection, duplicateSelection, getHandleLabel, listHandles } from "../commands.js";
import { getStepName } from "../configs.js";
import { ConfigForm } from "../forms/form.js";
import { connectExit, findNodeType, getHandle, updateNode } from "../graph.js";
import { Icon } from "../icons.js";
import { formatValue, setKey } from "../json.js";
import { useBuilderState, useStore } from "../store.js";
import type { FlowNode, Graph, JsonObject, NodeType } from "../types.js";

/** Returns the undo group of an edit: typing in one control is undone as a whole. */
function getUndoGroup(): string | undefined {
  const control = document.activeElement;
  if (!control?.matches("input, textarea")) return undefined;
  return `${control.closest("[data-path]")?.getAttribute("data-path")} ${control.ariaLabel}`;
}

const FAILURE_DESCRIPTIONS = new Map([
  ["invalid", "Too many wrong answers"],
  ["timeout", "No answer in time"],
  ["error", "The step failed"],
]);

function Exits({ graph, node, nodeType }: { graph: Graph; node: FlowNode; nodeType?: NodeType }) {
  const store = useStore();
  const handles = listHandles(store.state, node.id);
  const edges = graph.edges.filter((edge) => edge.source === node.id);
  const names = graph.nodes.map((other) => [other.id, getStepName(other)]);
  const stepOptions = useMemo(
    () =>
      names.map(([id, name]) => (
        <option key={id} value={id}>
          {name}
        </option>
      )),
    [JSON.stringify(names)],
  );
  return (
    <section className="exits">
      <h3>Exits</h3>
      {handles.map((handle) => {
        const label = getHandleLabel(handle, handles, nodeType);
        const target = edges.find((edge) => getHandle(edge) === handle)?.target ?? "";
        return (
          <label key={handle}>
            <span>
              {label}
              <small className="help">{FAILURE_DESCRIPTIONS.get(handle)}</small>
            </span>
            <select
              aria-label={`Exit ${label}`}
              value={target}
              onChange={(event) =>
                store.editGraph(() => connectExit(graph, node.id, handle, event.target.value))
              }
            >
              <option value="">Not connected</option>
              {target && !graph.nodes.some(({ id }) => id === target) && <option>{target}</option>}
              {stepOptions}
            </select>
          </label>
        );
      })}
    </section>
  );
}

function SelectionActions() {
  const store = useStore();
  return (
    <>
      <button type="button" className="small" onClick={() => duplicateSelection(store)}>
        Duplicate
      </button>
      <button type="button" className="small danger" onClick={() => deleteSelection(store)}>
        Delete
      </button>
    </>
  );
}

function StepForm({ graph, node }: { graph: Graph; node: FlowNode }) {
  const store = useStore();
  const nodeType = findNodeType(store.page.node_types, node);
  const fields = nodeType?.fields ?? [];
  const config = node.config ?? {};
  const problems = (useBuilderState((state) => state.problemsByNode).get(node.id) ?? []).map(
    (problem) => ({
      ...problem,
      path: /^nodes\[\d+\]\.config\.(.*)/s.exec(problem.path)?.[1] ?? "",
    }),
  );
  const unknownNames = Object.keys(config).filter((key) => !fields.some((f) => f.name === key));
  const editNode = (changed: FlowNode) =>
    store.editGraph((current) => updateNode(current, node.id, () => changed), getUndoGroup());

  function setConfig(changed: JsonObject) {
    store.markReconfigured(node.id);
    editNode({ ...node, config: changed });
  }

  return (
    <>
      <header className="step-heading" data-category={nodeType?.category}>
        <h2>
          <Icon name={nodeType?.category ?? ""} />
          {nodeType?.title ?? node.type}
        </h2>
        <p className="help">{nodeType?.description}</p>
      </header>
      <label className="field">
        <span className="field-label">Step name</span>
        <input
          value={formatValue(node.label)}
          placeholder={node.id}
          onChange={({ target }) => editNode(setKey(node, "label", target.value || undefined))}
        />
      </label>
      <ConfigForm fields={fields} config={config} problems={problems} onChange={setConfig} />
      {nodeType &&
        unknownNames.map((name) => (
          <button
            key={name}
            type="button"
            className="small"
            onClick={() => setConfig(setKey(config, name, undefined))}
          >
            Remove the unknown field “{name}”
          </button>
        ))}
      <Exits graph={graph} node={node} nodeType={nodeType} />
      <div className="actions">
        {graph.start !== node.id && (
          <button
            type="button"
            className="small"
            onClick={() => store.editGraph((current) => ({ ...current, start: node.id }))}
          >
            Start here
          </button>
        )}
        <SelectionActions />
      </div>
    </>
  );
}

const SHORTCUTS = [
  ["Tab, Enter", "Go to a step, and select it"],
  ["Arrows", "Move the step, or the canvas"],
  ["Shift + drag", "Select several steps"],
  ["Ctrl + C, X, V, D", "Copy, cut, paste, duplicate"],
  ["Ctrl + Z, Y", "Undo, redo"],
  ["Delete", "Remove a step or a connection"],
  ["+, −", "Zoom"],
];

function Instructions() {
  return (
    <>
      <h2>Select a step to edit it</h2>
      <p className="lead">
        Drag a step from the palette, or click it to add it after the selected step. To connect
        steps, drag from the dot of an exit onto another step.
      </p>
      <dl className="properties">
        {SHORTCUTS.flatMap(([keys, effect]) => [
          <dt key={keys}>{keys}</dt>,
          <dd key={effect}>{effect}</dd>,
        ])}
      </dl>
    </>
  );
}

export function StepPanel({ graph }: { graph: Graph }) {
  const canEdit = useStore().page.can_edit;
  const selectedIds = useBuilderState((state) => state.selectedIds);
  const node = graph.nodes.find(({ id }) => id === selectedIds[0]);
  return (
    <fieldset className="stack panel-body" disabled={!canEdit}>
      {selectedIds.length > 1 ? (
        <div className="actions">
          <h2>{selectedIds.length} steps</h2>
          <SelectionActions />
        </div>
      ) : node ? (
        <StepForm key={node.id} graph={graph} node={node} />
      ) : (
        <Instructions />
      )}
    </fieldset>
  );
}

export function FlowPanel({ graph }: { graph: Graph }) {
  const store = useStore();
  const problems = useBuilderState((state) => state.problemsByNode).get(null) ?? [];
  return (
    <fieldset className="stack panel-body" disabled={!store.page.can_edit}>
      <ConfigForm
        fields={store.page.header_fields}
        config={graph}
        problems={problems}
        onChange={(changed) => store.replaceDefinition(changed, getUndoGroup())}
      />
    </fieldset>
  );
}
