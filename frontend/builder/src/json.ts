import { isInteger, isSafeNumber, parse, stringify } from "lossless-json";
import type { Json, JsonObject } from "./types.js";

/** Parses `text`. A large integer, such as another system's ID, keeps all of its digits. */
export function parseJson<T = Json>(text: string): T {
  return parse(text, null, (digits) =>
    isInteger(digits) && !isSafeNumber(digits) ? BigInt(digits) : Number(digits),
  ) as T;
}

export function formatJson(value: unknown, indent?: number): string {
  return stringify(value, null, indent) ?? "";
}

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}

export function isEqual(left: unknown, right: unknown): boolean {
  return left === right || formatJson(left) === formatJson(right);
}

/** Returns a string unchanged, nothing as "", and any other value as JSON. */
export function formatValue(value: Json | undefined): string {
  return typeof value === "string" ? value : value == null ? "" : formatJson(value);
}

/** Returns the items of a list field, in which a single value stands for a list of one. */
export function toList(value: Json | undefined): Json[] {
  return Array.isArray(value) ? value : value == null ? [] : [value];
}

/** Returns a copy of `object` with `key` set to `value`, or without `key` if that is undefined. */
export function setKey<T extends JsonObject>(object: T, key: string, value: Json | undefined): T {
  const copy = { ...object, [key]: value };
  if (value === undefined) delete copy[key];
  return copy;
}
