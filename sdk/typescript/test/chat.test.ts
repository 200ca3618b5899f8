import assert from "node:assert/strict";
import { test, type TestContext } from "node:test";
import { ChatClient, type ChatOptions, type ChatState } from "@zupflow/sdk/chat";
import { agentId, createWorkspace } from "./support.js";

/** Returns a function that connects another client of the same user. */
async function createChat(context: TestContext) {
  const workspace = await createWorkspace(context.name);
  const fields = { provider: "web", agent_ids: [agentId], allow_client_tools: true };
  const connection = await workspace.createConnection(fields);
  const token = () => workspace.createChatToken(connection.id, { user: "ada" });
  return (options: Partial<ChatOptions> = {}) => {
    const client = new ChatClient({ url: connection.chat_url!, token, ...options });
    context.after(() => client.disconnect());
    client.connect();
    return client;
  };
}

function waitUntil(client: ChatClient, predicate: (state: ChatState) => boolean) {
  return new Promise<string[]>((resolve) => {
    const check = () => {
      if (predicate(client.getState())) resolve(client.getState().messages.map(({ text }) => text));
    };
    client.subscribe(check);
    check();
  });
}

const waitForMessages = (client: ChatClient, count: number) =>
  waitUntil(client, ({ messages }) => messages.length >= count);

void test("a queued message goes to the conversation in which it was written", async (context) => {
  const connectClient = await createChat(context);
  const client = connectClient();
  client.send("one");
  await waitForMessages(client, 2);
  client.send("two");
  client.startThread();
  client.send("three");
  assert.deepEqual(await waitForMessages(client, 2), ["three", "You said: three"]);
  const titles = (await client.listThreads().toArray()).map(({ title }) => title);
  assert.deepEqual(titles.sort(), ["one", "three"]);
  client.selectThread(null);
  assert.deepEqual((await waitForMessages(client, 4)).slice(2), ["two", "You said: two"]);
  assert.deepEqual(client.getState().outbox, []);
});

void test("a client tool runs only in the client that sent the message", async (context) => {
  const connectClient = await createChat(context);
  const executions: unknown[] = [];
  const [sender, observer] = ["sender", "observer"].map((name) => {
    const execute = (toolArguments: object) => {
      executions.push([name, toolArguments]);
      throw new Error("No such page");
    };
    return connectClient({ tools: { open_page: { description: "Opens a page.", execute } } });
  });
  await waitUntil(observer!, ({ isLoaded }) => isLoaded);
  sender!.send("Open orders");
  assert.match((await waitForMessages(observer!, 2))[1]!, /No such page/);
  assert.deepEqual(executions, [["sender", { page: "orders" }]]);
});

void test("a client tool runs although a later request was rejected", async (context) => {
  const connectClient = await createChat(context);
  const execute = () => "Opened the orders";
  const client = connectClient({ tools: { open_page: { description: "Opens a page.", execute } } });
  await waitUntil(client, ({ isLoaded }) => isLoaded);
  client.send("Open orders");
  client.send("See the file", {
    files: [{ id: "file_unknown", name: "a.txt", content_type: "text/plain", size: 1 }],
  });
  assert.match((await waitForMessages(client, 2))[1]!, /Opened the orders/);
  assert.ok(client.getState().outbox.some(({ status }) => status === "rejected"));
});
