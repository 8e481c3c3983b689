import { execFileSync } from "node:child_process";
import { cpus } from "node:os";

export interface Timing {
  seconds: number;
  /** Of the whole machine, and so of every lab host. */
  cpuSeconds: number;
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

const summary = (values: number[]) =>
  `${median(values).toFixed(1)} s${values.length > 1 ? ` (${Math.min(...values).toFixed(1)} to ${Math.max(...values).toFixed(1)})` : ""}`;

export interface Comparison {
  title: string;
  target: number;
  measured: () => Promise<Timing>;
  baseline: () => Promise<Timing>;
}

export const HEADER =
  "| Measure | Median (range) | Baseline | Ratio | Target | CPU time |\n| --- | --- | --- | --- | --- | --- |";

/** In alternation, so that a machine which slows down or warms up favours neither side. */
export async function compare({ title, target, ...sides }: Comparison, rounds: number): Promise<string> {
  const runs = { measured: [] as Timing[], baseline: [] as Timing[] };
  for (let round = 0; round < rounds; round++)
    for (const side of ["baseline", "measured"] as const) runs[side].push(await sides[side]());
  const both = [runs.measured, runs.baseline];
  const [measured, baseline] = both.map((side) => side.map(({ seconds }) => seconds)) as [number[], number[]];
  const cpu = both.map((side) => `${median(side.map(({ cpuSeconds }) => cpuSeconds)).toFixed(0)} s`).join(" against ");
  const ratio = median(measured) / median(baseline);
  return `| ${title} | ${summary(measured)} | ${summary(baseline)} | ${ratio.toFixed(2)} | ${target}${ratio > target ? ", missed" : ""} | ${cpu} |`;
}
