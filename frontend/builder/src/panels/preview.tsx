// The preview. The server keeps no state for it, so each request replays all turns.

import { useEffect, useState, type FormEvent } from "react";
import { ActionError, callAction, getErrorMessage } from "../api.js";
import { ConfigForm, ProblemText } from "../forms/form.js";
import { parseLeniently } from "../forms/scalars.js";
import { DEFAULT_HANDLE } from "../graph.js";
import { formatJson, formatValue, isObject, toList } from "../json.js";
import { useBuilderState, useStore } from "../store.js";
import type { FormField, JsonObject, Preview, Problem } from "../types.js";
import { ProblemLinks } from "./problems.js";
import { Transcript } from "./transcript.js";

const SETUP_FIELDS: FormField[] = [
  { name: "message", kind: "string", label: "First message", default: "Hi" },
  { name: "name", kind: "string", label: "Contact's name" },
  { name: "language", kind: "string", label: "Contact's language", help: "A code, such as es." },
  {
    ...{ name: "variables", kind: "map", label: "Input variables" },
    ...{ key: { kind: "string" }, item: { kind: "value" } },
  },
];
const NO_LINES: Preview["lines"] = [];

/** Each conversation has a new contact, so that a split can choose another variant. */
function createConversation() {
  const contactId = `contact_${Math.random().toString(36).slice(2, 10)}`;
  const now = new Date().toISOString().replace(/\.\d+/, "");
  return { contactId, now, turns: [] as JsonObject[] };
}

/** Returns the turn in which `text` answers what `preview` waits for, and the input's label. */
function describeInput(preview: Preview | null): [string, (text: string) => JsonObject] {
  switch (preview?.pending?.kind) {
    case undefined:
      return preview?.session.handoff
        ? ["Reply as the operator", (reply) => ({ reply })]
        : ["Write as the contact", (say) => ({ say })];
    case "route":
      return ["Name a route", (route) => ({ route })];
    case "agent":
      return ["Answer as the agent", (agent) => ({ agent })];
    case "http":
      return ["Write the response body", (text) => ({ http: { body: parseLeniently(text) } })];
    case "tool":
      return ["Write the tool's result", (text) => ({ tool: { result: parseLeniently(text) } })];
    case "passages":
      return ["Write a passage that is found", (passages) => ({ passages })];
  }
}

/** Returns the turns other than text that `preview` accepts, by label. */
function listShortcuts({ pending, session }: Preview, clockMs: number): [string, JsonObject][] {
  if (pending) {
    const shortcuts = (pending.routes ?? []).map((route): [string, JsonObject] => [
      route === DEFAULT_HANDLE ? "No route fits" : `Route: ${route}`,
      { route },
    ]);
    if (pending.kind === "passages") shortcuts.push(["Find nothing", { passages: [] }]);
    return [...shortcuts, ["Make it fail", { fail: "It failed in the preview." }]];
  }
  const outcomes = session.handoff ? ["default", ...session.handoff.outcomes] : [];
  const shortcuts = outcomes.map((outcome, index): [string, JsonObject] => [
    index ? `Hand back: ${outcome}` : "Hand back",
    { hand_back: outcome },
  ]);
  if (session.waiting_until) {
    const wait = Math.ceil((Date.parse(session.waiting_until) - clockMs) / 1000);
    shortcuts.push([
      session.waiting_for === "time" ? "Skip the wait" : "Let it time out",
      { wait },
    ]);
  }
  return shortcuts;
}

interface PreviewPanelProps {
  isVisible: boolean;
  onSelectProblem: (problem: Problem) => void;
}

export function PreviewPanel({ isVisible, onSelectProblem }: PreviewPanelProps) {
  const store = useStore();
  const revision = useBuilderState((state) => state.revision);
  const problems = useBuilderState((state) => state.problems);
  const [setup, setSetup] = useState<JsonObject>({});
  const [conversation, setConversation] = useState(createConversation);
  const [preview, setPreview] = useState<Preview | null>(null);
  const [error, setError] = useState("");
  const [text, setText] = useState("");
  const [testName, setTestName] = useState<string | null>(null);
  const { contactId, now, turns } = conversation;
  const initialState = {
    now,
    contact: { id: contactId, name: setup.name, language: setup.language },
    variables: isObject(setup.variables) ? setup.variables : undefined,
  };

  useEffect(() => {
    if (!isVisible) return;
    let isCurrent = true;
    const allTurns = [{ say: formatValue(setup.message) || "Hi" }, ...turns];
    callAction<Preview>("preview_draft", { ...initialState, turns: allTurns }).then(
      (result) => {
        if (!isCurrent) return;
        setPreview(result);
        setError("");
        store.setState({ currentNodeId: result.node });
      },
      (failure) => {
        if (!isCurrent) return;
        // After an edit, the conversation continues from the last turn that still applies.
        const path = failure instanceof ActionError ? Object.keys(failure.fields)[0] : "";
        const index = Number(/^turns\[(\d+)\]/.exec(path ?? "")?.[1]);
        if (index > 0) setConversation({ ...conversation, turns: turns.slice(0, index - 1) });
        else if (failure instanceof ActionError && failure.code === "invalid_flow") {
          setError("The draft has errors. Fix them to see the preview.");
        } else setError(getErrorMessage(failure));
      },
    );
    return () => void (isCurrent = false);
  }, [isVisible, revision, conversation, setup]);
  useEffect(() => () => store.setState({ currentNodeId: null }), [store, isVisible]);

  const addTurn = (turn: JsonObject) =>
    setConversation({ ...conversation, turns: [...turns, turn] });
  const [inputLabel, buildTurn] = describeInput(preview);
  const clockMs = turns.reduce((ms, turn) => ms + Number(turn.wait ?? 0) * 1000, Date.parse(now));

  function sendText(event: FormEvent) {
    event.preventDefault();
    addTurn(buildTurn(text));
    setText("");
  }

  function saveTest(event: FormEvent) {
    event.preventDefault();
    const { definition } = store.state;
    const test = { name: testName, ...initialState, steps: preview?.test_steps };
    store.replaceDefinition({ ...definition, tests: [...toList(definition.tests), test] });
    setTestName(null);
  }

  return (
    <section className="preview" aria-label="Preview" hidden={!isVisible}>
      <header>
        <div className="actions">
          <button className="small" onClick={() => setConversation(createConversation())}>
            Restart
          </button>
          <button className="small" disabled={!preview || !!error} onClick={() => setTestName("")}>
            Save as a test
          </button>
          {preview?.session.ended_at && (
            <span className={`status is-${preview.session.status}`}>{preview.session.status}</span>
          )}
        </div>
        {testName !== null && (
          <form className="inline-form" onSubmit={saveTest}>
            <input
              aria-label="Test name"
              placeholder="What does this test show?"
              required
              autoFocus
              value={testName}
              onChange={({ target }) => setTestName(target.value)}
            />
            <button className="primary">Save test</button>
          </form>
        )}
        <details>
          <summary>Contact and variables</summary>
          <div className="stack">
            <ConfigForm fields={SETUP_FIELDS} config={setup} problems={[]} onChange={setSetup} />
            <pre aria-label="Current variables">{formatJson(preview?.session.variables, 2)}</pre>
          </div>
        </details>
      </header>
      <Transcript
        lines={preview?.lines ?? NO_LINES}
        isAwaitingAnswer={preview?.session.waiting_for === "answer"}
        onTurn={addTurn}
      />
      <footer>
        {(error || preview?.session.error) && (
          <p className="notice bad" role="alert">
            <ProblemText message={error || (preview?.session.error?.message ?? "")} />
          </p>
        )}
        {error && (
          <ProblemLinks
            problems={problems.filter(({ severity }) => severity === "error")}
            onSelect={onSelectProblem}
          />
        )}
        {preview?.pending && (
          <details>
            <summary>The preview makes no calls. Supply the result of this one.</summary>
            <pre>{formatJson(preview.pending, 2)}</pre>
          </details>
        )}
        <div className="actions">
          {preview &&
            listShortcuts(preview, clockMs).map(([label, turn]) => (
              <button key={label} className="small" onClick={() => addTurn(turn)}>
                {label}
              </button>
            ))}
        </div>
        <form className="inline-form" onSubmit={sendText}>
          <input
            aria-label={inputLabel}
            placeholder={inputLabel}
            required
            value={text}
            onChange={({ target }) => setText(target.value)}
          />
          <button className="primary">Send</button>
        </form>
      </footer>
    </section>
  );
}
