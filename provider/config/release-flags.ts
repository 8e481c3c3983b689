// Which flags and feature gates each release takes, by the generated tables.
import coerce from "semver/functions/coerce";
import lte from "semver/functions/lte";
import { FLAG_TABLES, GATE_TABLE, LOCKED_GATE_TABLE, TABLED } from "./release-tables";
import type { Program } from "./values/components";
import { entryOf, mapValues } from "./values/objects";

/** By name: the minor releases that take it. */
export type Names = ReadonlyMap<string, number[]>;

function namesIn(table: Record<string, string>): Names {
  const names = new Map<string, number[]>();
  for (const [range, text] of Object.entries(table)) {
    const [first = 0, last = 0] = range.split("-").map(Number);
    const minors = Array.from({ length: last - first + 1 }, (_, index) => first + index);
    for (const name of text.split(/\s+/)) entryOf(names, name, () => []).push(...minors);
  }
  return names;
}

export const FLAGS = mapValues(FLAG_TABLES, namesIn) as Record<Program, Names>;
export const GATES = namesIn(GATE_TABLE);
/** Each name is a gate with its value, such as "SidecarContainers=true". */
export const LOCKED_GATES = namesIn(LOCKED_GATE_TABLE);

/** A program's release in an image tag or a version. */
export const releaseInTag = (tag: string): string | undefined =>
  /^v?\d+\.\d+\.\d+/.test(tag) ? coerce(tag)?.version : undefined;

const tabledLike = (program: Program, release: string): string | undefined =>
  TABLED[program === "etcd" ? "etcd" : "kubernetes"].find((one) => one.startsWith(release.replace(/\d+(-.*)?$/, "")));

export const hasTableOfMinor = (program: Program, release: string): boolean => !!tabledLike(program, release);

/** A later patch release than the table's may have gained a flag or a gate. */
export const isTabled = (program: Program, release: string | undefined): boolean =>
  !!release && hasTableOfMinor(program, release) && lte(release, tabledLike(program, release)!);
