/** What Pulumi sends, at any depth, for a value that a preview does not know yet. */
export const UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9";

export type Unknown = typeof UNKNOWN;
/** A value that a preview may not know yet. */
export type MaybeUnknown<T> = T | Unknown;

/** Tests only the value itself. `hasUnknown` also looks inside it. */
export const isUnknown = (value: unknown): value is Unknown => value === UNKNOWN;

export function hasUnknown(value: unknown): boolean {
  return isUnknown(value) || (typeof value === "object" && value !== null && Object.values(value).some(hasUnknown));
}
