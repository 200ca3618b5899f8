import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { test } from "node:test";
import { isDelta, verifyWebhook } from "@zupflow/sdk";
import { agentId, createClient, createWorkspace } from "./support.js";

void test("a list yields every item across its pages", async () => {
  const workspace = await createWorkspace("Pages");
  const expectedInputs = ["a", "b", "c", "d", "e"];
  for (const input of expectedInputs) await workspace.createRun(agentId, { input });
  const runs = workspace.listRuns({ limit: 2 });
  assert.equal((await runs.fetchPage()).data.length, 2);
  assert.deepEqual((await runs.toArray()).map((run) => run.summary).sort(), expectedInputs);
});

void test("a write whose response is lost takes effect once", async () => {
  let writeCount = 0;
  const workspace = await createWorkspace("Retries", {
    async fetch(url, init) {
      const response = await fetch(url, init);
      if (init?.method !== "GET" && ++writeCount % 2) throw new TypeError("Connection reset");
      return response;
    },
  });
  const { id } = await workspace.createRun(agentId, { input: "Hi" });
  assert.equal((await workspace.waitForRun(id)).output, "You said: Hi");
  assert.equal((await workspace.listRuns().toArray()).length, 1);
  await workspace.deleteRun(id);
  assert.equal(writeCount, 4);
});

void test("a stream that breaks within a frame resumes without a gap or a duplicate", async () => {
  let streamCount = 0;
  const workspace = await createWorkspace("Streams", {
    async fetch(url, init) {
      const response = await fetch(url, init);
      if (!response.headers.get("Content-Type")?.includes("event-stream")) return response;
      streamCount += 1;
      const [firstFrame = "", nextFrame = ""] = (await response.text()).split(/(?<=\n\n)/);
      const bytes = new TextEncoder().encode(firstFrame + nextFrame.slice(0, 40));
      let offset = 0;
      const pull = (controller: ReadableStreamDefaultController) => {
        if (offset < bytes.length) controller.enqueue(bytes.slice(offset, ++offset));
        else controller.error(new TypeError("Connection reset"));
      };
      return new Response(new ReadableStream({ pull }, { highWaterMark: 0 }));
    },
  });
  const run = await workspace.createRun(agentId, { input: "Grüße 😀" }, { wait: 30 });
  const events = [];
  for await (const event of workspace.streamRun(run.id)) if (!isDelta(event)) events.push(event);
  assert.deepEqual(events, await workspace.listRunEvents(run.id).toArray());
  assert.equal(streamCount, run.last_sequence);
});

void test("an error has the server's code and fields, and is not retried", async () => {
  let requestCount = 0;
  const workspace = await createWorkspace("Errors", {
    fetch: (url, init) => (requestCount++, fetch(url, init)),
  });
  await assert.rejects(
    workspace.createRun(agentId, { input: "Hi", user: " " }),
    (error: { code: string; fields: object }) => {
      assert.deepEqual([error.code, Object.keys(error.fields)], ["invalid", ["user"]]);
      return true;
    },
  );
  await assert.rejects(workspace.getRun(".."), TypeError);
  assert.equal(requestCount, 1);
});

void test("a request fails after its retries, or when its signal is aborted", async () => {
  let requestCount = 0;
  const hangUntilAborted: typeof fetch = async (_, init) => {
    requestCount += 1;
    if (!init!.signal!.aborted) await once(init!.signal!, "abort");
    throw new Error("Aborted");
  };
  const client = createClient({ fetch: hangUntilAborted, retries: 1, timeoutMs: 1 });
  await assert.rejects(client.getMe(), { code: "unreachable" });
  await assert.rejects(client.getMe({ signal: AbortSignal.abort() }), { name: "AbortError" });
  assert.equal(requestCount, 3);
});

void test("an edit with a stale ETag is rejected", async () => {
  const workspace = await createWorkspace("Edits");
  let ifMatch = "";
  await workspace.getWorkspace({ onResponse: ({ headers }) => (ifMatch = headers.get("ETag")!) });
  await workspace.updateWorkspace({ name: "First" }, { ifMatch });
  await assert.rejects(workspace.updateWorkspace({ name: "Second" }, { ifMatch }), { status: 412 });
});

void test("a file is uploaded and downloaded", async () => {
  const workspace = createClient().defaultWorkspace();
  const content = new Blob(["a,b\n"], { type: "text/csv" });
  const file = await workspace.uploadFile(content, { name: "a & b.csv" });
  assert.deepEqual([file.name, file.content_type], ["a & b.csv", "text/csv"]);
  assert.equal(await (await workspace.downloadFile(file.id)).text(), "a,b\n");
});

void test("the server's webhook is verified, and an altered or old one is not", async (context) => {
  const receiver = createServer().listen(0, "127.0.0.1");
  context.after(() => receiver.close().closeAllConnections());
  await once(receiver, "listening");
  const organization = createClient().organization();
  const url = `http://127.0.0.1:${(receiver.address() as AddressInfo).port}`;
  const { id, secret } = await organization.createWebhook({ url, events: ["job.dead"] });
  const delivery = once(receiver, "request") as Promise<[IncomingMessage, ServerResponse]>;
  const testDelivery = organization.sendTestDelivery(id);
  const [request, response] = await delivery;
  const body = await buffer(request);
  response.end();
  await testDelivery;

  const { headers } = request;
  assert.equal((await verifyWebhook(secret!, headers, body)).id, headers["webhook-id"]);
  await verifyWebhook(secret!, new Headers(headers as Record<string, string>), body.toString());
  const rejection = { code: "bad_signature" };
  await assert.rejects(verifyWebhook(secret!, headers, `${body.toString()} `), rejection);
  await assert.rejects(verifyWebhook(secret!, headers, body, Date.now() + 600_000), rejection);
  await assert.rejects(verifyWebhook(secret!, {}, body), rejection);
});
