// The entry point of `{chat_url}/widget.js`.

import { createTokenProvider } from "@zupflow/sdk/chat";
import { ChatWidget, type WidgetOptions } from "./widget.js";

type MountOptions = Partial<Omit<WidgetOptions, "container">> & { container?: Element | string };

const script = document.currentScript as HTMLScriptElement;

function findContainer(selector: string): Element {
  const container = document.querySelector(selector);
  if (!container) throw new Error(`No element matches the chat's container "${selector}".`);
  return container;
}

function mount({ container = script.dataset.container, ...options }: MountOptions = {}) {
  const { tokenUrl, title, theme } = script.dataset;
  const widget = new ChatWidget({
    url: new URL(".", script.src).href.slice(0, -1),
    title,
    theme,
    token: tokenUrl ? createTokenProvider(tokenUrl) : null,
    container: typeof container === "string" ? findContainer(container) : container,
    ...options,
  });
  return {
    client: widget.client,
    open: () => widget.open(),
    close: () => widget.close(),
    destroy: () => widget.destroy(),
  };
}

const api = { mount };
Object.assign(window, { ZupflowChat: api });
if (!("manual" in script.dataset)) {
  const start = () => Object.assign(api, mount());
  // The container may come after the script.
  const isReady = script.dataset.container ? document.readyState !== "loading" : document.body;
  if (isReady) start();
  else document.addEventListener("DOMContentLoaded", start);
}
