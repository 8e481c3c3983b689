// Real certificates, manifests and a real backup for the fake hosts, from the fixture of the first release.
import { execFileSync } from "node:child_process";
import { join } from "node:path";

const printed = new Map<string, string>();

function tar(archive: string, flags: string, ...rest: string[]): string {
  const args = [flags, join(__dirname, "../fixtures/format-1", `${archive}.tar.gz`), ...rest];
  const text = printed.get(args.join()) ?? execFileSync("tar", args, { encoding: "utf8", maxBuffer: 2 ** 26 });
  printed.set(args.join(), text);
  return text;
}

/** `archive` is "h1", "h2" or "backup". */
export const releasedFile = (archive: string, path: string) =>
  tar(archive, "-xzOf", "--occurrence", path.replace(/^\//, ""));

export const releasedPaths = (archive: string) => tar(archive, "-tzf").split("\n").filter(Boolean);

export const releasedListing = (archive: string) => tar(archive, "-tvzf", "--numeric-owner");
