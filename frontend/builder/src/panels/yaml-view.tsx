// The draft as YAML. The server parses it, so that it means what it would in a file.

import { useEffect, useMemo, useRef, useState } from "react";
import { callAction, getErrorMessage } from "../api.js";
import { isEqual } from "../json.js";
import { useBuilderState, useStore } from "../store.js";
import type { JsonObject, Problem } from "../types.js";
import { attachComments, findLineNumbers, formatYaml } from "../yaml.js";
import { ProblemLinks } from "./problems.js";

const PARSE_DELAY_MS = 400;

interface SyntaxProblem {
  line: number;
  message: string;
}

export function YamlView() {
  const store = useStore();
  const definition = useBuilderState((state) => state.definition);
  const draftProblems = useBuilderState((state) => state.problems);
  const [source, setSource] = useState(() => formatYaml(definition));
  const [syntaxProblem, setSyntaxProblem] = useState<SyntaxProblem | null>(null);
  const shownDefinition = useRef(definition);
  const parseTimer = useRef<ReturnType<typeof setTimeout>>(undefined);
  const textArea = useRef<HTMLTextAreaElement>(null);
  const gutter = useRef<HTMLDivElement>(null);

  function showDraft() {
    store.applyPendingInput = null;
    shownDefinition.current = store.state.definition;
    setSource(formatYaml(store.state.definition));
    setSyntaxProblem(null);
  }
  useEffect(() => {
    if (definition !== shownDefinition.current) showDraft();
  }, [definition]);

  function handleInput(text: string) {
    async function applyText(): Promise<boolean> {
      const result = await callAction<{ definition: JsonObject } | SyntaxProblem>("parse_yaml", {
        source: text,
      }).catch((error) => ({ line: 1, message: getErrorMessage(error) }));
      if (store.applyPendingInput !== applyText) return store.applyPendingInput === null;
      setSyntaxProblem("line" in result ? result : null);
      if ("line" in result) return false;
      store.applyPendingInput = null;
      const parsed = attachComments(result.definition, text);
      if (isEqual(parsed, store.state.definition)) return true;
      store.replaceDefinition((shownDefinition.current = parsed));
      return true;
    }
    setSource(text);
    store.applyPendingInput = applyText;
    clearTimeout(parseTimer.current);
    parseTimer.current = setTimeout(() => void applyText(), PARSE_DELAY_MS);
  }

  const problems: Problem[] = syntaxProblem
    ? [{ severity: "error", path: "", node: null, message: syntaxProblem.message }]
    : draftProblems;
  // `source` is omitted from the dependencies, so that typing does not parse the document.
  const lineNumbers = useMemo(() => {
    const paths = draftProblems.map(({ path }) => path);
    return syntaxProblem ? [syntaxProblem.line] : findLineNumbers(source, paths);
  }, [draftProblems, syntaxProblem]);
  const lines = source.split("\n");
  const gutterLines = useMemo(
    () =>
      Array.from(lines, (_, index) => (
        <div key={index} data-severity={problems[lineNumbers.indexOf(index + 1)]?.severity}>
          {index + 1}
        </div>
      )),
    [lines.length, lineNumbers],
  );

  function selectLine(lineNumber: number) {
    const area = textArea.current!;
    const start = lines.slice(0, lineNumber - 1).reduce((sum, line) => sum + line.length + 1, 0);
    area.setSelectionRange(start, start);
    area.focus(); // which scrolls to the caret
    area.setSelectionRange(start, start + (lines[lineNumber - 1]?.length ?? 0));
  }

  return (
    <div className="yaml-view">
      <div className="yaml-editor code">
        <div ref={gutter} className="gutter" aria-hidden="true">
          {gutterLines}
        </div>
        <textarea
          ref={textArea}
          aria-label="Definition"
          wrap="off"
          spellCheck={false}
          readOnly={!store.page.can_edit}
          value={source}
          onChange={({ target }) => handleInput(target.value)}
          onScroll={({ currentTarget }) => (gutter.current!.scrollTop = currentTarget.scrollTop)}
        />
      </div>
      {problems.length > 0 && (
        <footer role="status">
          <ProblemLinks
            problems={problems}
            getLabel={(index) => `Line ${lineNumbers[index]}`}
            onSelect={(_, index) => selectLine(lineNumbers[index] ?? 1)}
          />
          {syntaxProblem && (
            <p className="help">
              This text is not saved until it is valid.{" "}
              <button type="button" className="link" onClick={showDraft}>
                Go back to the saved draft
              </button>
            </p>
          )}
        </footer>
      )}
    </div>
  );
}
