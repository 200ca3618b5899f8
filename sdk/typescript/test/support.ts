// tests/sdk/test_typescript.py starts the server, and sets these variables.

import { type ClientOptions, Zupflow } from "@zupflow/sdk";

export const agentId = process.env.ZUPFLOW_TEST_AGENT_ID!;

export function createClient(options: Partial<ClientOptions> = {}): Zupflow {
  const { ZUPFLOW_API_KEY: apiKey = "", ZUPFLOW_URL: url } = process.env;
  return new Zupflow({ apiKey, url, ...options });
}

/** Returns a new workspace's client. */
export async function createWorkspace(name: string, options: Partial<ClientOptions> = {}) {
  const { id } = await createClient().organization().createWorkspace({ name });
  return createClient(options).workspace(id);
}
