import { execFileSync } from "node:child_process";
import { cpus } from "node:os";

export interface Timing {
  seconds: number;
  /** Of the whole machine, and so of every lab host. */
  cpuSeconds: number;
  /** Programs that ran on the lab's hosts. */
  programs?: number;
  /** Commands over SSH, and requests through it. */
  roundTrips?: number;
}

const busySeconds = () => cpus().reduce((sum, { times }) => sum + times.user + times.nice + times.sys, 0) / 1000;

export async function timed(action: () => Promise<unknown>): Promise<Timing> {
  // Preparing hosts leaves a gigabyte unwritten, and etcd's own flushes would wait behind it.
  execFileSync("sync");
  const [start, busy] = [performance.now(), busySeconds()];
  await action();
  return { seconds: (performance.now() - start) / 1000, cpuSeconds: busySeconds() - busy };
}

function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (sorted[Math.floor((sorted.length - 1) / 2)]! + sorted[Math.floor(sorted.length / 2)]!) / 2;
}

const summary = (values: number[], digits: number, unit = "") =>
  median(values).toFixed(digits) +
  unit +
  (values.length > 1 ? ` (${Math.min(...values).toFixed(digits)} to ${Math.max(...values).toFixed(digits)})` : "");

export interface Comparison {
  title: string;
  target?: number;
  measured: () => Promise<Timing>;
  baseline: () => Promise<Timing>;
}

export const HEADER = `| Measure | Median (range) | Baseline | Ratio of a pair | Target | CPU seconds | Programs | Round trips |
${"| --- ".repeat(8)}|`;

/** A measure that has no baseline. */
export async function measureAlone(title: string, measured: () => Promise<Timing>, rounds: number): Promise<string> {
  const seconds: number[] = [];
  for (let round = 0; round < rounds; round++) seconds.push((await measured()).seconds);
  return `| ${title} | ${summary(seconds, 1, " s")} ${"| ".repeat(6)}|`;
}

/**
 * Runs the two sides in pairs, and each side first in every other pair. A machine that slows down or warms up then
 * favours neither, and changes a pair's ratio far less than its times.
 */
export async function compare({ title, target, ...sides }: Comparison, rounds: number): Promise<string> {
  const runs = { measured: [] as Timing[], baseline: [] as Timing[] };
  const order: (keyof typeof runs)[] = ["measured", "baseline"];
  for (let round = 0; round < rounds; round++, order.reverse())
    for (const side of order) runs[side].push(await sides[side]());
  const both = [runs.measured, runs.baseline];
  const times = both.map((side) =>
    summary(
      side.map(({ seconds }) => seconds),
      1,
      " s",
    ),
  );
  const ratios = runs.measured.map(({ seconds }, index) => seconds / runs.baseline[index]!.seconds);
  const counts = (["cpuSeconds", "programs", "roundTrips"] as const).map((key) =>
    both
      .map((side) => side.flatMap((run) => run[key] ?? []))
      .flatMap((values) => (values.length > 0 ? median(values).toFixed(0) : []))
      .join(" against "),
  );
  const verdict = target ? `${target}${median(ratios) > target ? ", missed" : ""}` : "";
  return `| ${[title, ...times, summary(ratios, 2), verdict, ...counts].join(" | ")} |`;
}
