// The control for a JSON value whose strings are templates.

import { formatValue, isObject, toList } from "../json.js";
import type { FormField, Json } from "../types.js";
import { VARIABLE_LIST_ID, useInputState, type ControlProps } from "./context.js";
import { MapRows, Rows } from "./rows.js";
import { ChoiceControl, NumberControl, StringControl } from "./scalars.js";
import { TemplateControl } from "./text.js";

const EMPTY_VALUES = {
  Text: undefined,
  Variable: undefined,
  Number: undefined,
  "Yes or no": true,
  List: [],
  Fields: {},
} satisfies Record<string, Json | undefined>;

export type ValueType = keyof typeof EMPTY_VALUES;

const VARIABLE_REFERENCE = /^\{\{ ?([\p{L}\d_.]+) ?\}\}$/u;
const VALUE_FIELD: FormField = { kind: "value" };
const NAME_FIELD: FormField = { kind: "string", default: "Name" };

function detectValueType(value: Json | undefined, defaultType: ValueType): ValueType {
  if (value == null || value === "") return defaultType;
  if (typeof value === "string") return VARIABLE_REFERENCE.test(value) ? "Variable" : "Text";
  if (typeof value === "boolean") return "Yes or no";
  return Array.isArray(value) ? "List" : isObject(value) ? "Fields" : "Number";
}

function VariableReference({ label, value, onChange }: ControlProps) {
  return (
    <input
      aria-label={label}
      list={VARIABLE_LIST_ID}
      placeholder="Choose a variable"
      value={formatValue(value).replace(/^\{\{ ?| ?\}\}$/g, "")}
      onChange={({ target }) => onChange(target.value ? `{{ ${target.value} }}` : undefined)}
    />
  );
}

function TypedValue({ type, ...props }: ControlProps & { type: ValueType }) {
  switch (type) {
    case "Text":
      return <TemplateControl {...props} />;
    case "Variable":
      return <VariableReference {...props} />;
    case "Number":
      return <NumberControl {...props} />;
    case "Yes or no":
      return <ChoiceControl {...props} field={{ kind: "boolean", required: true }} />;
    case "Fields":
      return (
        <MapRows
          {...props}
          renderKey={(key) => <StringControl {...key} field={NAME_FIELD} />}
          renderValue={(item) => <ValueControl {...item} field={VALUE_FIELD} />}
        />
      );
    case "List":
      return (
        <Rows<Json>
          label={props.label}
          rows={toList(props.value)}
          newRow=""
          onChange={props.onChange}
          renderRow={(item, setItem, index) => (
            <ValueControl
              field={VALUE_FIELD}
              label={`${props.label} ${index + 1}`}
              path=""
              value={item}
              onChange={(changed) => setItem(changed ?? "")}
            />
          )}
        />
      );
  }
}

export function ValueControl(props: ControlProps & { defaultType?: ValueType }) {
  const isList = props.field.picker === "list";
  const defaultType = props.defaultType ?? (isList ? "Variable" : "Text");
  const [{ type, value }, setInput] = useInputState(
    props,
    (stored) => ({ type: detectValueType(stored, defaultType), value: stored }),
    (input) => input.value,
  );
  return (
    <div className="value-control" data-type={type}>
      <select
        aria-label={`Type of ${props.label}`}
        value={type}
        onChange={({ target }) => {
          const newType = target.value as ValueType;
          const isRetained = type === "Variable" && newType === "Text";
          setInput({ type: newType, value: isRetained ? value : EMPTY_VALUES[newType] });
        }}
      >
        {(isList ? [...new Set(["Variable", "List", type])] : Object.keys(EMPTY_VALUES)).map(
          (name) => (
            <option key={name}>{name}</option>
          ),
        )}
      </select>
      <TypedValue
        {...props}
        type={type}
        value={value}
        onChange={(changed) => setInput({ type, value: changed })}
      />
    </div>
  );
}
