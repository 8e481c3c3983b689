import { ETCD_PORTS, httpsUrl, joinHostPort } from "../config/values/addresses";
import { ENCRYPTION_FLAG } from "../config/flag-rules";
import { flagName, type Flags } from "../config/values/flags";
import { nodeIps } from "../config/machine";
import { PKI_DIR, RECORD_DIR } from "../stored/paths";
import { joinConfiguration } from "../config/render/kubeadm";
import type { Inheritance } from "../config/render/control-plane-spec";
import { flagValueIn } from "../config/render/static-pod";
import { internalEndpoint } from "../config/settings";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { HostError, messageOf, RERUN } from "../errors";
import { internalIp, isNodeOf, type KubeNode } from "../plan/objects";
import { type EtcdMember, joinRefusal, judgeMembershipChange } from "../plan/quorum";
import { runJob } from "../runtime/jobs";
import { sh } from "../scripts/script";
import { protectKeys } from "../phases/encryption-keys";
import { readPods } from "../components/static-pod-rendering";
import { storeEndpoint } from "../components/kubeadm-config";
import type { NodeHost } from "../clients/control-planes";
import { Etcd, isOwnEtcdHealthy } from "../clients/etcd";
import { checkQuota } from "../components/etcd-space";
import { joinToken, withSharedCertificates } from "../clients/join-credentials";
import { readMachine } from "../runtime/machine-record";
import { inheritRestores } from "../components/backup/fence";
import { begin, together } from "../runtime/step";
import { hasEtcdMember, isControlPlane, type MemberContext } from "../clients/node-context";
import { checkEndpointBeforeJoin } from "../components/endpoint";
import { checkNamedFiles, writePrerequisites } from "../phases/prerequisites";
import { runHooks } from "../phases/hooks";
import { registration, runKubeadm } from "../phases/kubeadm-job";
import { isKubeletDead } from "../clients/liveness";
import { checkClock, checkPorts } from "../components/reachability";
import { nodeOf } from "../components/node-object";
import { resetNode } from "../phases/reset";

const EXPELLED_DATA = `${RECORD_DIR}/expelled-etcd`;

const otherMembers = ({ api, machine }: MemberContext): Etcd => new Etcd(api.controlPlanes.without(machine));

/** It still has a member's files, but etcd dropped it while it was down. */
export async function isExpelled(context: MemberContext): Promise<boolean> {
  if (!hasEtcdMember(context) || (await isOwnEtcdHealthy(context))) return false;
  return otherMembers(context).lacksMember(context.machine.identity.nodeIp);
}

/** After a restore that it missed, it may hold the newest copy of what was rolled back. */
export const keepExpelledData = ({ remote }: MemberContext): Promise<void> =>
  runJob(remote, {
    name: "reset",
    purpose: "set its old etcd data aside",
    script: sh`[ ! -d /var/lib/etcd/member ] || { rm -rf --one-file-system ${EXPELLED_DATA}; cp -a /var/lib/etcd/member ${EXPELLED_DATA}; }`,
  });

/** The Cluster's update does this too, but a control plane that is leaving may have died since. */
async function dropDeadLeavers(context: MemberContext): Promise<void> {
  const { remote, api, declared } = context;
  const departingIps = nodeIps(api.controlPlanes.machines).filter((ip) => !nodeIps(declared).includes(ip));
  if (departingIps.length === 0) return;
  const etcd = otherMembers(context);
  for (const member of judgeMembershipChange(await etcd.members(), { departingIps, joiners: [] }).stale) {
    await begin(remote, `remove ${member.name}, which is down, from etcd`);
    await etcd.remove(member.name, member, nodeIps(declared));
  }
}

/**
 * The member goes first, and if it cannot, the machine keeps its data: it may be needed for quorum. With nothing to
 * undo, it returns etcd's members as it has just seen them.
 */
async function undoJoin(context: MemberContext, needsReset: boolean): Promise<EtcdMember[] | undefined> {
  const { remote, machine, declared } = context;
  const etcd = otherMembers(context);
  const members = hasEtcdMember(context) ? await etcd.members() : [];
  const leftover = await etcd.memberAt(remote.label, machine.identity.nodeIp, members);
  if (leftover) {
    await begin(remote, "remove the etcd member of an earlier try");
    await etcd.remove(remote.label, leftover, nodeIps(declared));
  }
  if (needsReset) await resetNode(context);
  return leftover || needsReset ? undefined : members;
}

/** A Node of this name is left from an earlier try, or from the dead machine that this one replaces. */
async function freeNodeName({ api, remote, machine }: MemberContext, node: KubeNode): Promise<void> {
  const { nodeName } = machine.identity;
  if (!isNodeOf(node, machine.identity) && !(await isKubeletDead(api, node))) {
    const because = `the machine at ${internalIp(node)} is running as the Node ${nodeName}`;
    throw remote.error("cannot join", because, `Give this node a nodeName of its own, ${RERUN}`);
  }
  await begin(remote, `delete the old Node ${nodeName}`);
  await api.delete(`/api/v1/nodes/${nodeName}`, node.metadata.uid);
}

async function membersToJoin(context: MemberContext): Promise<EtcdMember[]> {
  await dropDeadLeavers(context);
  const members = await otherMembers(context).settledMembers((seen) => !joinRefusal(seen));
  const refusal = joinRefusal(members);
  if (refusal) throw new HostError(context.remote.label, refusal);
  return members;
}

/** The flags that its etcd will join with, once the cluster can take it. */
async function etcdJoinFlags(context: MemberContext, justSeen: EtcdMember[] | undefined): Promise<Flags> {
  const members = justSeen && !joinRefusal(justSeen) ? justSeen : await membersToJoin(context);
  const { nodeName: name, nodeIp: ip } = context.machine.identity;
  const peers = [...members, { name, peerUrl: httpsUrl(ip, ETCD_PORTS.peer) }].map(
    (one) => `${one.name}=${one.peerUrl}`,
  );
  return [`--initial-cluster=${peers.join(",")}`, "--initial-cluster-state=existing"];
}

/** What the cluster was adopted with, which a new control plane shares. */
async function inheritanceOf(
  { remote, cluster }: MemberContext<ClusterForControlPlane>,
  peer: NodeHost,
): Promise<Inheritance | undefined> {
  const [{ record, live }, standing] = await together(readPods(peer.remote), readMachine(peer.remote));
  // Undoing the adoption would reset this member, and leave the others short of quorum.
  if (standing.record?.adoption)
    throw remote.error(
      "cannot join",
      "the cluster is still being adopted",
      "Add this control plane once a `pulumi up` without it has succeeded.",
    );
  const isEncrypting = live.apiServer && flagValueIn(live.apiServer, ENCRYPTION_FLAG);
  const known = [...(record?.owned.apiServer?.flags ?? []), ...cluster.apiServer.extraArgs.map(flagName)];
  if (isEncrypting && !known.includes(ENCRYPTION_FLAG))
    throw remote.error(
      "cannot join, since it could not read the cluster's Secrets",
      `${peer.remote.label} has a --${ENCRYPTION_FLAG} that was added by hand`,
      `Put that flag in apiServer.extraArgs and its file in controlPlane.files, ${RERUN}`,
    );
  return record?.inherited && { configuration: record.inherited.configuration };
}

async function runJoin(context: MemberContext): Promise<void> {
  const { remote, api, cluster, clusterId } = context;
  const credentials = {
    endpoint: joinHostPort(internalEndpoint(cluster.endpoint)),
    caHash: clusterId,
    token: await joinToken(api, clusterId),
  };
  const run = async (certificateKey?: string): Promise<void> => {
    await begin(remote, "kubeadm join");
    await runKubeadm(context, "join", [joinConfiguration(registration(context), { ...credentials, certificateKey })]);
  };
  if (!isControlPlane(context)) return run();
  const [member] = await together(api.readyControlPlane(), storeEndpoint(api, credentials.endpoint));
  try {
    await withSharedCertificates(api, member, context.cluster, run);
  } catch (error) {
    // A learner left behind would block every later join.
    const cleanUp = async (): Promise<void> => {
      if (!(await remote.probe()) && (await readMachine(remote)).membership === "incomplete")
        await undoJoin(context, true);
    };
    await cleanUp().catch((failure: unknown) =>
      remote.task.warn(`The next run will clean up after the failed join. ${messageOf(failure)}`),
    );
    throw error;
  }
}

/** The caller holds the host's lock, and has seen that the machine is no member. */
export async function join(context: MemberContext, needsReset: boolean): Promise<void> {
  const { api, remote, clusterId } = context;
  const member = await api.readyControlPlane();
  const [, inherited, ca] = await together(
    checkClock(context, member.date),
    isControlPlane(context) ? inheritanceOf(context, member) : undefined,
    member.remote.run("read the cluster's CA", sh`cat ${PKI_DIR}/ca.crt`),
  );
  const unchanged = await undoJoin(context, needsReset);
  const [joinFlags, namesake] = await together(
    hasEtcdMember(context) ? etcdJoinFlags(context, unchanged) : [],
    nodeOf(context),
  );
  if (namesake) await freeNodeName(context, namesake);
  const [pods] = await together(
    writePrerequisites(context, api.controlPlanes.machines, { etcdJoinFlags: joinFlags, inherited }),
    // It is signed meanwhile.
    joinToken(api, clusterId),
  );
  await runHooks(context, "beforeJoin");
  // After the hooks, which may be what opens them.
  await together(checkPorts(context, member), checkNamedFiles(remote, pods));
  if (isControlPlane(context)) {
    await protectKeys(context, pods, member);
    await together(checkQuota(member, pods), inheritRestores(remote, member.remote));
  }
  await checkEndpointBeforeJoin(context, ca);
  await runJoin(context);
}
