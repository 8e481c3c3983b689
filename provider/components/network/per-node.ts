// Sets up and removes a `bridge` or `custom` network across a cluster.
import type { Api } from "../../clients/kubernetes";
import { checkIsDown } from "../../clients/liveness";
import { type Machine } from "../../config/machine";
import { causeOf, UnreachableError } from "../../errors";
import { type KubeNode } from "../../plan/objects";
import { followerState, followsPeers } from "../../plan/peers";
import { remoteOf } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { readMachine } from "../../runtime/machine-record";
import { applyTogether, begin, convergeIndependent } from "../../runtime/step";
import { removeNodeNetwork } from "./node-script";
import { awaitFollowers, peersHash, publishPeers, unpublishPeers } from "./peer-list";
import { withKubeProxies } from "./ready";
import { isOurs, type Network, type NetworkMember, type Survey, surveyNetwork } from "./survey";

async function configure(network: Network, { hosts, absent, peers }: Survey): Promise<void> {
  const { api, hasKubeProxy, beforeFirstPods } = network;
  await publishPeers(api, peers);
  const fresh = hosts.filter(({ isNew }) => isNew);
  let prepared: Promise<void> | undefined;
  await withKubeProxies(api, hasKubeProxy ? fresh : [], (kubeProxyOf) =>
    onEach(hosts, (host) => {
      const { remote, isNew, steps, cniFile } = host;
      if (!isNew) return remote.exclusively(() => convergeIndependent(remote, [...steps, cniFile]));
      return remote.exclusively(async () => {
        await applyTogether(remote, steps);
        const awaitRules = await kubeProxyOf(host);
        await (prepared ??= beforeFirstPods?.());
        await applyTogether(remote, [awaitRules, cniFile]);
      });
    }),
  );
  await onEach(absent, ({ machine, failure }) => checkIsDown(api, machine, failure));
}

/**
 * Publishes the peers, and logs in only to machines that `isUnchanged` does not pick, or that fail to follow the list.
 * Returns the declared machines that miss a change, being down or without a pod CIDR. A paused machine follows the list,
 * and gets anything else when it resumes.
 */
export async function syncPerNode(
  network: Network,
  isUnchanged: (machine: NetworkMember) => boolean,
): Promise<Machine[]> {
  const first = await surveyNetwork(network, (machine, node) => !isUnchanged(machine) || !followsPeers(node));
  await configure(network, first);
  const wanted = { mtu: first.mtu, hash: peersHash(first.peers) };
  const names = first.followers.filter(({ isPaused }) => !isPaused).map(({ identity }) => identity.nodeName);
  const late = await awaitFollowers(network.api, new Set(names), wanted);
  const lateNode = ({ identity }: Machine): KubeNode | undefined =>
    late.find(({ metadata }) => metadata.name === identity.nodeName);
  const second = late.length > 0 ? await surveyNetwork(network, (machine) => !!lateNode(machine)) : undefined;
  if (second) await configure(network, second);
  const catchesUp = (machine: Machine): boolean => {
    const node = lateNode(machine);
    return !node || followerState(node, wanted) === "behind";
  };
  const configured = [...first.hosts, ...(second?.hosts ?? [])].map(({ machine }) => machine);
  const served = new Set([...configured, ...first.followers.filter(catchesUp)]);
  return network.declared.filter((machine) => !machine.isPaused && !served.has(machine));
}

export async function removePerNode(api: Api, clusterId: string, machines: Machine[]): Promise<void> {
  await onEach(machines, async (machine) => {
    const remote = remoteOf(api.controlPlanes.access, machine);
    const failure = await remote.probe();
    if (failure instanceof UnreachableError)
      return remote.task.warn(`${remote.label} keeps the pod network's files: ${causeOf(failure)}.`);
    if (failure) throw failure;
    await begin(remote, "remove the pod network");
    await remote.exclusively(async () => {
      if (isOurs(await readMachine(remote), machine, clusterId))
        await remote.run("remove the pod network", removeNodeNetwork());
    });
  });
  await unpublishPeers(api);
}
