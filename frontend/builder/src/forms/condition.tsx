import { EMPTY_RULE, OPERATORS, formatRules, needsValue, parseRules } from "../conditions.js";
import type { Rule, RuleSet } from "../conditions.js";
import { formatValue } from "../json.js";
import { VARIABLE_LIST_ID, useInputState, type ControlProps } from "./context.js";
import { Rows } from "./rows.js";

function RuleFields({ rule, onChange }: { rule: Rule; onChange: (rule: Rule) => void }) {
  return (
    <div className="rule">
      <input
        aria-label="Variable"
        placeholder="Choose a variable"
        list={VARIABLE_LIST_ID}
        value={rule.variable}
        onChange={({ target }) => onChange({ ...rule, variable: target.value.trim() })}
      />
      <select
        aria-label="Comparison"
        value={rule.operator}
        onChange={({ target }) => onChange({ ...rule, operator: target.value })}
      >
        {[...OPERATORS.keys()].map((operator) => (
          <option key={operator}>{operator}</option>
        ))}
      </select>
      {needsValue(rule.operator) && (
        <input
          aria-label="Value"
          placeholder="Value"
          value={rule.value}
          onChange={({ target }) => onChange({ ...rule, value: target.value })}
        />
      )}
    </div>
  );
}

/** The condition builder. It shows an expression that its rules cannot represent as text. */
export function ConditionControl(props: ControlProps) {
  const expression = formatValue(props.value);
  const [input, setInput] = useInputState<RuleSet | string>(
    props,
    (value) => parseRules(formatValue(value)) ?? formatValue(value),
    (changed) => (typeof changed === "string" ? changed : formatRules(changed)) || undefined,
  );
  if (typeof input === "string") {
    const ruleSet = parseRules(input);
    return (
      <>
        {ruleSet && (
          <button type="button" className="link field-action" onClick={() => setInput(ruleSet)}>
            Use rules
          </button>
        )}
        <textarea
          className="code"
          rows={1}
          aria-label={props.label}
          value={input}
          onChange={({ target }) => setInput(target.value)}
        />
      </>
    );
  }
  return (
    <>
      <button type="button" className="link field-action" onClick={() => setInput(expression)}>
        Write an expression
      </button>
      {input.rules.length > 1 && (
        <select
          aria-label="Rules that must match"
          value={input.conjunction}
          onChange={({ target }) =>
            setInput({ ...input, conjunction: target.value === "or" ? "or" : "and" })
          }
        >
          <option value="and">All of these</option>
          <option value="or">Any of these</option>
        </select>
      )}
      <Rows<Rule>
        label="Rules"
        rows={input.rules}
        newRow={EMPTY_RULE}
        onChange={(rules) => setInput({ ...input, rules })}
        renderRow={(rule, setRule) => <RuleFields rule={rule} onChange={setRule} />}
      />
    </>
  );
}
