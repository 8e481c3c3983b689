const MILLISECONDS = { ms: 1, s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const PART = /(\d+(?:\.\d+)?) *(ms|s|m|h|d) */g;

export const isDuration = (text: string): boolean => text !== "" && text.length < 40 && text.replace(PART, "") === "";

export function milliseconds(duration: string): number {
  const parts = [...duration.matchAll(PART)];
  return parts.reduce(
    (sum, [, count, unit]) => sum + Number(count) * MILLISECONDS[unit as keyof typeof MILLISECONDS],
    0,
  );
}

export const seconds = (duration: string): number => Math.ceil(milliseconds(duration) / 1000);
