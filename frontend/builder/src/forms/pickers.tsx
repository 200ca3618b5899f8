// Controls that choose a resource, such as an agent or a tool.

import { useEffect, useState, type ReactNode } from "react";
import { callAction, getErrorMessage } from "../api.js";
import { formatValue, isObject, setKey } from "../json.js";
import { useStore } from "../store.js";
import type { JsonObject, PickerOption } from "../types.js";
import { useForm, type ControlProps } from "./context.js";
import { ValueControl, type ValueType } from "./value.js";

interface AppTool {
  name: string;
  description: string;
  input_schema: { properties?: Record<string, JsonObject>; required?: string[] };
  is_granted: boolean;
}

/** The pickers of resources that can belong to one workspace. */
const WORKSPACE_PICKERS = ["agent", "flow", "knowledge_base"];

const VALUE_TYPES = new Map<unknown, ValueType>([
  ["number", "Number"],
  ["integer", "Number"],
  ["boolean", "Yes or no"],
  ["array", "List"],
  ["object", "Fields"],
]);

function OptionSelect({ options, ...props }: ControlProps & { options: PickerOption[] }) {
  const value = formatValue(props.value);
  return (
    <select
      aria-label={props.label}
      value={value}
      onChange={({ target }) => props.onChange(target.value || undefined)}
    >
      <option value="">{options.length ? "Choose…" : "There is none yet"}</option>
      {value && !options.some((option) => option.value === value) && <option>{value}</option>}
      {options.map((option) => (
        <option key={option.value} value={option.value}>
          {option.label}
        </option>
      ))}
    </select>
  );
}

export function ResourcePicker(props: ControlProps) {
  const { page } = useStore();
  const picker = props.field.picker ?? "";
  const isRestricted = page.is_shared && WORKSPACE_PICKERS.includes(picker) && !props.value;
  return (
    <>
      <OptionSelect {...props} options={page.options[picker] ?? []} />
      {isRestricted && (
        <p className="help">This flow serves all workspaces, so only those that do are listed.</p>
      )}
    </>
  );
}

/** Returns the tools of the form's app, and the one that the form has chosen. */
function useAppTools() {
  const { config, fields } = useForm();
  const canEdit = useStore().page.can_edit;
  const getChoice = (picker: string) =>
    formatValue(config[fields.find((field) => field.picker === picker)?.name ?? ""]);
  const app = getChoice("app");
  const [loaded, setLoaded] = useState({ app: "", tools: [] as AppTool[], error: "" });
  const loadTools = (action: string, body: object) =>
    callAction<AppTool[]>(action, { app, ...body }).then(
      (tools) => ({ app, tools, error: "" }),
      (error) => ({ ...loaded, error: getErrorMessage(error) }),
    );
  useEffect(() => {
    let isCurrent = true;
    if (app && canEdit) void loadTools("list_tools", {}).then((r) => isCurrent && setLoaded(r));
    return () => void (isCurrent = false);
  }, [app]);
  const tools = loaded.app === app ? loaded.tools : [];
  const tool = tools.find(({ name }) => name === getChoice("tool"));
  const grantTool = () => void loadTools("grant_tool", { tool: tool?.name }).then(setLoaded);
  return { tools, tool, grantTool, error: loaded.error };
}

export function ToolPicker(props: ControlProps) {
  const { tools, tool, grantTool, error } = useAppTools();
  return (
    <>
      <OptionSelect {...props} options={tools.map(({ name }) => ({ value: name, label: name }))} />
      {tool?.description && <p className="help">{tool.description.slice(0, 300)}</p>}
      {tool && !tool.is_granted && (
        <p className="notice warn">
          This flow may not call this tool yet.{" "}
          <button type="button" className="link" onClick={grantTool}>
            Allow it
          </button>
        </p>
      )}
      {error && <p className="help error-text">{error}</p>}
    </>
  );
}

/** One value for each parameter of the chosen tool, or `fallback` if those are unknown. */
export function ToolArguments({ fallback, ...props }: ControlProps & { fallback: ReactNode }) {
  const { properties = {}, required = [] } = useAppTools().tool?.input_schema ?? {};
  const values = isObject(props.value) ? props.value : {};
  if (!Object.keys(properties).length) return fallback;
  return (
    <div className="nested">
      {Object.keys({ ...properties, ...values }).map((name) => (
        <div key={name} className="field">
          <span className="code">
            {name} {!required.includes(name) && <span className="faint">optional</span>}
          </span>
          <ValueControl
            field={{ kind: "value" }}
            label={name}
            path=""
            defaultType={VALUE_TYPES.get(properties[name]?.type)}
            value={values[name]}
            onChange={(value) => props.onChange(setKey(values, name, value))}
          />
          <p className="help">{formatValue(properties[name]?.description).slice(0, 300)}</p>
        </div>
      ))}
    </div>
  );
}
