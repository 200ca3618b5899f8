// Renders Markdown as DOM nodes. Text becomes only text nodes, so a message cannot inject HTML.

import { createElement, createLink } from "./dom.js";

const MAX_DEPTH = 8;
const MAX_MARKDOWN_LENGTH = 100000;
// Every repetition is bounded, so that unbalanced marks cannot stall the page.
const BARE_URL =
  /(?<bare>https?:\/\/(?:[^\s<>()]|\([^\s<>()]{0,200}\)){0,2000}(?:[^\s<>().,;:!?'"*_\\]|\([^\s<>()]{0,200}\)))/g;
const INLINE = new RegExp(
  [
    /\\(?<escaped>[!-/:-@[-`{-~])/,
    /&#(?<indent>9|32);/,
    /(?<ticks>`{1,3})(?<code>[^`].{0,2000}?)\k<ticks>/,
    /!?\[(?<label>(?:\\.|[^[\]\\]){0,500})\]\((?<target>(?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "[^"]{0,200}")?\)/,
    /<(?<angled>(?:https?:\/\/|mailto:|tel:)[^\s<>]{1,2000})>/,
    BARE_URL,
    /\*\*(?<strong>(?=\S)(?:\\.|[^\\]){1,1000}?)\*\*(?!\*)/,
    /~~(?<del>(?=\S)(?:\\.|[^\\]){1,1000}?)~~/,
    /\*(?<em>(?=\S)(?:\\.|[^*\\]){1,1000})(?<!\s)\*/,
    /(?<![\w\\])(?<underscores>__?)(?<underscored>(?=\S)(?:\\.|[^_\\]){1,1000})\k<underscores>(?!\w)/,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "g",
);

function renderInline(text: string, depth = 0): Node | string {
  if (depth > MAX_DEPTH) return text;
  const nodes = new DocumentFragment();
  let end = 0;
  for (const match of text.matchAll(INLINE)) {
    nodes.append(text.slice(end, match.index), renderInlineMatch(match.groups!, depth + 1));
    end = match.index + match[0].length;
  }
  nodes.append(text.slice(end));
  return nodes;
}

/** Renders `text` verbatim. Only its web URLs become links. */
export function renderPlainText(text: string): Node {
  const parts = text.split(BARE_URL); // Odd indexes hold the URLs.
  return createElement(
    "p",
    {},
    ...parts.map((part, index) => (index % 2 ? createLink(part, part) : part)),
  );
}

function renderInlineMatch(groups: Record<string, string>, depth: number): Node | string {
  if (groups.escaped) return groups.escaped;
  if (groups.indent) return String.fromCharCode(Number(groups.indent));
  if (groups.code) return createElement("code", {}, groups.code);
  // An image becomes a link, because loading its URL could leak conversation data to its host.
  if (groups.target)
    return createLink(groups.target, renderInline(groups.label || groups.target, depth));
  const url = (groups.angled ?? groups.bare)?.replace(/\\([!-/:-@[-`{-~])/g, "$1");
  if (url) return createLink(url, url);
  if (groups.underscored)
    return createElement(
      groups.underscores === "_" ? "em" : "strong",
      {},
      renderInline(groups.underscored, depth),
    );
  const tag = (["strong", "del", "em"] as const).find((name) => groups[name])!;
  return createElement(tag, {}, renderInline(groups[tag]!, depth));
}

const FENCE = /^ {0,3}(`{3,}|~{3,})[^`]{0,200}$/;
const HEADING = /^#{1,6} +/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^ {0,3}(?:[-*+]|(\d{1,9})[.)]) +/;
const RULE = /^ {0,3}(?:-{3,}|\*{3,}|_{3,})$/;
const isTableRule = (line = "") =>
  /^[ |:-]+$/.test(line) && line.includes("|") && line.includes("-");

export function renderMarkdown(text: string): Node {
  if (text.length > MAX_MARKDOWN_LENGTH) return createElement("p", {}, text);
  return renderBlocks(text.split(/\r\n?|\n/), 0);
}

function renderBlocks(lines: string[], depth: number): Node {
  if (depth > MAX_DEPTH) return createElement("p", {}, lines.join("\n"));
  const nodes = new DocumentFragment();
  let lineIndex = 0;
  const peekLine = () => lines[lineIndex] ?? "";
  const takeLine = () => lines[lineIndex++] ?? "";
  const takeWhile = (predicate: (line: string) => unknown) => {
    const start = lineIndex;
    while (lineIndex < lines.length && predicate(peekLine())) lineIndex += 1;
    return lines.slice(start, lineIndex);
  };
  const isAtTable = () => peekLine().includes("|") && isTableRule(lines[lineIndex + 1]);
  const isProse = (line: string) =>
    line.trim() &&
    !isAtTable() &&
    ![FENCE, HEADING, QUOTE, ITEM, RULE].some((mark) => mark.test(line));

  function renderCodeBlock() {
    const fence = FENCE.exec(takeLine())![1]!;
    const code = takeWhile((line) => !line.trim().startsWith(fence));
    lineIndex += 1;
    return createElement("pre", { tabindex: "0" }, createElement("code", {}, code.join("\n")));
  }

  function renderList() {
    const start = ITEM.exec(peekLine())![1];
    const node = start ? createElement("ol", { start }) : createElement("ul");
    for (let item; (item = ITEM.exec(peekLine())) && !item[1] === !start;) {
      const first = takeLine().slice(item[0].length);
      const indent = new RegExp(`^ {0,${Math.min(item[0].length, 12)}}`);
      const nested = " ".repeat(item[0].search(/\S/) + 2);
      const rest = takeWhile((line) => !line.trim() || line.startsWith(nested));
      const content = [first, ...rest.map((line) => line.replace(indent, ""))];
      node.append(createElement("li", {}, renderBlocks(content, depth + 1)));
    }
    return node;
  }

  function renderTable() {
    const renderRow = (tag: "th" | "td", line: string) => {
      const cells = line
        .trim()
        .replace(/^\||\|$/g, "")
        .split(/(?<!\\)\|/, 50);
      return createElement(
        "tr",
        {},
        ...cells.map((cell) => createElement(tag, {}, renderInline(cell.trim()))),
      );
    };
    const node = createElement("table", { tabindex: "0" }, renderRow("th", peekLine()));
    lineIndex += 2;
    for (const line of takeWhile((next) => next.includes("|"))) node.append(renderRow("td", line));
    return node;
  }

  function renderBlock(line: string) {
    if (FENCE.test(line)) return renderCodeBlock();
    if (ITEM.test(line)) return renderList();
    if (QUOTE.test(line)) {
      const quoted = takeWhile((next) => QUOTE.test(next)).map((next) => next.replace(QUOTE, ""));
      return createElement("blockquote", {}, renderBlocks(quoted, depth + 1));
    }
    if (isAtTable()) return renderTable();
    if (isProse(line)) return createElement("p", {}, renderInline(takeWhile(isProse).join("\n")));
    lineIndex += 1;
    if (HEADING.test(line)) return createElement("h3", {}, renderInline(line.replace(HEADING, "")));
    return RULE.test(line) ? createElement("hr") : "";
  }

  while (lineIndex < lines.length) nodes.append(renderBlock(peekLine()));
  return nodes;
}
