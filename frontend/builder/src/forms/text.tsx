// Controls for templates and their translations.

import { useRef, useState } from "react";
import { formatValue, isObject } from "../json.js";
import type { JsonObject } from "../types.js";
import { useForm, type ControlProps } from "./context.js";

const COMMON_LANGUAGES = "ar de en es fr hi id it ja ko nl pl pt pt-BR ru sv tr uk vi zh".split(
  " ",
);
const languageNames = new Intl.DisplayNames("en", { type: "language" });

function getLanguageName(code: string): string {
  try {
    return languageNames.of(code.replaceAll("_", "-")) ?? code;
  } catch {
    return code; // The check reports an invalid code.
  }
}

interface TemplateInputProps {
  label: string;
  value: string;
  placeholder?: string;
  onChange: (text: string) => void;
}

/** A text area with a picker that inserts a variable at the caret. */
export function TemplateInput({ label, value, placeholder, onChange }: TemplateInputProps) {
  const { variables } = useForm();
  const textArea = useRef<HTMLTextAreaElement>(null);
  function insertVariable(variable: string) {
    const area = textArea.current!;
    area.setRangeText(`{{ ${variable} }}`, area.selectionStart, area.selectionEnd, "end");
    onChange(area.value);
    area.focus();
  }
  return (
    <div className="template-input">
      <textarea
        ref={textArea}
        rows={1}
        dir="auto"
        aria-label={label}
        value={value}
        placeholder={placeholder}
        onChange={({ target }) => onChange(target.value)}
      />
      <select
        aria-label={`Insert a variable in ${label}`}
        title="Insert a variable"
        value=""
        onChange={({ target }) => insertVariable(target.value)}
      >
        <option value="" hidden>
          {"{ }"}
        </option>
        {variables.map((variable) => (
          <option key={variable}>{variable}</option>
        ))}
      </select>
    </div>
  );
}

export function TemplateControl({ field, label, value, onChange }: ControlProps) {
  return (
    <TemplateInput
      label={label}
      value={formatValue(value)}
      placeholder={formatValue(field.default)}
      onChange={(text) => onChange(text || undefined)}
    />
  );
}

/** A template, or one for each language side by side. */
export function TextControl(props: ControlProps) {
  const { label, value, onChange } = props;
  const { languages: flowLanguages } = useForm();
  const [addedLanguages, setAddedLanguages] = useState<string[]>([]);
  const mainLanguage = flowLanguages[0]!;
  const texts: JsonObject = isObject(value) ? value : { [mainLanguage]: value };
  const isTranslated = isObject(value) || addedLanguages.length > 0;
  const languages = isTranslated ? [...new Set([...flowLanguages, ...addedLanguages])] : [];

  function setText(language: string, text: string) {
    setAddedLanguages(languages);
    // The first language stays first, since an option's exit is named after it.
    const entries = Object.entries({ ...texts, [language]: text }).filter(([, item]) => item);
    const isMainOnly = entries.every(([key]) => key === mainLanguage);
    onChange(isMainOnly ? entries[0]?.[1] : Object.fromEntries(entries));
  }

  return (
    <>
      <select
        className="translate"
        aria-label={`Translate ${label}`}
        value=""
        onChange={({ target }) => setAddedLanguages([...languages, target.value])}
      >
        <option value="" hidden>
          Translate
        </option>
        {[...new Set([...flowLanguages.slice(1), ...COMMON_LANGUAGES])]
          .filter((language) => language !== mainLanguage && !languages.includes(language))
          .map((language) => (
            <option key={language} value={language}>
              {getLanguageName(language)}
            </option>
          ))}
      </select>
      {isTranslated ? (
        <div className="translations">
          {languages.map((language) => (
            <div key={language}>
              <span className="help">{getLanguageName(language)}</span>
              <TemplateInput
                label={`${label} in ${getLanguageName(language)}`}
                value={formatValue(texts[language])}
                onChange={(text) => setText(language, text)}
              />
            </div>
          ))}
        </div>
      ) : (
        <TemplateControl {...props} />
      )}
    </>
  );
}
