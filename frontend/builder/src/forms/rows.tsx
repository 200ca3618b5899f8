// The editable rows of a list and of a map.

import type { ReactNode } from "react";
import { IconButton } from "../icons.js";
import { isObject } from "../json.js";
import type { Json } from "../types.js";
import { useInputState, type ControlProps } from "./context.js";

interface RowsProps<T> {
  label: string;
  rows: T[];
  newRow: T;
  isOrdered?: boolean;
  onChange: (rows: T[]) => void;
  renderRow: (row: T, setRow: (row: T) => void, index: number) => ReactNode;
}

export function Rows<T>({ label, rows, newRow, isOrdered, onChange, renderRow }: RowsProps<T>) {
  return (
    <div className="rows">
      {rows.map((row, index) => (
        <div key={index} className="row" role="group" aria-label={`${label} ${index + 1}`}>
          <div className="row-fields">
            {renderRow(row, (changed) => onChange(rows.with(index, changed)), index)}
          </div>
          <div className="row-actions">
            <IconButton
              icon="remove"
              label={`Remove ${label} ${index + 1}`}
              onClick={() => onChange(rows.toSpliced(index, 1))}
            />
            {isOrdered && index > 0 && (
              <IconButton
                icon="up"
                label={`Move ${label} ${index + 1} up`}
                onClick={() => onChange(rows.toSpliced(index - 1, 2, row, rows[index - 1]!))}
              />
            )}
          </div>
        </div>
      ))}
      <button
        type="button"
        className="small"
        aria-label={`Add to ${label}`}
        onClick={() => onChange([...rows, newRow])}
      >
        + Add
      </button>
    </div>
  );
}

type Entry = [string, Json | undefined];
type EntryControl = (props: Omit<ControlProps, "field">) => ReactNode;

export function MapRows(
  props: ControlProps & { renderKey: EntryControl; renderValue: EntryControl },
) {
  const { label, path, renderKey, renderValue } = props;
  const [entries, setEntries] = useInputState<Entry[]>(
    props,
    (value) => Object.entries(isObject(value) ? value : {}),
    (rows) => Object.fromEntries(rows.filter(([key]) => key).map(([key, v]) => [key, v ?? ""])),
  );
  return (
    <Rows<Entry>
      label={label}
      rows={entries}
      newRow={["", undefined]}
      onChange={setEntries}
      renderRow={([key, value], setEntry, index) => (
        <>
          {renderKey({
            label: `${label} ${index + 1} name`,
            path: "",
            value: key,
            onChange: (name) => setEntry([typeof name === "string" ? name : "", value]),
          })}
          {key && entries.slice(0, index).some(([other]) => other === key) && (
            <p className="help error-text">This name is used twice. Only this row counts.</p>
          )}
          {renderValue({
            label: `${label} ${index + 1} value`,
            path: `${path}.${key}`,
            value,
            onChange: (changed) => setEntry([key, changed]),
          })}
        </>
      )}
    />
  );
}
