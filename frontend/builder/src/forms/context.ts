import { createContext, useContext, useState } from "react";
import { isEqual } from "../json.js";
import type { FormField, Json, JsonObject, Problem } from "../types.js";

export interface FormContextValue {
  config: JsonObject; // the whole config that the form edits
  fields: FormField[];
  problems: Problem[]; // with paths that are relative to `config`
  variables: string[];
  languages: string[];
}

export const FormContext = createContext<FormContextValue | null>(null);

export const useForm = () => useContext(FormContext)!;

/** The ID of the `datalist` of the flow's variables. */
export const VARIABLE_LIST_ID = "flow-variables";

export interface ControlProps {
  field: FormField;
  label: string; // the accessible name, which is unique in the form
  path: string;
  value: Json | undefined;
  /** `undefined` removes the value. */
  onChange: (value: Json | undefined) => void;
}

/**
 * Holds input that `value` cannot represent, such as a half-typed number or a row without a key.
 * The input is replaced when something else, such as Undo, changes `value`.
 */
export function useInputState<T>(
  { value, onChange }: Pick<ControlProps, "value" | "onChange">,
  toInput: (value: Json | undefined) => T,
  toValue: (input: T) => Json | undefined,
): [T, (input: T) => void] {
  const [state, setState] = useState(() => ({ value, input: toInput(value) }));
  // A list or a map stores a removed value as "".
  const isCurrent = isEqual(state.value ?? "", value ?? "");
  const input = isCurrent ? state.input : toInput(value);
  if (!isCurrent) setState({ value, input });
  function setInput(newInput: T) {
    const newValue = toValue(newInput);
    setState({ value: newValue, input: newInput });
    if (!isEqual(newValue, value)) onChange(newValue);
  }
  return [input, setInput];
}
