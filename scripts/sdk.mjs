// Generates the SDK's types and operations from the OpenAPI document.
import { execFileSync } from "node:child_process";
import openapiTypescript, { astToString } from "openapi-typescript";

export const SDK_DIRECTORY = "sdk/typescript/src/generated";

const HEADER = "// Generated from /openapi.json by `make generate`. Do not edit.\n\n";
const SCOPES = [
  { className: "WorkspaceOperations", prefix: "/v1/workspaces/{workspace_id}" },
  { className: "OrganizationOperations", prefix: "/v1/organizations/{organization_id}" },
  { className: "RootOperations", prefix: "/v1" },
];

const toCamelCase = (name) => name.replace(/_+(.)/g, (_, letter) => letter.toUpperCase());
const getSchemaName = (schema) => schema?.$ref?.split("/").pop();
const listOperations = (document) =>
  Object.entries(document.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ ...operation, path, method })),
  );

/** Adds the name of each schema that `value` refers to, directly or not, to `names`. */
function collectReferences(value, schemas, names) {
  for (const [, name] of JSON.stringify(value).matchAll(/"#\/components\/schemas\/([^"]+)"/g)) {
    if (!names.has(name)) collectReferences(schemas[name], schemas, names.add(name));
  }
  return names;
}

/** Makes a response's fields with defaults required, because the server always sends them. */
function requireDefaultedFields(document) {
  const { schemas } = document.components;
  const bodies = listOperations(document).map((operation) => operation.requestBody);
  const requestNames = collectReferences(bodies, schemas, new Set());
  for (const [name, schema] of Object.entries(schemas)) {
    if (requestNames.has(name) || schema["x-omits-defaults"] || !schema.properties) continue;
    const defaulted = Object.keys(schema.properties).filter(
      (field) => "default" in schema.properties[field],
    );
    schema.required = [...(schema.required ?? []), ...defaulted];
  }
}

/** Returns the source of the method for `operation`. `defineType` names a schema's type. */
function renderMethod(operation, prefix, schemas, defineType) {
  const { operationId, method, parameters, requestBody, responses } = operation;
  const path = operation.path.slice(prefix.length);
  const ids = [...path.matchAll(/\{(\w+)\}/g)].map((match) => toCamelCase(match[1]));
  const signature = ids.map((id) => `${id}: string`);
  const request = [`method: "${method.toUpperCase()}"`, `path: "${path}"`];
  request.push(`ids: [${ids.join(", ")}]`);

  const bodySchema = requestBody?.content["application/json"]?.schema;
  if (bodySchema) {
    signature.push(`body: ${defineType(`${operationId}_body`, bodySchema)}`);
    request.push("json: body");
  } else if (requestBody) {
    signature.push("content: Blob");
    request.push("content");
  }

  const query = parameters.filter((parameter) => parameter.in === "query");
  const required = query.filter((parameter) => parameter.required).map(({ name }) => name);
  const properties = Object.fromEntries(query.map(({ name, schema }) => [name, schema]));
  const queryType = query.length
    ? `${defineType(`${operationId}_query`, { type: "object", properties, required })} & `
    : "";
  signature.push(`options${required.length ? "" : "?"}: ${queryType}RequestOptions`);

  const [status, response] = Object.entries(responses).find(([code]) => code.startsWith("2"));
  const resultSchema = response.content?.["application/json"]?.schema;
  let [resultType, sender] = ["Promise<Response>", "fetchResponse"];
  if (method === "get" && getSchemaName(resultSchema)?.startsWith("Page_")) {
    const itemSchema = schemas[getSchemaName(resultSchema)].properties.data.items;
    resultType = `Paginator<${defineType(`${operationId}_item`, itemSchema)}>`;
    sender = "paginate";
  } else if (resultSchema || status === "204") {
    const type = resultSchema ? defineType(`${operationId}_result`, resultSchema) : "void";
    [resultType, sender] = [`Promise<${type}>`, "fetchJson"];
  }

  const name = toCamelCase(operationId.replace(/_in_(workspace|organization)$/, ""));
  const role = operation["x-role"] ? ` Role: ${operation["x-role"]}.` : "";
  const description = operation.description.replaceAll("*/", "* /").replace(/\s+/g, " ");
  return `  /** ${description}${role} */
  ${name}(${signature.join(", ")}): ${resultType} {
    return this.${sender}({ ${request.join(", ")} }, options);
  }\n`;
}

/** Returns `[path, content]` for each generated file of the SDK. */
export async function buildSdkFiles() {
  const python = process.env.PYTHON ?? ".venv/bin/python";
  const output = execFileSync(python, ["-m", "scripts.export_openapi"], { maxBuffer: 2 ** 26 });
  const document = JSON.parse(output);
  const { schemas } = document.components;
  requireDefaultedFields(document);

  const defineType = (name, schema) => {
    if (!schema.$ref) schemas[name] = schema;
    return `Schemas["${getSchemaName(schema) ?? name}"]`;
  };
  const classes = SCOPES.map((scope) => {
    const methods = listOperations(document)
      .filter(({ path }) => SCOPES.find(({ prefix }) => path.startsWith(prefix)) === scope)
      .map((operation) => renderMethod(operation, scope.prefix, schemas, defineType));
    return `export class ${scope.className} extends ApiScope {\n${methods.join("\n")}}\n`;
  });
  const imports = `import { ApiScope, type Paginator, type RequestOptions } from "../scope.js";
import type { Schemas } from "./schemas.js";\n`;

  const types = await openapiTypescript(
    { openapi: document.openapi, info: document.info, components: { schemas } },
    { defaultNonNullable: false, emptyObjectsUnknown: true, alphabetize: true },
  );
  const alias = 'export type Schemas = components["schemas"];\n';
  return [
    [`${SDK_DIRECTORY}/schemas.ts`, HEADER + astToString(types) + alias],
    [`${SDK_DIRECTORY}/operations.ts`, HEADER + [imports, ...classes].join("\n")],
  ];
}
