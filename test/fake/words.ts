// Reads the words back that the provider's `sh` has quoted.

/** One quoted word, as a capturing group. The lookahead passes over words that are quoted inside another. */
const WORD = String.raw`((?!'\\'')'[^']*'(?:\\''[^']*')*)`;

/** A pattern in which each § stands for one quoted word. */
export const pattern = ({ raw }: TemplateStringsArray) => new RegExp(raw.join("").replaceAll("§", WORD), "g");

export const unquote = (word: string) => (word.startsWith("'") ? word.slice(1, -1).replaceAll("'\\''", "'") : word);

/** The groups of every match, unquoted. */
export const everyMatch = (text: string, wanted: RegExp) =>
  [...text.matchAll(wanted)].map(([, ...groups]) => groups.map((group = "") => unquote(group)));

export const firstMatch = (text: string, wanted: RegExp): string[] => everyMatch(text, wanted)[0] ?? [];

export const wordsIn = (text: string) => everyMatch(text, pattern`§`).flat();
