import { getStepName } from "../configs.js";
import { ProblemText } from "../forms/form.js";
import { useBuilderState } from "../store.js";
import type { Problem } from "../types.js";

const MAX_LISTED_PROBLEMS = 100;

interface ProblemLinksProps {
  problems: Problem[];
  getLabel?: (index: number) => string; // by default, the name of the problem's step
  onSelect: (problem: Problem, index: number) => void;
}

/** Lists `problems`, each with a link to its location. */
export function ProblemLinks({ problems, getLabel, onSelect }: ProblemLinksProps) {
  const nodes = useBuilderState((state) => state.graph?.nodes);
  const getName = (problem: Problem) => {
    const node = nodes?.find(({ id }) => id === problem.node);
    return node ? getStepName(node) : "Flow";
  };
  return (
    <ul className="problem-links">
      {problems.slice(0, MAX_LISTED_PROBLEMS).map((problem, index) => (
        <li key={index} className="problem" data-severity={problem.severity}>
          <button type="button" className="link" onClick={() => onSelect(problem, index)}>
            {getLabel?.(index) ?? getName(problem)}
          </button>{" "}
          <ProblemText message={problem.message} />{" "}
          <span className="faint">
            {problem.path.replace(/^(nodes|edges)\[\d+\](\.config)?\.?/, "")}
          </span>
        </li>
      ))}
      {problems.length > MAX_LISTED_PROBLEMS && (
        <li>And {problems.length - MAX_LISTED_PROBLEMS} more.</li>
      )}
    </ul>
  );
}
