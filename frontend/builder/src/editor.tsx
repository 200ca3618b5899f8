// The editor's frame: the toolbar, the canvas or the YAML view, and the side panel.

import { useReactFlow } from "@xyflow/react";
import { useEffect, useState } from "react";
import { getErrorMessage } from "./api.js";
import { Canvas, FIT_VIEW_OPTIONS } from "./canvas/canvas.js";
import { Palette } from "./canvas/palette.js";
import { IconButton } from "./icons.js";
import { arrangeNodes } from "./layout.js";
import { FlowPanel, StepPanel } from "./panels/inspector.js";
import { PreviewPanel } from "./panels/preview.js";
import { ProblemLinks } from "./panels/problems.js";
import { TestsPanel } from "./panels/tests.js";
import { YamlView } from "./panels/yaml-view.js";
import { useBuilderState, useStore } from "./store.js";
import type { Problem } from "./types.js";

type Panel = "Step" | "Flow" | "Preview" | "Tests" | "Problems";

const SAVE_LABELS = {
  saved: "Saved",
  saving: "Saving…",
  conflict: "Not saved",
  failed: "Not saved",
};

function SegmentedControl<T extends string>(props: {
  label: string;
  names: T[];
  current: T;
  onSelect: (name: T) => void;
}) {
  return (
    <div className="segmented-control" role="group" aria-label={props.label}>
      {props.names.map((name) => (
        <button
          key={name}
          aria-pressed={name === props.current}
          onClick={() => props.onSelect(name)}
        >
          {name}
        </button>
      ))}
    </div>
  );
}

function PublicationStatus() {
  const { enabled, version, has_changes: hasChanges } = useBuilderState((state) => state.status);
  const label = !version
    ? "Draft"
    : `Version ${version}${hasChanges ? ", with changes" : " is live"}`;
  const isLive = enabled && !hasChanges;
  return <span className={`status ${isLive ? "is-active" : ""}`}>{enabled ? label : "Off"}</span>;
}

function ProblemCount({ onClick }: { onClick: () => void }) {
  const problems = useBuilderState((state) => state.problems);
  const severity = problems[0]?.severity;
  const count = problems.filter((problem) => problem.severity === severity).length;
  return (
    <button className="quiet problem-count" data-severity={severity} onClick={onClick}>
      {severity ? `${count} ${severity}${count > 1 ? "s" : ""}` : "No problems"}
    </button>
  );
}

function SaveNotice({ onError }: { onError: (error: unknown) => void }) {
  const store = useStore();
  const saveState = useBuilderState((state) => state.saveState);
  const saveError = useBuilderState((state) => state.saveError);
  if (saveState !== "conflict" && saveState !== "failed") return null;
  const resolveConflict = (retained: "local" | "stored") =>
    void store.resolveConflict(retained).catch(onError);
  return saveState === "failed" ? (
    <div className="notice bad actions" role="alert">
      Your latest changes are not saved. {saveError}
      <button className="small" onClick={() => void store.flush()}>
        Try again
      </button>
    </div>
  ) : (
    <div className="notice warn actions" role="alert">
      This draft was changed elsewhere after you opened it, so nothing was saved or published.
      <button className="small" onClick={() => resolveConflict("stored")}>
        Load the other draft
      </button>
      <button className="small" onClick={() => resolveConflict("local")}>
        Replace it with mine
      </button>
    </div>
  );
}

export function Editor() {
  const store = useStore();
  const flow = useReactFlow();
  const canEdit = store.page.can_edit;
  const { graph, problems, saveState, selectedIds, undoStack, redoStack } = useBuilderState(
    (state) => state,
  );
  const [view, setView] = useState<"Canvas" | "YAML">(graph ? "Canvas" : "YAML");
  const [panel, setPanel] = useState<Panel>("Step");
  const [error, setError] = useState("");
  const canvasGraph = view === "Canvas" ? graph : null;
  const showError = (failure: unknown) => setError(getErrorMessage(failure));
  useEffect(() => {
    if (selectedIds.length) setPanel("Step");
  }, [selectedIds]);
  useEffect(() => setError(""), [graph]);

  async function switchView(name: typeof view) {
    if (store.applyPendingInput && !(await store.applyPendingInput())) return;
    if (name === "YAML" || store.state.graph) setView(name);
    else setError("The canvas needs a list of nodes, each with a type and a unique id.");
  }

  async function publishDraft() {
    if (!(await store.flush())) return;
    if (store.state.problems[0]?.severity !== "error") return store.publish();
    setPanel("Problems");
    setError("The draft is saved, but not published. Fix its errors first.");
  }

  function arrangeCanvas() {
    store.editGraph((current) => arrangeNodes(current, store.state.handles));
    requestAnimationFrame(() => void flow.fitView(FIT_VIEW_OPTIONS));
  }

  function showProblem({ node }: Problem) {
    const exists = graph?.nodes.some(({ id }) => id === node);
    store.selectNodes(node && exists ? [node] : []);
    setPanel(exists ? "Step" : "Flow");
  }

  return (
    <>
      <div className="builder-toolbar">
        <SegmentedControl
          label="View"
          names={["Canvas", "YAML"]}
          current={canvasGraph ? "Canvas" : "YAML"}
          onSelect={(name) => void switchView(name)}
        />
        <IconButton icon="undo" label="Undo" disabled={!undoStack.length} onClick={store.undo} />
        <IconButton icon="redo" label="Redo" disabled={!redoStack.length} onClick={store.redo} />
        <button className="quiet" disabled={!canEdit || !canvasGraph} onClick={arrangeCanvas}>
          Arrange
        </button>
        <ProblemCount onClick={() => setPanel("Problems")} />
        <span className="save-state faint" role="status">
          {canEdit ? SAVE_LABELS[saveState] : "Read-only"}
        </span>
        <PublicationStatus />
        {canEdit && (
          <button className="primary" onClick={() => void publishDraft().catch(showError)}>
            Publish
          </button>
        )}
      </div>
      <SaveNotice onError={showError} />
      {error && (
        <p className="notice bad" role="alert">
          {error}
        </p>
      )}
      <div className="workbench">
        {canvasGraph && canEdit && <Palette />}
        {canvasGraph ? <Canvas graph={canvasGraph} /> : <YamlView />}
        <aside className="side-panel" aria-label="Details">
          <SegmentedControl<Panel>
            label="Panel"
            names={canEdit ? ["Step", "Flow", "Preview", "Tests"] : ["Step", "Flow"]}
            current={panel}
            onSelect={setPanel}
          />
          {panel === "Step" && canvasGraph && <StepPanel graph={canvasGraph} />}
          {panel === "Flow" && canvasGraph && <FlowPanel graph={canvasGraph} />}
          {(panel === "Step" || panel === "Flow") && !canvasGraph && (
            <p className="panel-body lead">Switch to the canvas to edit with forms.</p>
          )}
          {panel === "Tests" && <TestsPanel />}
          {panel === "Problems" && (
            <section className="stack panel-body" aria-label="Problems">
              <h2>{problems.length ? "Problems" : "There are no problems"}</h2>
              <ProblemLinks problems={problems} onSelect={showProblem} />
            </section>
          )}
          <PreviewPanel isVisible={panel === "Preview"} onSelectProblem={showProblem} />
        </aside>
      </div>
    </>
  );
}
