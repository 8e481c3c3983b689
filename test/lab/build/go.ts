// Builds programs from their Go modules, as any dependent of those modules would.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { bash, isOnPath } from "../exec";
import { BUILD_DIR } from "../settings";
import { condaPrefix, once } from "./cache";

const GO_RELEASE = "1.26";

/**
 * `build OUTPUT ARGUMENT...` is `go build`, with `$stamp` for the linker. Leaving out debug data and collecting garbage
 * seldom shortens a build by a third.
 */
const PRELUDE = `
  export CGO_ENABLED=0 GOGC=400 GOFLAGS='-mod=mod -buildvcs=false -gcflags=all=-dwarf=false'
  cd "$1"; PATH=$2$PATH; version=$3 stamp=
  [[ -e go.mod ]] || go mod init lab/upstream
  build() { go build -trimpath -ldflags "-s -w $stamp" -o "$@"; }`;

/** What to put before PATH: nothing if the machine's own Go is new enough, and else conda-forge's. */
async function goOnPath(): Promise<string> {
  const own = (await isOnPath("go")) ? (await bash("go env GOVERSION")).replace("go", "") : "0";
  if (own.localeCompare(GO_RELEASE, "en", { numeric: true }) >= 0) return "";
  return `${join(await condaPrefix("go", [`go-nocgo=${GO_RELEASE}`]), "bin")}:`;
}

/** Runs `recipe` once in a module of its own, with `$version` set. Returns `bin`, where the recipe puts its programs. */
export async function goPrograms(name: string, version: string, recipe: string): Promise<string> {
  const module = join(BUILD_DIR, "go", `${name}-${version}`);
  await once(`${name}-${version}-from-source`, async () => {
    mkdirSync(join(module, "bin"), { recursive: true });
    await bash(`${PRELUDE}\n${recipe}`, module, await goOnPath(), version);
  });
  return join(module, "bin");
}

/** The folder of a module's source, given as "path@version". */
export async function moduleSource(module: string): Promise<string> {
  const printed = await bash('cd /; PATH=$1$PATH go mod download -json "$2"', await goOnPath(), module);
  return (JSON.parse(printed) as { Dir: string }).Dir;
}
