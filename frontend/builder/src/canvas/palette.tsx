import { useReactFlow } from "@xyflow/react";
import { appendStep } from "../commands.js";
import { Icon } from "../icons.js";
import { NODE_WIDTH } from "../layout.js";
import { useStore } from "../store.js";
import type { NodeType } from "../types.js";

/** The type of the drag data that holds an index into `node_types`. */
export const NODE_TYPE_FORMAT = "application/x-zupflow-node-type";

export function Palette() {
  const store = useStore();
  const flow = useReactFlow();
  const allTypes = store.page.node_types;
  const latestTypes = allTypes.filter(
    ({ type, version }) =>
      !allTypes.some((other) => other.type === type && other.version > version),
  );

  function addStep(nodeType: NodeType) {
    const { x, y, width, height } = document.querySelector(".canvas")!.getBoundingClientRect();
    const center = flow.screenToFlowPosition({ x: x + width / 2, y: y + height / 3 });
    appendStep(store, nodeType, { x: center.x - NODE_WIDTH / 2, y: center.y });
  }

  return (
    <nav className="palette" aria-label="Add a step">
      {[...new Set(latestTypes.map(({ category }) => category))].map((category) => (
        <section key={category} data-category={category}>
          <h2 className="group">{category}</h2>
          {latestTypes
            .filter((nodeType) => nodeType.category === category)
            .map((nodeType) => (
              <button
                key={nodeType.type}
                type="button"
                title={nodeType.description}
                draggable
                onDragStart={({ dataTransfer }) =>
                  dataTransfer.setData(NODE_TYPE_FORMAT, String(allTypes.indexOf(nodeType)))
                }
                onClick={() => addStep(nodeType)}
              >
                <Icon name={category} />
                {nodeType.title}
              </button>
            ))}
        </section>
      ))}
    </nav>
  );
}
