export async function secondsOf(action: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  await action();
  return (performance.now() - start) / 1000;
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
  /** Each gives the seconds that one run took. */
  measured: () => Promise<number>;
  baseline: () => Promise<number>;
}

export const HEADER = "| Measure | Median (range) | Baseline | Ratio | Target |\n| --- | --- | --- | --- | --- |";

/** In alternation, so that a machine which slows down or warms up favours neither side. */
export async function compare({ title, target, ...sides }: Comparison, rounds: number): Promise<string> {
  const times = { measured: [] as number[], baseline: [] as number[] };
  for (let round = 0; round < rounds; round++)
    for (const side of ["baseline", "measured"] as const) times[side].push(await sides[side]());
  const ratio = median(times.measured) / median(times.baseline);
  return `| ${title} | ${summary(times.measured)} | ${summary(times.baseline)} | ${ratio.toFixed(2)} | ${target}${ratio > target ? ", missed" : ""} |`;
}
