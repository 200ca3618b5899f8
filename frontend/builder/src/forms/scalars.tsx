// Controls for single values.

import { useId } from "react";
import { formatJson, formatValue, parseJson } from "../json.js";
import type { Json } from "../types.js";
import { useForm, useInputState, type ControlProps } from "./context.js";

function formatChoice(choice: Json | undefined): string {
  if (typeof choice === "boolean") return choice ? "Yes" : "No";
  const text = formatValue(choice).replaceAll("_", " ");
  return text.charAt(0).toUpperCase() + text.slice(1);
}

function formatDuration(seconds: Json | undefined): string {
  if (typeof seconds !== "number") return "Such as 10 minutes";
  const [count, unit] = seconds % 3600 ? [seconds, "second"] : [seconds / 3600, "hour"];
  return `${count} ${unit}${count === 1 ? "" : "s"}`;
}

export function StringControl({ field, label, value, onChange }: ControlProps) {
  const formatDefault = field.kind === "duration" ? formatDuration : formatValue;
  return (
    <input
      aria-label={label}
      value={formatValue(value)}
      placeholder={formatDefault(field.default)}
      onChange={({ target }) => onChange(target.value || undefined)}
    />
  );
}

/** The name of a variable to set: a new one, or one that the flow has. */
export function VariableControl({ field, label, value, onChange }: ControlProps) {
  const listId = useId();
  const names = useForm()
    .variables.filter((variable) => !/^(message\.|system\.|contact\.tags$)/.test(variable))
    .map((variable) => variable.replace(/^flow\./, ""));
  return (
    <>
      <input
        aria-label={label}
        list={listId}
        value={formatValue(value)}
        placeholder={formatValue(field.default) || "Choose or name a variable"}
        onChange={({ target }) => onChange(target.value || undefined)}
      />
      <datalist id={listId}>
        {names.map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
    </>
  );
}

/** Returns `text` as JSON. Text that is not JSON is returned unchanged, and the check reports it. */
export function parseLeniently(text: string): Json | undefined {
  try {
    return text.trim() ? parseJson(text) : undefined;
  } catch {
    return text;
  }
}

export function NumberControl(props: ControlProps) {
  const [text, setText] = useInputState(props, formatValue, parseLeniently);
  return (
    <input
      aria-label={props.label}
      inputMode="decimal"
      value={text}
      placeholder={formatValue(props.field.default)}
      onChange={({ target }) => setText(target.value)}
    />
  );
}

export function JsonControl(props: ControlProps) {
  const [text, setText] = useInputState(props, (value) => formatJson(value, 2), parseLeniently);
  return (
    <textarea
      className="code"
      aria-label={props.label}
      spellCheck={false}
      value={text}
      onChange={({ target }) => setText(target.value)}
    />
  );
}

export function ChoiceControl({ field, label, value, onChange }: ControlProps) {
  const choices: Json[] = field.choices ?? [true, false];
  const defaultLabel = field.required ? "Choose…" : formatChoice(field.default) || "Default";
  return (
    <select
      aria-label={label}
      value={value === field.default ? -1 : choices.indexOf(value ?? null)}
      onChange={({ target }) => onChange(choices[Number(target.value)])}
    >
      <option value={-1}>{defaultLabel}</option>
      {choices.map(
        (choice, index) =>
          choice !== field.default && (
            <option key={index} value={index}>
              {formatChoice(choice)}
            </option>
          ),
      )}
    </select>
  );
}
