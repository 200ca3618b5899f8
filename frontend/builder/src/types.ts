// The flow definition, and the records that the Console sends to the builder.

/** A JSON value. An integer that a `number` cannot hold exactly is a `bigint`. */
export type Json = string | number | bigint | boolean | null | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json | undefined };

export type Point = { x: number; y: number };

export type FlowNode = JsonObject & {
  id: string;
  type: string;
  version?: number;
  label?: string;
  config?: JsonObject;
  position?: Point;
};

export type FlowEdge = JsonObject & { source: string; target: string; sourceHandle?: string };

/** A definition whose nodes and edges can be drawn. */
export type Graph = JsonObject & { start?: string; nodes: FlowNode[]; edges: FlowEdge[] };

export interface FormField {
  name?: string;
  kind:
    | ("text" | "template" | "variable" | "condition" | "value" | "duration" | "json")
    | ("string" | "number" | "integer" | "boolean" | "choice" | "list" | "map" | "object");
  label?: string;
  help?: string;
  required?: boolean;
  default?: Json;
  picker?: string;
  advanced?: boolean;
  shown_if?: [string, ...Json[]];
  choices?: (string | number)[];
  fields?: FormField[];
  shorthand?: string;
  key?: FormField;
  item?: FormField;
}

export interface NodeType {
  type: string;
  version: number;
  title: string;
  category: string;
  description: string;
  initial_config: JsonObject;
  handle_labels: Record<string, string>;
  fields: FormField[];
}

export interface Fault {
  path: string;
  message: string;
  node: string | null;
}

export interface Problem extends Fault {
  severity: "error" | "warning";
}

export interface CheckResult {
  faults: Fault[];
  warnings: Fault[];
  handles: Record<string, string[]>;
}

export interface FlowStatus {
  version: number | null;
  has_changes: boolean;
  enabled: boolean;
}

/** What the server holds after a save. `revision` identifies the stored definition. */
export interface SavedDraft {
  revision: string;
  check: CheckResult;
  status: FlowStatus;
}

export interface NodeAnalytics {
  entries: number;
  completions: number;
  waiting: number;
  drop_offs: number;
  handles: Record<string, number>;
}

export interface PickerOption {
  value: string;
  label: string;
}

export interface PageData extends SavedDraft {
  definition: JsonObject;
  node_types: NodeType[];
  header_fields: FormField[];
  options: Record<string, PickerOption[]>;
  is_shared: boolean; // whether the flow serves every workspace
  can_edit: boolean;
  analytics?: Record<string, NodeAnalytics>;
}

type PendingCall = JsonObject & {
  kind: "agent" | "route" | "passages" | "tool" | "http";
  routes?: string[];
};

export interface Preview {
  lines: {
    role: "contact" | "flow" | "person";
    text: string;
    buttons?: string[];
    links?: Record<string, string>;
    media?: { kind: string; url: string };
    input_kind?: string;
  }[];
  session: {
    status: string;
    waiting_for: string | null;
    waiting_until: string | null;
    handoff: { outcomes: string[] } | null;
    variables: JsonObject;
    error: { message: string } | null;
    ended_at: string | null;
  };
  node: string;
  pending: PendingCall | null;
  test_steps: JsonObject[];
}
