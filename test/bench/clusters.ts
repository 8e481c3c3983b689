// Whole `pulumi up` processes on lab hosts. Both sides get the first control plane as their endpoint, and direct routes.
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { LabHost } from "../lab/host";
import { bootHosts, startLab } from "../lab/lab";
import { KUBERNETES, PREVIOUS_KUBERNETES } from "../lab/releases";
import { CHECKOUT } from "../lab/settings";
import { buildCluster, type Layout, prepareHosts, upgradeCluster } from "../support/by-hand";
import { type NodeSpec, program } from "../support/program";
import { Stack } from "../support/stack";
import { buildAllAtOnce } from "./all-at-once";
import { roundTripsIn, timedOn } from "./programs";
import { type Comparison, type Timing } from "./report";
import { behindSlowLink } from "./slow-link";

export const TIMELINES = join(CHECKOUT, "temp");
const PREINSTALLED = { source: "preinstalled", registries: null, containerdConfig: null };

async function boot(
  controlPlanes: number,
  workers: number,
  isPrepared: boolean,
  version = KUBERNETES,
): Promise<Layout> {
  await startLab([version, KUBERNETES]);
  const hosts = await bootHosts(controlPlanes + workers);
  const layout = { version, controlPlanes: hosts.slice(0, controlPlanes), workers: hosts.slice(controlPlanes) };
  if (isPrepared) await prepareHosts(layout);
  return layout;
}

const hostsOf = ({ controlPlanes, workers }: Layout) => [...controlPlanes, ...workers];

interface Run {
  install?: object;
  reach?: (host: LabHost) => Promise<NodeSpec>;
}

/** Applies each layout in turn, and times the last. */
async function up(name: string, layouts: Layout[], { install = PREINSTALLED, reach }: Run = {}): Promise<Timing> {
  const stack = await Stack.create();
  mkdirSync(TIMELINES, { recursive: true });
  const timeline = (stack.env.PULUMI_KUBEADM_TIMELINE = join(TIMELINES, `${name}.svg`));
  const nodes = async (hosts: LabHost[]) =>
    Object.fromEntries(
      await Promise.all(hosts.map(async (host) => [host.name, (await reach?.(host)) ?? host] as const)),
    );
  let timing!: Timing;
  for (const { version, controlPlanes, workers } of layouts) {
    const cluster = { version, install, endpoint: controlPlanes[0]!.address };
    const spec = { controlPlanes: await nodes(controlPlanes), workers: await nodes(workers) };
    stack.write(program({ ...spec, cluster, containerd: 1, cni: { mode: "direct" } }));
    timing = await timedOn([...controlPlanes, ...workers], () => stack.up());
  }
  stack.remove();
  return { ...timing, roundTrips: roundTripsIn(timeline) };
}

/** The programs that a control plane and a worker start in a minute, once they have settled. */
export async function measureRest(): Promise<string> {
  const layout = await boot(1, 1, true);
  await up("rest", [layout]);
  await sleep(30_000);
  const timings = await Promise.all(hostsOf(layout).map((host) => timedOn([host], () => sleep(120_000))));
  const perMinute = timings.map(({ programs }) => (programs! / 2).toFixed(0)).join(" and ");
  return `| At rest: a control plane's and a worker's programs a minute | | | | 30 | | ${perMinute} | |`;
}

const building = (name: string, controlPlanes: number, workers: number, isPrepared: boolean) => ({
  measured: async () => up(name, [await boot(controlPlanes, workers, isPrepared)], isPrepared ? {} : { install: {} }),
  async baseline() {
    const layout = await boot(controlPlanes, workers, isPrepared);
    return timedOn(hostsOf(layout), async () => {
      if (!isPrepared) await prepareHosts(layout);
      await buildCluster(layout);
    });
  },
});

const adding = (workers: number) => async () => {
  const layout = await boot(1, workers + 1, true);
  return up(`add-to-${workers}`, [{ ...layout, workers: layout.workers.slice(0, -1) }, layout]);
};

const delayed = (ms: number) => async () =>
  up(`latency-${ms}`, [await boot(3, 2, true)], { reach: (host) => behindSlowLink(host, ms) });

export const CLUSTER_COMPARISONS: Record<string, Comparison> = {
  prepared: { title: "3 + 2 from prepared hosts, against by hand", target: 0.85, ...building("prepared", 3, 2, true) },
  limit: {
    title: "The same, against stock kubeadm with all control planes at once",
    ...building("prepared", 3, 2, true),
    async baseline() {
      const layout = await boot(3, 2, true);
      return timedOn(hostsOf(layout), () => buildAllAtOnce(layout));
    },
  },
  bare: { title: "3 + 2 from bare hosts, against by hand", target: 0.85, ...building("bare", 3, 2, false) },
  wide: { title: "1 + 20 from prepared hosts, against by hand", target: 1.15, ...building("wide", 1, 20, true) },
  upgrade: {
    title: "Minor upgrade of 3 + 2, against by hand",
    target: 0.5,
    async measured() {
      const layout = await boot(3, 2, false, PREVIOUS_KUBERNETES);
      return up("upgrade", [layout, { ...layout, version: KUBERNETES }], { install: {} });
    },
    async baseline() {
      const layout = await boot(3, 2, true, PREVIOUS_KUBERNETES);
      await buildCluster(layout);
      return timedOn(hostsOf(layout), () => upgradeCluster({ ...layout, version: KUBERNETES }));
    },
  },
  add: { title: "Adding a worker to 20, against to 2", target: 1.2, measured: adding(20), baseline: adding(2) },
  latency: {
    title: "3 + 2 with 100 ms more on SSH, against none",
    target: 1.1,
    measured: delayed(100),
    baseline: delayed(0),
  },
};
