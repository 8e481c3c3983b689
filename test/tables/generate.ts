// `npm run tables` writes provider/config/release-tables.ts, from the real programs of each release that the lab has.
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { imageTagsOf } from "../../provider/config/image-tags";
import { POD_NAMES } from "../../provider/config/values/components";
import { entryOf, unique } from "../../provider/config/values/objects";
import { minorOf } from "../../provider/config/values/versions";
import { moduleSource } from "../lab/build/go";
import { kubernetesPrograms } from "../lab/build/mirror";
import { buildEtcd } from "../lab/build/upstream";
import { bash } from "../lab/exec";
import { CURRENT_KUBERNETES, LAST_ETCD_35_TAG, PREBUILT_KUBERNETES } from "../lab/releases";
import { CHECKOUT } from "../lab/settings";
import { dashed, flagsInHelp, flagsOf, gatesInHelp, gatesOf, helpOf, matches } from "./probe";

const KUBERNETES = [...PREBUILT_KUBERNETES, ...CURRENT_KUBERNETES];
const ETCD = [LAST_ETCD_35_TAG, ...CURRENT_KUBERNETES.slice(-2).map((version) => imageTagsOf(version).etcd)].map(
  (tag) => tag.replace(/-.*/, ""),
);
const STAGING = ["apiserver", "apiextensions-apiserver", "cloud-provider", "component-base", "controller-manager"];

/** The names in a release's source only say what to ask its programs. */
async function linesIn(modules: string[], files: string, pattern: string): Promise<string> {
  const folders: string[] = [];
  for (const module of modules) folders.push(await moduleSource(module));
  return bash(`grep -rhE --include="$1" --exclude='*_test.go' "\${@:2}"`, files, pattern, ...folders);
}

const kubernetesLines = (version: string, files: string, pattern: string) =>
  linesIn(
    [
      `k8s.io/kubernetes@v${version}`,
      ...[...STAGING, "client-go"].map((name) => `k8s.io/${name}@v0${version.slice(1)}`),
    ],
    files,
    pattern,
  );

async function hiddenFlagNames(version: string): Promise<string[]> {
  const lines = await kubernetesLines(version, "*.go", "MarkDeprecated|MarkHidden|register(Deprecated)?\\(global");
  return matches(lines, /(?:\(|local, )"([\w-]+)"/g).map(dashed);
}

/** Such as { "31-33": "a b" }, from the names that each minor release has. */
function byRange(byMinor: Map<number, string[]>): string {
  const groups = new Map<string, string[]>();
  const has = (minor: number, name: string) => !!byMinor.get(minor)?.includes(name);
  for (const name of unique([...byMinor.values()].flat()).sort())
    for (const first of [...byMinor.keys()].filter((minor) => has(minor, name) && !has(minor - 1, name))) {
      let last = first;
      while (has(last + 1, name)) last++;
      entryOf(groups, `${first}-${last}`, () => []).push(name);
    }
  const wrapped = (names: string[]) => `${names.join(" ")} `.replace(/(.{1,104}) /g, "$1\n      ").trim();
  return `{\n${[...groups.keys()]
    .sort()
    .map((range) => `"${range}": \`${wrapped(groups.get(range)!)}\`,`)
    .join("\n")}\n}`;
}

async function tableOf(versions: string[], namesOf: (version: string) => Promise<string[]>): Promise<string> {
  const byMinor = new Map<number, string[]>();
  for (const version of versions) byMinor.set(minorOf(version), await namesOf(version));
  return byRange(byMinor);
}

async function flagTable(
  versions: string[],
  programOf: (version: string) => Promise<string>,
  hiddenOf: (version: string) => Promise<string[]>,
): Promise<string> {
  const listed: string[] = [];
  for (const version of versions) listed.push(...flagsInHelp(await helpOf(await programOf(version))));
  return tableOf(versions, async (version) =>
    flagsOf(await programOf(version), [...listed, ...(await hiddenOf(version))]),
  );
}

async function flagTables(): Promise<string[]> {
  const tables: string[] = [];
  for (const [key, name] of Object.entries({ ...POD_NAMES, kubelet: "kubelet" })) {
    const table = await (key === "etcd"
      ? flagTable(
          ETCD,
          async (version) => join(await buildEtcd(version), name),
          async (version) =>
            matches(
              await linesIn([`go.etcd.io/etcd/server/v3@v${version}`], "*.go", 'fs\\.|^\\s+"[a-z-]+",$'),
              /"([a-z][a-z\d-]+)"/g,
            ),
        )
      : flagTable(KUBERNETES, async (version) => join(await kubernetesPrograms(version), name), hiddenFlagNames));
    tables.push(`${key}: ${table},`);
  }
  return tables;
}

async function gateTables(): Promise<string[]> {
  const found = new Map<string, Awaited<ReturnType<typeof gatesOf>>>();
  for (const version of KUBERNETES) {
    const programs = await kubernetesPrograms(version);
    const named = matches(await kubernetesLines(version, "*features*.go", '"[A-Z]\\w+"'), /"([A-Z]\w+)"/g);
    const listed = gatesInHelp(await helpOf(join(programs, "kubelet")));
    const earlier = [...found.values()].at(-1)?.known ?? [];
    found.set(version, await gatesOf(programs, [...listed, ...named, ...earlier]));
  }
  const of = (key: "known" | "locked") => tableOf(KUBERNETES, (version) => Promise.resolve(found.get(version)![key]));
  return [await of("known"), await of("locked")];
}

async function main(): Promise<void> {
  const [flags, [gates, locked]] = [await flagTables(), await gateTables()];
  writeFileSync(
    join(CHECKOUT, "provider/config/release-tables.ts"),
    `// Written by \`npm run tables\`. Each key is a range of minor releases, and its text has the names that those take.

/** The releases whose programs were asked. */
export const TABLED = ${JSON.stringify({ kubernetes: KUBERNETES, etcd: ETCD })};

export const FLAG_TABLES = {\n${flags.join("\n")}\n};

export const GATE_TABLE = ${gates};

/** Each gate with the only value that it takes. */
export const LOCKED_GATE_TABLE = ${locked};
`,
  );
}

main().catch((error: unknown) => {
  console.error(error);
  process.exitCode = 1;
});
