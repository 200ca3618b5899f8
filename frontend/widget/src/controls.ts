import { createElement } from "./dom.js";

const ICONS = {
  chat: "M5 5h14a2 2 0 0 1 2 2v8a2 2 0 0 1-2 2h-7l-5 4v-4H5a2 2 0 0 1-2-2V7a2 2 0 0 1 2-2z",
  close: "M6 6l12 12M18 6L6 18",
  send: "M12 19V5M6 11l6-6 6 6",
  list: "M5 7h14M5 12h14M5 17h9",
  add: "M12 5v14M5 12h14",
  attach: "M17 7v9a5 5 0 0 1-10 0V6.5a3.3 3.3 0 0 1 6.6 0V16a1.6 1.6 0 0 1-3.2 0V8",
  thumb: "M8 11v9H4v-9zl4-8q3 0 2.5 3L14 9.5h5q2 .5 1.5 2.5L19 18.5q-.5 1.5-2 1.5H8",
};

export function createIcon(name: keyof typeof ICONS): SVGElement {
  const svg = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  svg.setAttribute("viewBox", "0 0 24 24");
  svg.setAttribute("aria-hidden", "true");
  path.setAttribute("d", ICONS[name]);
  svg.append(path);
  return svg;
}

export function createIconButton(name: keyof typeof ICONS, label: string, onClick?: () => void) {
  const type = onClick ? "button" : "submit";
  const button = createElement(
    "button",
    { type, class: `icon ${name}`, "aria-label": label, title: label },
    createIcon(name),
  );
  button.onclick = onClick ?? null;
  return button;
}

export function createTextButton(label: string, onClick: () => void, className = "") {
  const button = createElement("button", { type: "button", class: className, dir: "auto" }, label);
  button.onclick = onClick;
  return button;
}

/** Keeps one child of `container` for each item. An unchanged child keeps its focus and state. */
export class KeyedList<Item> {
  readonly container: HTMLElement;
  readonly #getKey: (item: Item) => string;
  readonly #render: (item: Item) => HTMLElement;
  #nodes = new Map<string, HTMLElement>();

  constructor(
    container: HTMLElement,
    getKey: (item: Item) => string,
    render: (item: Item) => HTMLElement,
  ) {
    this.container = container;
    this.#getKey = getKey;
    this.#render = render;
  }

  /** Shows `items`, which must keep their relative order, and returns the node of each. */
  update(items: readonly Item[]): [Item, HTMLElement][] {
    const keys = new Set(items.map(this.#getKey));
    for (const [key, node] of this.#nodes) {
      if (keys.has(key)) continue;
      node.remove();
      this.#nodes.delete(key);
    }
    let nextNode = this.container.firstElementChild;
    return items.map((item) => {
      const key = this.#getKey(item);
      let node = this.#nodes.get(key);
      if (node) nextNode = node.nextElementSibling;
      else this.#nodes.set(key, (node = this.container.insertBefore(this.#render(item), nextNode)));
      return [item, node];
    });
  }
}
