// Previews of many nodes, whose state is generated from the fixture's real worker. No key is given, so any SSH would fail them.
import { writeFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { importState, type State } from "../fixtures/fixture";
import { specOf, stateOf } from "../fixtures/many-workers";
import { bash } from "../lab/exec";
import { program } from "../support/program";
import { Stack } from "../support/stack";
import { compare, timed, type Timing } from "./report";

const providerOf = async ({ dir }: Stack) =>
  (
    await bash(
      'for pid in $(pgrep -f "pulumi-resource-pulumi-nodej[s]"); do [[ $(readlink /proc/$pid/cwd) != "$1" ]] || echo $pid; done',
      dir,
    )
  ).trim();

/** Adds the provider's peak memory to `peaks`. */
async function preview(stack: Stack, peaks: number[] = []): Promise<Timing> {
  const run = stack.start("preview", "--expect-no-changes");
  let isOver = false;
  const watching = (async () => {
    let pid = "";
    for (; !isOver; await sleep(250)) {
      pid ||= await providerOf(stack);
      const status = await readFile(`/proc/${pid}/status`, "utf8").catch(() => "");
      peaks.push(Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? 0) / 1024);
    }
  })();
  const timing = await timed(() => run.finished);
  isOver = true;
  await watching;
  const { code, output } = await run.finished;
  if (code !== 0) throw new Error(`The preview failed:\n${output.slice(-3000)}`);
  return timing;
}

/** As many resources as `state` has, which do nothing. With `isLoaded`, Pulumi stores as much for each as for ours. */
async function emptyStack(state: State, isLoaded: boolean): Promise<Stack> {
  const stack = await Stack.create();
  const __provider =
    "exports.handler = () => ({ check: async (inputs) => ({ inputs }), diff: async () => ({ changes: false }) });";
  const type = "pulumi-nodejs:dynamic:Resource";
  const [others, ours] = [false, true].map((is) =>
    state.deployment.resources.filter((one) => one.type.includes("kubeadm:") === is),
  );
  const resources = ours!.map(({ inputs, outputs }, index) => {
    const { custom, parent, provider } = ours![0] as object as Record<string, unknown>;
    return {
      urn: `urn:pulumi:test::test::${type}::r${index}`,
      id: `r${index}`,
      type,
      custom,
      parent,
      provider,
      inputs: { ...(isLoaded && inputs), __provider },
      outputs: { ...(isLoaded && outputs), __provider },
    };
  });
  await importState(stack, {
    ...state,
    deployment: { ...state.deployment, resources: [...others!.map((one) => ({ ...one, outputs: {} })), ...resources] },
  });
  writeFileSync(
    join(stack.dir, "index.js"),
    `const { CustomResource } = require("@pulumi/pulumi");
    for (let i = 0; i < ${ours!.length}; i++) new CustomResource("${type}", "r" + i, ${JSON.stringify({ __provider })});`,
  );
  return stack;
}

export async function measureScale(count: number, rounds: number): Promise<string> {
  const state = stateOf(count);
  const [ours, empty] = [await Stack.create(), await emptyStack(state, false)];
  await importState(ours, state);
  ours.write(program(specOf(count)));
  const peaks: number[] = [];
  const title = `No-change preview of ${count} nodes, against as many empty resources`;
  const row = await compare(
    { title, target: 1.5, measured: () => preview(ours, peaks), baseline: () => preview(empty) },
    rounds,
  );
  const kilobytes = JSON.stringify(JSON.parse(await ours.exported())).length / count / 1000;
  for (const stack of [ours, empty]) stack.remove();
  return `${row}\n| State per node, and the provider's peak memory | ${kilobytes.toFixed(1)} KB, ${Math.max(...peaks).toFixed(0)} MB | | | 12 KB, 300 MB | | | |`;
}

/** What no code of ours can save while the state keeps its format: Pulumi's own time for passing that state around. */
export async function measureFloor(count: number, rounds: number): Promise<string> {
  const state = stateOf(count);
  const [loaded, empty] = [await emptyStack(state, true), await emptyStack(state, false)];
  const title = `The state of ${count} nodes in resources that do nothing, against empty ones`;
  const row = await compare(
    { title, target: 1.5, measured: () => preview(loaded), baseline: () => preview(empty) },
    rounds,
  );
  for (const stack of [loaded, empty]) stack.remove();
  return row;
}
