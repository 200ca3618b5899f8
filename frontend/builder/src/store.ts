// The builder's state: the draft with its undo history, autosaving, and the results of checks.

import { createContext, useContext, useSyncExternalStore } from "react";
import { ActionError, callAction, getErrorMessage } from "./api.js";
import { INITIAL_HANDLES, remapEdges, toGraph } from "./graph.js";
import { isEqual } from "./json.js";
import { fillPositions, type HandlesByNode } from "./layout.js";
import type { FlowStatus, Graph, JsonObject, PageData, Problem, SavedDraft } from "./types.js";

const AUTOSAVE_DELAY_MS = 300;
const RETRY_DELAY_MS = 3000;
const MAX_UNDO_STEPS = 200;
const EMPTY_FLOW_FAULT = { path: "", node: null, message: "Add a first step from the palette." };

export interface BuilderState {
  definition: JsonObject;
  graph: Graph | null; // `definition` with every node positioned, or null if it cannot be drawn
  handles: HandlesByNode;
  problems: Problem[];
  problemsByNode: ReadonlyMap<string | null, Problem[]>;
  status: FlowStatus;
  revision: string;
  saveState: "saved" | "saving" | "conflict" | "failed";
  saveError: string;
  selectedIds: string[];
  currentNodeId: string | null; // of the preview
  undoStack: JsonObject[];
  redoStack: JsonObject[];
}

export class BuilderStore {
  state: BuilderState;
  /** Set while a view has input that is not in the draft. Resolves to whether it was applied. */
  applyPendingInput: (() => Promise<boolean>) | null = null;
  #listeners = new Set<() => void>();
  #savedDefinition: JsonObject;
  #saveQueue = Promise.resolve();
  #saveTimer: ReturnType<typeof setTimeout> | undefined;
  #undoGroup: string | undefined;
  #reconfiguredIds = new Set<string>(); // nodes whose handles may have changed

  constructor(readonly page: PageData) {
    this.#savedDefinition = page.definition;
    this.state = {
      definition: page.definition,
      graph: null,
      handles: new Map(),
      problems: [],
      problemsByNode: new Map(),
      status: page.status,
      revision: page.revision,
      saveState: "saved",
      saveError: "",
      selectedIds: [],
      currentNodeId: null,
      undoStack: [],
      redoStack: [],
    };
    this.#applyCheck(page);
    this.#showDefinition(page.definition);
  }

  subscribe = (listener: () => void) => {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  };

  setState(changes: Partial<BuilderState>) {
    this.state = { ...this.state, ...changes };
    for (const listener of this.#listeners) listener();
  }

  get hasUnsavedChanges() {
    return this.state.definition !== this.#savedDefinition || this.applyPendingInput !== null;
  }

  selectNodes(selectedIds: string[]) {
    if (isEqual(selectedIds, this.state.selectedIds)) return;
    this.#undoGroup = undefined;
    this.setState({ selectedIds });
  }

  /** Replaces the draft. Consecutive changes with the same `undoGroup` are undone together. */
  replaceDefinition(definition: JsonObject, undoGroup?: string) {
    if (!this.page.can_edit) return;
    const { undoStack, definition: previous } = this.state;
    if (!undoGroup || undoGroup !== this.#undoGroup) {
      this.setState({ undoStack: [...undoStack.slice(1 - MAX_UNDO_STEPS), previous] });
    }
    this.#undoGroup = undoGroup;
    this.#changeDefinition(definition, { redoStack: [] });
  }

  editGraph(edit: (graph: Graph) => Graph, undoGroup?: string) {
    if (this.state.graph) this.replaceDefinition(edit(this.state.graph), undoGroup);
  }

  /** Makes the edges of the node `id` follow its handles, once the server has reported them. */
  markReconfigured(id: string) {
    this.#reconfiguredIds.add(id);
  }

  undo = () => this.#restoreDefinition("undoStack", "redoStack");
  redo = () => this.#restoreDefinition("redoStack", "undoStack");

  /** Saves any changes now, and resolves to whether the server has the whole draft. */
  async flush(): Promise<boolean> {
    if (this.applyPendingInput && !(await this.applyPendingInput())) return false;
    await this.#enqueueSave();
    return !this.hasUnsavedChanges;
  }

  /** Publishes the saved draft. Throws `ActionError`. */
  async publish() {
    try {
      this.#applyCheck(await callAction("publish_draft", { revision: this.state.revision }));
    } catch (error) {
      if (!isConflict(error)) throw error;
      this.setState({ saveState: "conflict" });
    }
  }

  /** Ends a conflict. Either the local or the stored draft stays, and Undo gives the other. */
  async resolveConflict(retained: "local" | "stored") {
    const stored = await callAction<SavedDraft & { definition: JsonObject }>("load_draft");
    const local = this.state.definition;
    this.#savedDefinition = stored.definition;
    this.#reconfiguredIds.clear();
    this.setState({ saveState: "saving" });
    this.#applyCheck(stored);
    this.replaceDefinition(stored.definition);
    if (retained === "local") this.replaceDefinition(local);
  }

  #restoreDefinition(from: "undoStack" | "redoStack", to: "undoStack" | "redoStack") {
    const definition = this.state[from].at(-1);
    if (!definition) return;
    this.#undoGroup = undefined;
    this.#reconfiguredIds.clear();
    this.#changeDefinition(definition, {
      [from]: this.state[from].slice(0, -1),
      [to]: [...this.state[to], this.state.definition],
    });
  }

  #showDefinition(definition: JsonObject, changes: Partial<BuilderState> = {}) {
    const graph = toGraph(definition);
    const ids = new Set(graph?.nodes.map((node) => node.id));
    const { selectedIds, handles } = this.state;
    this.setState({
      definition,
      graph: graph && fillPositions(graph, handles),
      selectedIds: selectedIds.every((id) => ids.has(id)) ? selectedIds : [],
      ...changes,
    });
  }

  #changeDefinition(definition: JsonObject, changes: Partial<BuilderState> = {}) {
    const saveState = this.state.saveState === "conflict" ? "conflict" : "saving";
    this.#showDefinition(definition, { saveState, ...changes });
    this.#scheduleSave(AUTOSAVE_DELAY_MS);
  }

  #scheduleSave(delayMs: number) {
    clearTimeout(this.#saveTimer);
    this.#saveTimer = setTimeout(() => void this.#enqueueSave(), delayMs);
  }

  #enqueueSave(): Promise<void> {
    clearTimeout(this.#saveTimer);
    return (this.#saveQueue = this.#saveQueue.then(() => this.#saveDraft()));
  }

  async #saveDraft(): Promise<void> {
    const { definition, revision, saveState } = this.state;
    if (saveState === "conflict") return;
    let saved: SavedDraft;
    try {
      saved = await callAction("save_draft", { definition, revision });
    } catch (error) {
      const saveError = getErrorMessage(error);
      this.setState({ saveState: isConflict(error) ? "conflict" : "failed", saveError });
      if (error instanceof ActionError && error.code === "unavailable") {
        this.#scheduleSave(RETRY_DELAY_MS);
      }
      return;
    }
    this.#savedDefinition = definition;
    this.setState({ revision: saved.revision });
    if (definition !== this.state.definition) return; // The next save brings a current check.
    const remappedGraph = this.#remapEdges(saved);
    this.#applyCheck(saved);
    if (!remappedGraph) return this.setState({ saveState: "saved" });
    this.#showDefinition(remappedGraph);
    return this.#saveDraft();
  }

  /** Returns the graph whose edges follow the handles in `check`, or null if no edge changes. */
  #remapEdges({ check }: SavedDraft): Graph | null {
    let graph = this.state.graph;
    for (const [id, after] of Object.entries(check.handles)) {
      const before = this.state.handles.get(id) ?? INITIAL_HANDLES;
      if (this.#reconfiguredIds.delete(id) && graph) {
        graph = remapEdges(graph, id, before, after);
      }
    }
    return graph === this.state.graph ? null : graph;
  }

  #applyCheck({ check, status, revision }: SavedDraft) {
    const graph = toGraph(this.state.definition);
    // The server reports an empty flow in terms of the definition's fields.
    const faults = graph?.nodes.length === 0 ? [EMPTY_FLOW_FAULT] : check.faults;
    const problems: Problem[] = [
      ...faults.map((fault) => ({ ...fault, severity: "error" as const })),
      ...check.warnings.map((fault) => ({ ...fault, severity: "warning" as const })),
    ];
    const problemsByNode = new Map<string | null, Problem[]>();
    for (const problem of problems) {
      problemsByNode.set(problem.node, [...(problemsByNode.get(problem.node) ?? []), problem]);
    }
    // A node whose config is invalid keeps its handles, and so its edges stay in view.
    const ids = new Set(graph?.nodes.map((node) => node.id));
    const handles = new Map([...this.state.handles].filter(([id]) => ids.has(id)));
    for (const [id, list] of Object.entries(check.handles)) {
      if (!isEqual(list, handles.get(id))) handles.set(id, list);
    }
    this.setState({ problems, problemsByNode, handles, status, revision });
  }
}

const isConflict = (error: unknown) =>
  error instanceof ActionError && error.code === "draft_changed";

export const StoreContext = createContext<BuilderStore | null>(null);

export function useStore(): BuilderStore {
  return useContext(StoreContext)!;
}

/** Returns part of the state. `select` must not create an object, or every change re-renders. */
export function useBuilderState<T>(select: (state: BuilderState) => T): T {
  const store = useStore();
  return useSyncExternalStore(store.subscribe, () => select(store.state));
}
