// On the `bridge` network, a NetworkPolicy is enforced, or else the API refuses it.
import { z } from "zod";
import type { Api } from "../../clients/kubernetes";
import { readStateConfigMap } from "../../clients/state-config-maps";
import type { Machine } from "../../config/machine";
import { engineObjects, POLICY_OBJECT, refusalObjects } from "../../config/render/network-policies";
import { DEFAULT_REPOSITORY } from "../../config/settings";
import { causeOf, HostError, RERUN, TransientError } from "../../errors";
import { installOwnPackages } from "../../os/packages";
import { someOf } from "../../plan/summary";
import { remoteOf } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { holds } from "../../runtime/reads";
import { converge } from "../../runtime/step";
import { sh } from "../../scripts/script";
import type { ObservedBy } from "../../stored/state";
import { objectDrift } from "../manifests/apply";
import { NETWORK_MANAGER } from "../manifests/owners";
import { deleteAndAwait } from "../manifests/prune";
import { awaitRollOut } from "../manifests/roll-out";
import { applyNetwork } from "./applied";

type Mode = NonNullable<ObservedBy<"CniConfig">["policies"]>;

export interface PolicySettings {
  networkPolicy?: boolean;
  /** Unset for registry.k8s.io. */
  imageRepository?: string;
}

const named = z.object({ metadata: z.object({ name: z.string(), namespace: z.string() }) });
const namesAt = async (api: Api, path: string): Promise<string[]> =>
  (await api.list(path, named)).map(({ metadata }) => `${metadata.namespace}/${metadata.name}`);

const engineOf = ({ imageRepository = DEFAULT_REPOSITORY }: PolicySettings): ReturnType<typeof engineObjects> =>
  engineObjects(imageRepository);

/** The cluster's record knows of a run that was killed, and the state does not. */
async function currentMode(api: Api): Promise<Mode> {
  const { applied = [] } = (await readStateConfigMap(api, "network")) ?? {};
  if (applied.some((path) => path.includes("/validatingadmissionpolicies/"))) return "refused";
  return applied.some((path) => path.includes("/daemonsets/")) ? "enforced" : "ignored";
}

/** The engine judges packets through the kernel's NFT_QUEUE. */
const hasQueue = sh`grep -qs '/nft_queue[.]ko' "/lib/modules/$(uname -r)/modules.dep" "/lib/modules/$(uname -r)/modules.builtin"`;

/** A machine that does not answer is asked when it is back. */
async function kernelObstacle(api: Api, machines: Machine[]): Promise<string | undefined> {
  const lacking = await onEach(machines, async (machine) => {
    const remote = remoteOf(api.controlPlanes.access, machine);
    return (await remote.probe()) || (await holds(remote, hasQueue)) ? [] : [machine.name];
  });
  return lacking.flat().length > 0 ? `the kernel of ${someOf(lacking.flat())} lacks the module nft_queue` : undefined;
}

/** Policies that were never enforced may cut traffic, and two engines would undo each other's rules. */
async function checkNeedNotChoose(api: Api, policies: string[]): Promise<void> {
  const engines = (await namesAt(api, "/apis/apps/v1/daemonsets")).filter(
    (name) => /network-?polic|kube-router|calico|cilium/.test(name) && !name.endsWith(POLICY_OBJECT),
  );
  if (policies.length + engines.length > 0)
    throw new HostError(api.controlPlanes.label, {
      problem: "must choose whether its network enforces NetworkPolicies",
      because: policies.length > 0 ? `it has ${someOf(policies)}` : `it runs ${someOf(engines)}`,
      next: "Give the CniConfig networkPolicy: true to enforce them from now on, which can cut traffic. Give it false if an engine of your own does that.",
    });
}

async function startEngine(api: Api, settings: PolicySettings): Promise<void> {
  await awaitRollOut(api, await applyNetwork(api, "bridge", engineOf(settings)), {
    problem: "the engine for NetworkPolicies did not roll out",
  });
}

/** The engine's rules may outlast it, and drop the packets that nothing judges any more. A machine that is down loses them as it boots. */
export async function stopEngine(api: Api, machines: Machine[]): Promise<void> {
  const path = `/apis/apps/v1/namespaces/kube-system/daemonsets/${POLICY_OBJECT}`;
  if (!(await readStateConfigMap(api, "network"))?.applied?.includes(path)) return;
  await deleteAndAwait(api, path, NETWORK_MANAGER);
  await onEach(machines, async (machine) => {
    const remote = remoteOf(api.controlPlanes.access, machine);
    if (await remote.probe()) return;
    // The engine can have made no rule on a kernel that lacks the queue.
    if (!(await holds(remote, hasQueue))) return;
    if (!(await holds(remote, sh`command -v nft`)))
      await remote.exclusively(() => converge(remote, [installOwnPackages(remote, ["nftables"])]));
    await remote.run(
      "remove the rules of NetworkPolicies",
      sh`tables=$(nft list tables)
      ! echo "$tables" | grep -qx 'table inet kube-network-policies' || nft delete table inet kube-network-policies`,
    );
  });
}

/** Why an engine that has never run here does not start. */
const startObstacle = (api: Api, settings: PolicySettings): Promise<string | undefined> =>
  startEngine(api, settings).then(
    () => undefined,
    (error: unknown) => {
      if (!(error instanceof HostError) || error instanceof TransientError) throw error;
      return `kube-network-policies did not start (${causeOf(error)})`;
    },
  );

const cannotEnforce = ({ controlPlanes }: Api, because: string): HostError =>
  new HostError(controlPlanes.label, {
    problem: "cannot enforce NetworkPolicies",
    because,
    next: `Mend that, ${RERUN} To do without them, give the CniConfig networkPolicy: false.`,
  });

/** For nodes that have joined a cluster whose policies are enforced. */
export async function checkCanEnforce(api: Api, machines: Machine[]): Promise<void> {
  const obstacle = await kernelObstacle(api, machines);
  if (obstacle) throw cannotEnforce(api, obstacle);
}

export async function settlePolicies(api: Api, settings: PolicySettings, machines: Machine[]): Promise<Mode> {
  const mode = await currentMode(api);
  if (settings.networkPolicy === false) {
    await stopEngine(api, machines);
    if (mode !== "ignored") await applyNetwork(api, "bridge", []);
    return "ignored";
  }
  const policies = await namesAt(api, "/apis/networking.k8s.io/v1/networkpolicies");
  if (mode === "ignored" && settings.networkPolicy === undefined) await checkNeedNotChoose(api, policies);
  const ofKernel = await kernelObstacle(api, machines);
  const obstacle = ofKernel ?? (await startObstacle(api, settings));
  if (!obstacle) return "enforced";
  if (policies.length > 0) throw cannotEnforce(api, obstacle);
  // An engine that has never started has left no rules.
  if (mode === "enforced") await stopEngine(api, machines);
  await applyNetwork(api, "bridge", refusalObjects(obstacle));
  if (settings.networkPolicy) throw cannotEnforce(api, obstacle);
  if (mode === "enforced" || !ofKernel)
    await api.task.warn(`${api.controlPlanes.label}: the API refuses NetworkPolicies, since ${obstacle}.`);
  return "refused";
}

export async function policyDrift(api: Api, settings: PolicySettings, mode: Mode | undefined): Promise<string[]> {
  if (mode === "enforced") return objectDrift(api, NETWORK_MANAGER, engineOf(settings));
  if (mode !== "refused") return [];
  const paths = ["validatingadmissionpolicies", "validatingadmissionpolicybindings"].map(
    (resource) => `/apis/admissionregistration.k8s.io/v1/${resource}/${POLICY_OBJECT}`,
  );
  return (await onEach(paths, (path) => api.has(path))).every(Boolean)
    ? []
    : ["the API accepts NetworkPolicies that nothing enforces"];
}
