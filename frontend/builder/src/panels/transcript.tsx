import { renderInput } from "@zupflow/widget/inputs";
import { DEFAULT_LABELS } from "@zupflow/widget/labels";
import { attachStyledShadow, messageStyles, renderMessage } from "@zupflow/widget/messages";
import { useEffect, useRef } from "react";
import { formatJson } from "../json.js";
import type { JsonObject, Preview } from "../types.js";

const ROLES = { contact: "visitor", flow: "agent", person: "person" } as const;
const HOST_STYLES = ":host { color-scheme: inherit; } :host > div { color: var(--text); }";

interface TranscriptProps {
  lines: Preview["lines"];
  isAwaitingAnswer: boolean;
  onTurn: (turn: JsonObject) => void;
}

/** Returns the widget's control for a question of `inputKind`. Its answers go to `addTurn`. */
function renderQuestion(inputKind: string, addTurn: TranscriptProps["onTurn"]): HTMLElement {
  // Only the name of the chosen file is sent to the server.
  const fileInput = Object.assign(document.createElement("input"), { type: "file", hidden: true });
  fileInput.onchange = () => addTurn({ upload: fileInput.files?.[0]?.name });
  const control = renderInput(
    inputKind,
    {
      send(text, { location } = {}) {
        const say = location
          ? `${location.latitude.toFixed(5)}, ${location.longitude.toFixed(5)}`
          : text.trim();
        if (say) addTurn({ say });
        return say !== "";
      },
    },
    { pickFiles: (accept) => Object.assign(fileInput, { accept }).click() },
    DEFAULT_LABELS,
  );
  const question = Object.assign(document.createElement("div"), { className: "question" });
  if (control) question.append(control, fileInput);
  return question;
}

/** Shows `lines` with the widget's own renderer and styles. */
export function Transcript({ lines, isAwaitingAnswer, onTurn }: TranscriptProps) {
  const host = useRef<HTMLDivElement>(null);
  const latestOnTurn = useRef(onTurn);
  latestOnTurn.current = onTurn;
  useEffect(() => {
    const addTurn = (turn: JsonObject) => latestOnTurn.current(turn);
    const element = host.current!;
    const root = element.shadowRoot ?? attachStyledShadow(element, messageStyles + HOST_STYLES);
    const container = document.createElement("div");
    for (const { role, text, media, buttons = [], links = {} } of lines) {
      const urls = new Map(Object.entries(links));
      const message = {
        ...{ role: ROLES[role], text, media },
        buttons: buttons.map((label) => ({ label, url: urls.get(label) })),
      };
      container.append(
        renderMessage(message, { onPress: ({ label }) => addTurn({ press: label }) }),
      );
    }
    for (const button of container.querySelectorAll<HTMLButtonElement>(
      ".row:not(:last-child) .buttons button",
    )) {
      button.disabled = true;
    }
    const inputKind = isAwaitingAnswer && lines.at(-1)?.input_kind;
    if (inputKind) container.append(renderQuestion(inputKind, addTurn));
    root.replaceChildren(container);
    element.scrollTop = element.scrollHeight;
    // A replay with the same lines keeps what is typed into the question's control.
  }, [formatJson(lines), isAwaitingAnswer]);
  return <div ref={host} className="transcript" role="log" aria-label="Conversation" />;
}
