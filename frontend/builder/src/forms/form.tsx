// Generates a form from the fields that a config declares.

import { useMemo, useState, type ReactNode } from "react";
import { collectNames, expandShorthand } from "../configs.js";
import { isObject, setKey, toList } from "../json.js";
import { useBuilderState, useStore } from "../store.js";
import type { FormField, Json, JsonObject, Problem } from "../types.js";
import { ConditionControl } from "./condition.js";
import { FormContext, VARIABLE_LIST_ID, useForm, type ControlProps } from "./context.js";
import { ResourcePicker, ToolArguments, ToolPicker } from "./pickers.js";
import { MapRows, Rows } from "./rows.js";
import * as scalars from "./scalars.js";
import { TemplateControl, TextControl } from "./text.js";
import { ValueControl } from "./value.js";

const isWithin = (path: string, parent: string) =>
  path === parent || path.startsWith(`${parent}.`) || path.startsWith(`${parent}[`);

/** Shows `message` with the parts between backticks as code. */
export function ProblemText({ message }: { message: string }) {
  return message
    .split("`")
    .map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part));
}

export function ProblemList({ problems }: { problems: Problem[] }) {
  return problems.map(({ severity, message }, index) => (
    <p key={index} className="problem" data-severity={severity}>
      <ProblemText message={message} />
    </p>
  ));
}

/** Returns whether `field` applies to `object`, according to its `shown_if`. */
function isApplicable({ shown_if: condition }: FormField, object: JsonObject): boolean {
  return !condition || condition.slice(1).includes(object[condition[0]] ?? null);
}

function ObjectControl({ field, label, path, value, onChange }: ControlProps) {
  const { problems } = useForm();
  const object = expandShorthand(field, value);
  const fields = field.fields ?? [];
  const getPath = ({ name = "" }: FormField) => (path ? `${path}.${name}` : name);
  const hasValue = ({ name = "" }: FormField) => object[name] != null;
  const visibleFields = fields.filter((child) => isApplicable(child, object) || hasValue(child));
  const advancedFields = visibleFields.filter((child) => child.advanced);
  const [isInitiallyOpen] = useState(advancedFields.some(hasValue));

  function setChild(name: string, childValue: Json | undefined) {
    let changed = setKey(object, name, childValue);
    for (const other of fields) {
      if (other.shown_if?.[0] === name && !isApplicable(other, changed)) {
        changed = setKey(changed, other.name ?? "", undefined);
      }
    }
    const [firstKey, ...otherKeys] = Object.keys(changed);
    if (firstKey === undefined) return onChange(undefined);
    const isShorthand = firstKey === field.shorthand && !otherKeys.length;
    onChange(isShorthand && !isObject(changed[firstKey]) ? changed[firstKey] : changed);
  }

  const renderField = (child: FormField) => (
    <LabelledControl
      key={child.name}
      field={child}
      label={`${label} ${child.label}`.trim()}
      path={getPath(child)}
      value={object[child.name ?? ""]}
      onChange={(changed) => setChild(child.name ?? "", changed)}
    />
  );
  const hasAdvancedProblem = advancedFields.some((child) =>
    problems.some((problem) => isWithin(problem.path, getPath(child))),
  );
  return (
    <div className={path ? "nested" : "stack"}>
      {visibleFields.filter((child) => !child.advanced).map(renderField)}
      {advancedFields.length > 0 && (
        <Disclosure isForcedOpen={isInitiallyOpen || hasAdvancedProblem}>
          {advancedFields.map(renderField)}
        </Disclosure>
      )}
    </div>
  );
}

/** Opens when `isForcedOpen` becomes true, and closes only when the user closes it. */
function Disclosure({ isForcedOpen, children }: { isForcedOpen: boolean; children: ReactNode }) {
  const [hasOpened, setHasOpened] = useState(isForcedOpen);
  if (isForcedOpen && !hasOpened) setHasOpened(true);
  return (
    <details open={hasOpened}>
      <summary>More options</summary>
      <div className="stack">{children}</div>
    </details>
  );
}

function ListControl({ field, label, path, value, onChange }: ControlProps) {
  const item = field.item!;
  const rows = toList(value);
  const emptyRow = item.kind === "object" ? {} : "";
  return (
    <Rows<Json>
      label={label}
      rows={rows}
      newRow={item.shorthand ? `Option ${rows.length + 1}` : emptyRow}
      isOrdered={item.kind === "object"}
      onChange={(changed) => onChange(changed.length ? changed : undefined)}
      renderRow={(row, setRow, index) => (
        <ControlWithProblems
          field={item}
          label={`${label} ${index + 1}`}
          path={`${path}[${index}]`}
          value={row}
          onChange={(changed) => setRow(changed ?? emptyRow)}
        />
      )}
    />
  );
}

function MapControl(props: ControlProps) {
  const { key, item } = props.field;
  const keyField = key!.kind === "string" ? { ...key!, default: "Name" } : key!;
  return (
    <MapRows
      {...props}
      renderKey={(keyProps) => <Control {...keyProps} field={keyField} />}
      renderValue={(itemProps) => <ControlWithProblems {...itemProps} field={item!} />}
    />
  );
}

const CONTROLS: Record<FormField["kind"], (props: ControlProps) => ReactNode> = {
  text: TextControl,
  template: TemplateControl,
  variable: scalars.VariableControl,
  condition: ConditionControl,
  value: ValueControl,
  duration: scalars.StringControl,
  json: scalars.JsonControl,
  string: scalars.StringControl,
  number: scalars.NumberControl,
  integer: scalars.NumberControl,
  boolean: scalars.ChoiceControl,
  choice: scalars.ChoiceControl,
  list: ListControl,
  map: MapControl,
  object: ObjectControl,
};

function Control(props: ControlProps) {
  const { kind, picker } = props.field;
  const KindControl = CONTROLS[kind];
  if (picker === "tool") return <ToolPicker {...props} />;
  if (picker === "tool_arguments") {
    return <ToolArguments {...props} fallback={<KindControl {...props} />} />;
  }
  return picker && kind === "string" ? <ResourcePicker {...props} /> : <KindControl {...props} />;
}

/** A control with the problems at its path, except those that its own children show. */
function ControlWithProblems(props: ControlProps) {
  const { path, field } = props;
  const hasChildren = ["list", "map", "object"].includes(field.kind) && !field.picker;
  const problems = useForm().problems.filter((problem) =>
    hasChildren ? problem.path === path : isWithin(problem.path, path),
  );
  return (
    <div className="control" data-path={path} data-severity={problems[0]?.severity}>
      <Control {...props} />
      <ProblemList problems={problems} />
    </div>
  );
}

function LabelledControl(props: ControlProps) {
  return (
    <div className="field">
      <span className="field-label">{props.field.label}</span>
      <ControlWithProblems {...props} />
      {props.field.help && <p className="help">{props.field.help}</p>}
    </div>
  );
}

interface ConfigFormProps {
  fields: FormField[];
  config: JsonObject;
  problems: Problem[]; // with paths that are relative to `config`
  onChange: (config: JsonObject) => void;
}

/** The form for `config`. Problems that belong to none of `fields` are listed above it. */
export function ConfigForm({ fields, config, problems, onChange }: ConfigFormProps) {
  const { page } = useStore();
  const graph = useBuilderState((state) => state.graph);
  const names = useMemo(() => collectNames(graph ?? { nodes: [], edges: [] }, page), [graph, page]);
  const otherProblems = problems.filter(
    (problem) => !fields.some(({ name = "" }) => isWithin(problem.path, name)),
  );
  return (
    <FormContext value={{ config, fields, problems, ...names }}>
      <ProblemList problems={otherProblems} />
      <ObjectControl
        field={{ kind: "object", fields }}
        label=""
        path=""
        value={config}
        onChange={(changed) => onChange(isObject(changed) ? changed : {})}
      />
      <datalist id={VARIABLE_LIST_ID}>
        {names.variables.map((variable) => (
          <option key={variable} value={variable} />
        ))}
      </datalist>
    </FormContext>
  );
}
