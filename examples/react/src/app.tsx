import type { ClientTool } from "@zupflow/sdk/chat";
import { useState, StrictMode } from "react";
import { createRoot } from "react-dom/client";
import { ACCOUNTS, type Session } from "./accounts.js";
import "./app.css";
import { Chat } from "./chat.js";

const PAGES = { home: "Home", orders: "Orders", invoices: "Invoices" };
type PageName = keyof typeof PAGES;

const fetchSession = async () => (await (await fetch("/session")).json()) as Session | null;

function App({ initialSession }: { initialSession: Session | null }) {
  const [session, setSession] = useState(initialSession);
  const [page, setPage] = useState<PageName>("home");

  async function signIn(customerId: string) {
    await fetch(`/sign-in?customer=${customerId}`, { method: "POST" });
    setSession(await fetchSession());
    setPage("home");
  }

  const openPage: ClientTool = {
    description: "Opens a page of the product for the user.",
    parameters: {
      type: "object",
      properties: { page: { enum: Object.keys(PAGES) } },
      required: ["page"],
    },
    execute({ page }) {
      setPage(page as PageName); // Zupflow has validated the arguments against `parameters`.
      return "The page is open.";
    },
  };

  return (
    <>
      <main>
        <nav>
          {ACCOUNTS.map(({ customerId, customerName }) => (
            <button key={customerId} onClick={() => void signIn(customerId)}>
              Sign in to {customerName}
            </button>
          ))}
        </nav>
        <h1>{session ? `${session.customerName}: ${PAGES[page]}` : "Choose a customer"}</h1>
      </main>
      {session && <Chat session={session} tools={{ open_page: openPage }} />}
    </>
  );
}

createRoot(document.getElementById("root")!).render(
  <StrictMode>
    <App initialSession={await fetchSession()} />
  </StrictMode>,
);
