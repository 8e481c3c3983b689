// `npm run bench -- [--rounds N] [measure…]` prints a Markdown table, and leaves each run's timeline in temp/.
import { parseArgs } from "node:util";
import { stopLab } from "../lab/lab";
import { CLUSTER_COMPARISONS, measureRest, TIMELINES } from "./clusters";
import { compare, HEADER, measureAlone } from "./report";
import { timeRestore } from "./restore";
import { measureFloor, measureScale } from "./scale";

const { values, positionals } = parseArgs({
  options: { rounds: { type: "string", default: "3" } },
  allowPositionals: true,
});
const rounds = Number(values.rounds);
const measures = new Map<string, () => Promise<string>>([
  ...Object.entries(CLUSTER_COMPARISONS).map(
    ([name, one]) => [name, () => compare(one, rounds).finally(stopLab)] as const,
  ),
  ["rest", () => measureRest().finally(stopLab)],
  ["restore", () => measureAlone("From the edit to a working API", timeRestore, rounds).finally(stopLab)],
  ...[50, 500].map((count) => [`scale-${count}`, () => measureScale(count, rounds)] as const),
  ["scale-floor", () => measureFloor(500, rounds)],
]);

async function main(): Promise<void> {
  const names = positionals.length > 0 ? positionals : [...measures.keys()];
  if (!(rounds >= 1) || names.some((name) => !measures.has(name)))
    throw new Error(`Give --rounds a count, and name any of: ${[...measures.keys()].join(", ")}.`);
  console.log(HEADER);
  for (const name of names) console.log(await measures.get(name)!());
  console.log(`\nTimelines are in ${TIMELINES}.`);
}

void main();
