// Converts between a condition's expression and the rules that the condition builder shows.

export interface Rule {
  variable: string;
  operator: string;
  value: string;
}

export interface RuleSet {
  conjunction: "and" | "or";
  rules: Rule[];
}

/** Each operator's label and expression, in which `$x` is the variable and `$v` the value. */
export const OPERATORS = new Map([
  ["is", "$x == $v"],
  ["is not", "$x != $v"],
  ["contains the text", "$v in $x | lower"],
  ["includes the item", "$v in $x"],
  ["does not include the item", "$v not in $x"],
  ["is greater than", "$x > $v"],
  ["is at least", "$x >= $v"],
  ["is less than", "$x < $v"],
  ["is at most", "$x <= $v"],
  ["is yes", "$x == true"],
  ["is no", "$x == false"],
  ["has a value", "$x"],
  ["is empty", "not $x"],
]);

// The expressions for a numeric value. An answer such as 5 is a number or a text, depending on its
// question, and the engine does not convert between them.
const NUMERIC_OPERATORS = new Map([
  ["is", '$x in [$v, "$v"]'],
  ["is not", '$x not in [$v, "$v"]'],
  ["is greater than", "$x | number > $v"],
  ["is at least", "$x | number >= $v"],
  ["is less than", "$x | number < $v"],
  ["is at most", "$x | number <= $v"],
]);

const VARIABLE = String.raw`(?:flow|contact|message|system)(?:\.[\p{L}_][\p{L}\d_]*)+`;
const NUMBER = String.raw`-?(?:0|[1-9]\d{0,14})(?:\.\d+)?`;
const STRING = String.raw`"(?:[^"\\]|\\["\\])*"|'[^'\\]*'`;

const matches = (pattern: string, text: string) => new RegExp(`^(?:${pattern})$`, "u").test(text);

export const EMPTY_RULE: Rule = { variable: "", operator: "is", value: "" };

export const needsValue = (operator: string) => OPERATORS.get(operator)?.includes("$v") ?? false;

function formatRule({ variable, operator, value }: Rule): string {
  const isNumber = matches(NUMBER, value) && operator !== "contains the text";
  const text = operator === "contains the text" ? value.toLowerCase() : value;
  const operand = isNumber || matches(VARIABLE, value) ? value : JSON.stringify(text);
  const name = /^(flow|contact|message|system)\./.test(variable) ? variable : `flow.${variable}`;
  const template = (isNumber && NUMERIC_OPERATORS.get(operator)) || OPERATORS.get(operator)!;
  return template.replace(/\$[xv]/g, (placeholder) => (placeholder === "$x" ? name : operand));
}

export function formatRules({ conjunction, rules }: RuleSet): string {
  return rules
    .filter((rule) => rule.variable)
    .map(formatRule)
    .join(` ${conjunction} `);
}

function parseRule(expression: string): Rule | null {
  for (const [operator, template] of [...NUMERIC_OPERATORS, ...OPERATORS]) {
    const pattern = template
      .replace(/[|[\]]/g, "\\$&")
      .replace("$x", () => `(?<variable>${VARIABLE})`)
      .replace("$v", () => `(?<value>${STRING}|${NUMBER}|${VARIABLE})`)
      .replace("$v", () => String.raw`\k<value>`);
    const { variable, value = "" } = new RegExp(`^${pattern}$`, "u").exec(expression)?.groups ?? {};
    if (!variable) continue;
    const text = /^["']/.test(value) ? value.slice(1, -1).replace(/\\(.)/g, "$1") : value;
    // The builder would read such a quoted text back as a variable.
    if (text !== value && matches(VARIABLE, text)) return null;
    return { variable, operator, value: text };
  }
  return null;
}

/** Returns `expression` in the words of the condition builder, or unchanged if it has no rules. */
export function describeCondition(expression: string): string {
  const ruleSet = parseRules(expression);
  if (!ruleSet) return expression;
  return ruleSet.rules
    .map(({ variable, operator, value }) => `${variable} ${operator} ${value}`.trim())
    .join(` ${ruleSet.conjunction} `);
}

/** Returns the rules of `expression`, or null if the condition builder cannot show it. */
export function parseRules(expression: string): RuleSet | null {
  if (!expression.trim()) return { conjunction: "and", rules: [EMPTY_RULE] };
  for (const conjunction of ["and", "or"] as const) {
    const separator = new RegExp(`(${STRING})| ${conjunction} `, "gu");
    const rules = expression
      .trim()
      .replace(separator, (_, quoted?: string) => quoted ?? "\0")
      .split("\0")
      .map(parseRule);
    if (rules.every((rule) => rule !== null)) return { conjunction, rules };
  }
  return null;
}
