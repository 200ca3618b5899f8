// Reads node configs by the fields that their types declare.

import { describeCondition } from "./conditions.js";
import { findNodeType } from "./graph.js";
import { formatValue, isObject, toList } from "./json.js";
import type { FlowNode, FormField, Graph, Json, JsonObject, PageData } from "./types.js";

const BUILT_IN_VARIABLES = [
  ...["message.text", "contact.name", "contact.language", "contact.tags"],
  ...["system.now", "system.today", "system.channel", "system.error.message"],
];

/** Returns the value of an object field, in which a single value stands for its shorthand. */
export function expandShorthand(field: FormField, value: Json | undefined): JsonObject {
  if (isObject(value)) return value;
  return field.shorthand && value != null ? { [field.shorthand]: value } : {};
}

function* iterateValues(field: FormField, value: Json | undefined): Generator<[FormField, Json]> {
  if (value == null) return;
  if (field.kind === "object") {
    const object = expandShorthand(field, value);
    for (const child of field.fields ?? []) yield* iterateValues(child, object[child.name ?? ""]);
  } else if (field.kind === "list") {
    for (const item of toList(value)) yield* iterateValues(field.item!, item);
  } else if (field.kind === "map") {
    for (const [key, item] of Object.entries(isObject(value) ? value : {})) {
      yield [field.key!, key];
      yield* iterateValues(field.item!, item);
    }
  } else {
    yield [field, value];
  }
}

/** Returns the variables that the flow can read, and the languages of its texts, main one first. */
export function collectNames(graph: Graph, page: PageData) {
  const variables = new Set<string>();
  const languages = new Set([formatValue(graph.language) || "en"]);
  const collect = (fields: FormField[], config: JsonObject) => {
    const defaults = Object.fromEntries(fields.map((field) => [field.name ?? "", field.default]));
    const root: FormField = { kind: "object", fields };
    for (const [field, value] of iterateValues(root, { ...defaults, ...config })) {
      if (field.kind === "variable" && typeof value === "string" && value) {
        variables.add(value.includes(".") ? value : `flow.${value}`);
      } else if (field.kind === "text" && isObject(value)) {
        for (const language of Object.keys(value)) languages.add(language);
      }
    }
  };
  collect(page.header_fields, graph);
  for (const node of graph.nodes) {
    collect(findNodeType(page.node_types, node)?.fields ?? [], node.config ?? {});
  }
  return {
    variables: [...new Set([...variables, ...BUILT_IN_VARIABLES])],
    languages: [...languages],
  };
}

/** Returns the first values in the config of `node`, as a line for the canvas. */
export function summarizeConfig(node: FlowNode, page: PageData): string {
  const fields = findNodeType(page.node_types, node)?.fields ?? [];
  for (const field of fields.filter(({ advanced, picker }) => !advanced && picker !== "app")) {
    const texts = [...iterateValues(field, node.config?.[field.name ?? ""])]
      .filter(([{ kind }]) => kind !== "number" && (field.kind !== "map" || kind === "variable"))
      .map(([{ kind, picker }, value]) => {
        const text = formatValue(
          kind === "text" && isObject(value) ? Object.values(value)[0] : value,
        );
        if (kind === "condition") return text && describeCondition(text);
        return page.options[picker ?? ""]?.find((option) => option.value === text)?.label ?? text;
      });
    if (texts.some(Boolean)) return texts.join(" · ").slice(0, 200);
  }
  return "";
}

export function getStepName(node: FlowNode): string {
  return formatValue(node.label) || node.id;
}
