// Drives the official AG-UI client. Each input line is one run, and each output line its result.
import process from "node:process";
import { createInterface } from "node:readline";

import { HttpAgent } from "@ag-ui/client";
import { EventSchemas } from "@ag-ui/core/schemas";

let agent;
let problems = [];
globalThis.console.warn = (...parts) => problems.push(parts.join(" "));
globalThis.console.error = () => {};

/** Like `fetch`, but checks each event as sent, before the client strips unknown fields. */
async function fetchAndValidate(url, options) {
  const response = await globalThis.fetch(url, options);
  const text = await response.clone().text();
  for (const line of text.split("\n").filter((line) => line.startsWith("data: "))) {
    const parsed = EventSchemas.safeParse(JSON.parse(line.slice(6)));
    if (!parsed.success) problems.push(`${line}: ${parsed.error.message}`);
  }
  return response;
}

for await (const line of createInterface({ input: process.stdin })) {
  const { url, token, threadId, messages, ...parameters } = JSON.parse(line);
  agent ??= new HttpAgent({ url, threadId, fetch: fetchAndValidate });
  agent.url = url;
  agent.headers = { Authorization: `Bearer ${token}` };
  agent.addMessages(messages);
  const events = [];
  try {
    await agent.runAgent(parameters, { onEvent: ({ event }) => void events.push(event) });
  } catch (error) {
    problems.push(String(error));
  }
  process.stdout.write(`${JSON.stringify({ events, messages: agent.messages, problems })}\n`);
  problems = [];
}
