// Web storage is missing outside browsers, and throws where settings forbid it. The chat then works
// without persistence.

type StorageName = "localStorage" | "sessionStorage";

export function loadStoredValue<Value>(storage: StorageName, key: string): Value | null {
  try {
    return JSON.parse(window[storage].getItem(key) ?? "null") as Value | null;
  } catch {
    return null;
  }
}

export function saveStoredValue(storage: StorageName, key: string, value: unknown): void {
  try {
    window[storage].setItem(key, JSON.stringify(value));
  } catch {
    // The value stays in memory only.
  }
}
