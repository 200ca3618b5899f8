// The product's backend. It holds the API key, and gives each signed-in user a chat token.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { Zupflow, ZupflowError } from "@zupflow/sdk";
import { type Account, ACCOUNTS, type Session } from "./accounts.js";

const {
  ZUPFLOW_API_KEY = "",
  ZUPFLOW_URL,
  ZUPFLOW_AGENT = "Assistant",
  PORT = "3000",
} = process.env;
const PAGE = `<!doctype html><html lang="en"><meta charset="utf-8"><title>Orders</title>
<meta name="viewport" content="width=device-width"><link rel="stylesheet" href="/app.css">
<link rel="icon" href="data:,"><div id="root"></div><script type="module" src="/app.js"></script></html>`;

const zupflow = new Zupflow({ apiKey: ZUPFLOW_API_KEY, url: ZUPFLOW_URL });
const organization = zupflow.organization();
const agent = await organization.getAgent(ZUPFLOW_AGENT);

/** Returns the web connection in the workspace of `account`'s customer, creating both if needed. */
async function provisionCustomer({ customerId, customerName }: Account, origin: string) {
  const workspace = zupflow.workspace(customerId); // A workspace's `external_id` works as its id.
  await workspace.getWorkspace().catch((error) => {
    if (!(error instanceof ZupflowError) || error.status !== 404) throw error;
    return organization.createWorkspace({ name: customerName, external_id: customerId });
  });
  const settings = {
    name: "React example",
    agent_ids: [agent.id],
    allowed_origins: [origin],
    allow_client_tools: true,
    greeting: `Welcome to ${customerName}.`,
    suggested_prompts: ["Open orders"],
  };
  for await (const { id, name } of workspace.listConnections()) {
    if (name === settings.name) return workspace.updateConnection(id, settings);
  }
  return workspace.createConnection({ provider: "web", ...settings });
}

const server = createServer().listen(Number(PORT), "127.0.0.1");
await once(server, "listening");
const origin = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
const logins = await Promise.all(
  ACCOUNTS.map(async (account) => ({
    account,
    connection: await provisionCustomer(account, origin),
  })),
);
const loginsByCookie = new Map<string, (typeof logins)[number]>();

async function handleRequest(request: IncomingMessage, response: ServerResponse) {
  const { pathname, searchParams } = new URL(request.url!, origin);
  const send = (status: number, type: string, body: string | Buffer) =>
    response.writeHead(status, { "Content-Type": type }).end(body);
  const sendJson = (status: number, body: unknown) =>
    send(status, "application/json", JSON.stringify(body));
  const sessionId = /\bsession=([\w-]+)/.exec(request.headers.cookie ?? "")?.[1];
  let login = loginsByCookie.get(sessionId ?? "");

  switch (`${request.method} ${pathname}`) {
    case "GET /":
      return send(200, "text/html", PAGE);
    case "GET /app.js":
    case "GET /app.css": {
      const type = pathname === "/app.js" ? "text/javascript" : "text/css";
      return send(200, type, await readFile(new URL(`.${pathname}`, import.meta.url)));
    }
    case "POST /sign-in": {
      // A real product checks a password here.
      login = logins.find(({ account }) => account.customerId === searchParams.get("customer"));
      if (!login) return sendJson(404, null);
      const newSessionId = randomUUID();
      loginsByCookie.set(newSessionId, login);
      response.setHeader("Set-Cookie", `session=${newSessionId}; HttpOnly; SameSite=Strict`);
      return sendJson(200, null);
    }
    case "GET /session": {
      const session: Session | null = login
        ? { ...login.account, chatUrl: login.connection.chat_url! }
        : null;
      return sendJson(200, session);
    }
    case "POST /chat-token": {
      // The session decides the workspace and the user. The browser can choose neither.
      if (!login) return sendJson(401, null);
      const { account, connection } = login;
      const workspace = zupflow.workspace(account.customerId);
      return sendJson(
        200,
        await workspace.createChatToken(connection.id, { user: account.userId }),
      );
    }
    default:
      return sendJson(404, null);
  }
}

server.on("request", (request: IncomingMessage, response: ServerResponse) => {
  handleRequest(request, response).catch((error) => {
    console.error(error);
    response.writeHead(500).end();
  });
});
console.log(`Listening on ${origin}`);
