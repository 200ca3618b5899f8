// Converts a definition to YAML. Comments are stored in the definition, under `comments`.

import { Document, LineCounter, Scalar, isMap, isNode, isScalar, isSeq, parseDocument } from "yaml";
import type { Node as YamlNode } from "yaml";
import { isObject, setKey } from "./json.js";
import type { JsonObject } from "./types.js";

// Any other string is quoted, so that every YAML parser reads it alike.
const PLAIN_SCALAR = /^(?!(?:true|false|null)$)[\p{L}_](?:[\p{L}\d_ .!?'/-]*[\p{L}\d_.!?])?$/iu;
const BLOCK_SCALAR =
  /^(?:[^\s\p{C}](?:[^\p{C}\p{Zl}\p{Zp}]*[^\s\p{C}])?\n+)+[^\s\p{C}](?:[^\p{C}\p{Zl}\p{Zp}]*[^\s\p{C}])?$/u;
const UNPRINTABLE = /[\u007f-\u009f\u2028\u2029\ufeff\ufffe\uffff]/g;

/** Returns the part of a path that names a list's item, so that it survives reordering. */
function getItemName(item: unknown, index: number): string {
  if (!isMap(item)) return String(index);
  const names = ["id", "source", "sourceHandle"].map((key) => item.get(key)).filter(Boolean);
  return names.join(" ") || String(index);
}

/** Yields each node under `node` with its path. A key's path ends with a colon. */
function* iterateNodes(node: unknown, path: string): Generator<[string, YamlNode]> {
  if (!isNode(node)) return;
  yield [path, node];
  if (isMap(node)) {
    for (const { key, value } of node.items) {
      yield* iterateNodes(key, `${path}/${String(key)}:`);
      yield* iterateNodes(value, `${path}/${String(key)}`);
    }
  } else if (isSeq(node)) {
    for (const [index, item] of node.items.entries()) {
      yield* iterateNodes(item, `${path}/${getItemName(item, index)}`);
    }
  }
}

function listCommentHolders(document: Document) {
  return [["document", document] as const, ...iterateNodes(document.contents, "")];
}

export function formatYaml(definition: JsonObject): string {
  const comments = isObject(definition.comments) ? definition.comments : {};
  const document = new Document(setKey(definition, "comments", undefined), {
    aliasDuplicateObjects: false,
  });
  for (const [path, node] of listCommentHolders(document)) {
    const stored = comments[path];
    if (isObject(stored)) {
      if (typeof stored.before === "string") node.commentBefore = stored.before;
      if (typeof stored.after === "string") node.comment = stored.after;
    }
    if (isScalar(node) && typeof node.value === "string") {
      // The server rejects a comment that could be the rest of an unquoted sentence.
      const isPlain = PLAIN_SCALAR.test(node.value) && !(node.comment && node.value.includes(" "));
      const isBlock = !isPlain && !path.endsWith(":") && BLOCK_SCALAR.test(node.value);
      node.type = isPlain ? Scalar.PLAIN : isBlock ? Scalar.BLOCK_LITERAL : Scalar.QUOTE_DOUBLE;
    } else if (isMap(node) && /^\/(edges\/[^/]*|nodes\/[^/]*\/position)$/.test(path)) {
      node.flow = !Object.keys(comments).some((key) => key.startsWith(`${path}/`));
    }
  }
  return document
    .toString({ lineWidth: 0, doubleQuotedAsJSON: true, flowCollectionPadding: false })
    .replace(UNPRINTABLE, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

/** Returns `definition`, which the server parsed from `source`, with the comments of `source`. */
export function attachComments(definition: JsonObject, source: string): JsonObject {
  const comments = listCommentHolders(parseDocument(source))
    .filter(([, node]) => node.commentBefore || node.comment)
    .map(([path, { commentBefore, comment }]): [string, JsonObject] => [
      path,
      { before: commentBefore ?? undefined, after: comment ?? undefined },
    ]);
  return setKey(definition, "comments", comments.length ? Object.fromEntries(comments) : undefined);
}

/** Returns the line of each of `paths`, such as `nodes[2].config.text`, or of its nearest parent. */
export function findLineNumbers(source: string, paths: string[]): number[] {
  if (!paths.length) return [];
  const lineCounter = new LineCounter();
  const document = parseDocument(source, { lineCounter });
  return paths.map((path) => {
    const keys = path.split(/[.[\]]+/).filter(Boolean);
    for (; keys.length; keys.pop()) {
      const node = document.getIn(keys, true);
      if (isNode(node) && node.range) return lineCounter.linePos(node.range[0]).line;
    }
    return 1;
  });
}
