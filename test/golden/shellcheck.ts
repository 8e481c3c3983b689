// Runs ShellCheck on every script that the golden cases send to a host or leave on one.
import { spawnSync } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { FakeStack } from "../fake/stack";
import { everyMatch, pattern } from "../fake/words";
import { CASES, claimedWorld } from "./cases";

/** What follows from quoting every value, whatever it is, and from counted loops. */
const EXCLUDED = {
  SC2034: "a loop's counter is not used",
  SC2041: "a loop over one quoted word",
  SC2043: "a loop over one word",
  SC2050: "a test of two constants",
  SC2157: "a test of one constant",
  SC2164: "cd without a check; every script runs under set -e",
  SC2183: "printf with an empty list",
  SC2174: "mkdir -p -m, where only the last folder is to be private",
  SC3013: "test -ef, which dash and bash both have",
  SC1090: "a file that is sourced on the host",
};

/** Jobs and transactions carry further scripts, each as one quoted word. */
const nestedIn = (script: string): string[] =>
  [pattern`printf '%s\\n' § >'[^']*'/private/script`, pattern`\n(?:apply|undo)=§\n`, pattern`sh -eu?c §`]
    .flatMap((carrier) => everyMatch(script, carrier).flat())
    .flatMap((nested) => [nested, ...nestedIn(nested)]);

/** Scripts that differ only in their quoted words have the same faults. */
const shapeOf = (script: string) => script.replace(pattern`§`, "''");

async function renderedScripts(): Promise<string[]> {
  const scripts: string[] = [];
  for (const testCase of Object.values(CASES)) {
    const stack = new FakeStack(claimedWorld());
    await testCase.run(stack);
    const files = stack.world.hosts.flatMap((host) => [...host.files]);
    scripts.push(...files.filter(([path]) => path.endsWith(".sh")).map(([, { content }]) => content));
    await stack.refresh();
    await stack.destroy();
    scripts.push(...stack.scripts.flatMap((script) => [script, ...nestedIn(script)]));
  }
  return [...new Map(scripts.map((script) => [shapeOf(script), script])).values()];
}

void renderedScripts().then((scripts) => {
  const dir = mkdtempSync(join(tmpdir(), "rendered-"));
  for (const [index, script] of scripts.entries()) writeFileSync(join(dir, `${index}.sh`), script);
  const flags = ["--shell=sh", "--severity=warning", `--exclude=${Object.keys(EXCLUDED).join()}`];
  const files = scripts.map((_, index) => join(dir, `${index}.sh`));
  process.exitCode = spawnSync("shellcheck", [...flags, ...files], { stdio: "inherit" }).status ?? 1;
  // The scripts stay for a look at the faults.
  if (process.exitCode === 0) rmSync(dir, { recursive: true });
});
