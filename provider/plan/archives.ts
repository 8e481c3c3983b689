// What the name of an archive says, and the choices that follow from names alone.

export interface ArchiveName {
  /** As it was given. */
  path: string;
  name: string;
  /** The start of the cluster's id, and the node's name. */
  stem: string;
  /** Such as "20261226T020000Z". */
  time: string;
  takenAt: string;
}

const NAME = /(?:^|\/)(([\da-f]{8}-[^/]+)-((\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)Z)\.tar\.gz(?:\.age)?)$/;

/** Oldest first. A path that is not named as an archive is left out. */
export const parseArchiveNames = (paths: string[]): ArchiveName[] =>
  paths
    .flatMap((path) => {
      const [, name, stem = "", time = "", ...parts] = NAME.exec(path) ?? [];
      const takenAt = `${parts.slice(0, 3).join("-")}T${parts.slice(3).join(":")}.000Z`;
      return name ? { path, name, stem, time, takenAt } : [];
    })
    .sort((a, b) => a.time.localeCompare(b.time));

/** Such as "2026-12-26 02:00 UTC". */
export const describeTime = (takenAt: string): string => `${takenAt.slice(0, 16).replace("T", " ")} UTC`;

/** Clocks differ a little. */
const SKEW_MS = 3_600_000;

/** A wrong clock has dated it. */
export const isFromFuture = ({ takenAt }: ArchiveName, now: number): boolean => Date.parse(takenAt) > now + SKEW_MS;

/**
 * Those of `own` that lie outside the span of time which `held` covers, nearest first, and the last of each day within it that
 * `held` lacks. So the span only grows over what has been copied, and a run that is killed among them skips none the next time.
 * Both are oldest first.
 */
export function archivesToHandOn(own: ArchiveName[], held: ArchiveName[]): ArchiveName[] {
  const [first, last] = [held[0]?.time ?? "~", held.at(-1)?.time ?? "~"];
  const dayOf = ({ time }: ArchiveName): string => time.slice(0, 8);
  const inGaps = own.filter((one) => one.time > first && one.time < last && !held.map(dayOf).includes(dayOf(one)));
  return [
    ...own.filter(({ time }) => time > last),
    ...own.filter(({ time }) => time < first).reverse(),
    ...new Map(inGaps.map((one) => [dayOf(one), one])).values(),
  ];
}

/** The newest archive of the cluster whose id starts with `idStart`, or why there is none. Without that, there must be one cluster. */
export function latestArchive(paths: string[], now: number, idStart = ""): ArchiveName | string {
  const archives = parseArchiveNames(paths).filter(({ stem }) => stem.startsWith(idStart));
  const [newest, ...others] = new Map(archives.map((one) => [one.stem.slice(0, 8), one])).values();
  if (!newest) return `it has no archive${idStart ? " of this cluster" : ""}`;
  if (others.length > 0)
    return `it has archives of several clusters, whose newest are ${[newest, ...others].map(({ name }) => name).join(", ")}`;
  if (!isFromFuture(newest, now)) return newest;
  const past = archives.findLast((one) => !isFromFuture(one, now));
  return `${newest.name} is dated in the future, so the latest is in doubt${past ? `. The newest before now is ${past.name}` : ""}`;
}
