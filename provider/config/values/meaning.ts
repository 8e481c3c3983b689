// Values as Kubernetes' programs understand them, so that two spellings of one value are no difference.
import { isDuration, milliseconds } from "./duration";
import { isBag } from "./objects";

const UNITS: Record<string, number> = {
  Ki: 2 ** 10,
  Mi: 2 ** 20,
  Gi: 2 ** 30,
  Ti: 2 ** 40,
  k: 1e3,
  M: 1e6,
  G: 1e9,
  T: 1e12,
};

function meaningOfText(text: string): unknown {
  if (/^(true|false)$/i.test(text)) return text.toLowerCase() === "true";
  const [, count, unit = ""] = /^(\d+(?:\.\d+)?)([KMGT]i|[kMGT])$/.exec(text) ?? [];
  if (count) return Number(count) * UNITS[unit]!;
  // A longer number would be rounded, and one with a leading zero may be octal.
  if (/^(0|[1-9]\d{0,14})$/.test(text)) return Number(text);
  return isDuration(text) ? `${milliseconds(text)}ms` : text;
}

/** Only for comparing. A key that is null is as one that is absent. */
export function meaningOf(value: unknown): unknown {
  if (typeof value === "string") return meaningOfText(value);
  if (Array.isArray(value)) return value.map(meaningOf);
  if (!isBag(value)) return value;
  return Object.fromEntries(
    Object.entries(value).flatMap(([key, inner]) => (inner === null ? [] : [[key, meaningOf(inner)]])),
  );
}
