// DOM helpers. Strings become text nodes or attribute values, so they cannot inject HTML.

export function createElement<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: Record<string, string> = {},
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const isWebUrl = (url: string) => /^https?:\/\/\S+$/i.test(url);

const isContactUrl = (url: string) => /^(?:mailto|tel):\S+$/i.test(url);

/** Returns a link to `url`. A `url` that is not safe to open is shown as text after `children`. */
export function createLink(url: string, ...children: (Node | string)[]): HTMLElement {
  if (isContactUrl(url)) return createElement("a", { href: url, title: url }, ...children);
  if (!isWebUrl(url)) {
    const label = createElement("span", {}, ...children);
    if (label.textContent !== url) label.append(` (${url})`);
    return label;
  }
  const attributes = {
    href: url,
    title: url,
    target: "_blank",
    rel: "noopener noreferrer nofollow",
  };
  return createElement("a", attributes, ...children);
}

/** Attaches a shadow root with `styles` to `host`. A strict Content-Security-Policy allows it. */
export function attachStyledShadow(host: HTMLElement, styles: string): ShadowRoot {
  const root = host.attachShadow({ mode: "open" });
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(styles);
  root.adoptedStyleSheets = [sheet];
  return root;
}
