// What a run asks of the machines, counted on fake hosts, where the counts never vary. test/cluster/budgets.test.ts has the programs.
import { expect } from "chai";
import { FakeStack } from "../fake/stack";
import { program, w } from "./support";

const plain = (edit: Parameters<typeof program>[0] = {}) =>
  program({ workers: { w, x: { host: "h5" } }, ...edit, cluster: { nodeDefaults: {}, ...edit.cluster } });

async function costOf(stack: FakeStack, run: () => Promise<unknown>) {
  const start = stack.scripts.length;
  let reads = 0;
  stack.faults = { mayRead: () => ++reads > 0 };
  await run();
  const scripts = stack.scripts.slice(start);
  const requests = scripts.filter((script) => script.includes("admin.pem")).length;
  return { commands: scripts.length - requests, requests, reads };
}

/** Each is exact, so that one more read for each node shows. Whoever needs more raises it, and whoever saves lowers it. */
const BUDGETS = {
  build: { commands: 209, requests: 38, reads: 413 },
  "run that changes nothing": { commands: 7, requests: 3, reads: 39 },
  refresh: { commands: 100, requests: 26, reads: 498 },
  "new worker": { commands: 39, requests: 12, reads: 128 },
};

describe("the budget of 3 + 2", () => {
  const stack = new FakeStack();
  const runs: Record<keyof typeof BUDGETS, () => Promise<unknown>> = {
    build: () => stack.up(plain()),
    "run that changes nothing": () => stack.up(plain()),
    refresh: () => stack.refresh(),
    "new worker": () => stack.up(plain()),
  };
  for (const [name, run] of Object.entries(runs))
    it(`is met by a ${name}`, async () => {
      if (name === "new worker") await stack.up(plain({ workers: { w } }));
      expect(await costOf(stack, run)).to.deep.equal(BUDGETS[name as keyof typeof BUDGETS]);
    });
});
