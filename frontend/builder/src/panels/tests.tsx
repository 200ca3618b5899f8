import { useEffect, useState } from "react";
import { callAction, getErrorMessage } from "../api.js";
import { ProblemText } from "../forms/form.js";
import { IconButton } from "../icons.js";
import { formatValue, isObject, setKey, toList } from "../json.js";
import { useBuilderState, useStore } from "../store.js";

interface TestResult {
  passed: boolean;
  error: string | null;
}

/** Lists the draft's tests, and runs them again after each save. */
export function TestsPanel() {
  const store = useStore();
  const definition = useBuilderState((state) => state.definition);
  const revision = useBuilderState((state) => state.revision);
  const isSaved = useBuilderState((state) => state.saveState === "saved");
  const [outcome, setOutcome] = useState({ revision: "", results: [] as TestResult[], error: "" });
  const tests = toList(definition.tests);
  useEffect(() => {
    let isCurrent = true;
    void callAction<TestResult[]>("test_draft")
      .then(
        (results) => ({ revision, results, error: "" }),
        (error) => ({ revision, results: [], error: getErrorMessage(error) }),
      )
      .then((result) => isCurrent && setOutcome(result));
    return () => void (isCurrent = false);
  }, [revision]);

  function removeTest(index: number) {
    const remaining = tests.toSpliced(index, 1);
    store.replaceDefinition(setKey(definition, "tests", remaining.length ? remaining : undefined));
  }

  return (
    <section className="stack panel-body" aria-label="Tests">
      <p className="lead">
        A test replays a conversation that you saved in the preview, and checks that the draft still
        answers in the same way.
      </p>
      {outcome.error && (
        <p className="notice bad">
          <ProblemText message={outcome.error} />
        </p>
      )}
      {tests.map((test, index) => {
        const name = formatValue(isObject(test) ? test.name : "");
        const result = isSaved && outcome.revision === revision ? outcome.results[index] : null;
        return (
          <div key={index} className="test">
            <strong>{name}</strong>
            {result && (
              <span className={`status is-${result.passed ? "completed" : "failed"}`}>
                {result.passed ? "Passed" : "Failed"}
              </span>
            )}
            <IconButton icon="remove" label={`Remove ${name}`} onClick={() => removeTest(index)} />
            {result?.error && (
              <p className="help">
                <ProblemText message={result.error} />
              </p>
            )}
          </div>
        );
      })}
    </section>
  );
}
