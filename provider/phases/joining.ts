// The phases of joining a machine to a cluster.
import { joinToken, withSharedCertificates } from "../clients/join-credentials";
import { isKubeletDead } from "../clients/liveness";
import { hasEtcdMember, isControlPlane, type MemberContext } from "../clients/node-context";
import { storedConfiguration, storeEndpoint } from "../components/kubeadm-config";
import { readPods } from "../components/static-pod-rendering";
import { ENCRYPTION_FLAG } from "../config/flag-rules";
import { nodeIps } from "../config/machine";
import { configuredFlags, stillInherited } from "../config/render/control-plane-spec";
import { allowingDataDir, discoveryKubeconfig, joinConfiguration } from "../config/render/kubeadm";
import { controlPlaneSpecOf } from "../config/render/pod-settings";
import { flagsOf, flagValueIn } from "../config/render/static-pod";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { internalEndpoint } from "../config/settings";
import { joinHostPort } from "../config/values/addresses";
import { flagName } from "../config/values/flags";
import { messageOf, RERUN } from "../errors";
import { flagOfOneMachine } from "../plan/adoption";
import { isWithin } from "../plan/hazards/setup";
import { internalIp, isNodeOf, type KubeNode } from "../plan/objects";
import type { EtcdMember } from "../plan/quorum";
import type { NodeHost } from "../runtime/access";
import { together } from "../runtime/concurrency";
import { readMachine } from "../runtime/machine-record";
import { begin } from "../runtime/step";
import { ETCD_DATA_DIR } from "../stored/paths";
import type { Inheritance } from "../stored/pod-record";
import { otherMembers } from "./etcd-membership";
import { registration, runKubeadm } from "./kubeadm-job";
import { resetNode } from "./reset";

/**
 * Undoes an earlier join. The etcd member is removed first: if that fails, the machine keeps its data, which the quorum
 * may need. With nothing to undo, returns the etcd members that were just listed.
 */
export async function undoJoin(context: MemberContext, needsReset: boolean): Promise<EtcdMember[] | undefined> {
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
export async function freeNodeName({ api, remote, machine }: MemberContext, node: KubeNode): Promise<void> {
  const { nodeName } = machine.identity;
  if (!isNodeOf(node, machine.identity) && !(await isKubeletDead(api, node))) {
    const because = `the machine at ${internalIp(node)} is running as the Node ${nodeName}`;
    throw remote.error("cannot join", because, `Give this node a nodeName of its own, ${RERUN}`);
  }
  await begin(remote, `delete the old Node ${nodeName}`);
  await api.delete(`/api/v1/nodes/${nodeName}`, node.metadata.uid);
}

/** The configuration that the cluster was adopted with, which a new control plane must have too. */
export async function inheritanceOf(
  context: MemberContext<ClusterForControlPlane>,
  peer: NodeHost,
): Promise<Inheritance | undefined> {
  const { remote, cluster, machine, api } = context;
  const [{ record, live }, state] = await together(readPods(peer.remote), readMachine(peer.remote));
  // Undoing the adoption would reset this member, and leave the others short of quorum.
  if (state.record?.adoption)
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
  // The cluster's requests would be audited, admitted and authorized by one server, and not by another.
  const byHand =
    record && live.apiServer
      ? flagsOf(live.apiServer)
          .map(flagName)
          .filter((name) => !known.includes(name))
      : [];
  if (byHand.length > 0)
    throw remote.error(
      "cannot join, since its API server would differ from the others",
      `${peer.remote.label} has --${byHand.join(", --")}, added by hand`,
      `Name each in apiServer.extraArgs, with its value or with null, ${RERUN}`,
    );
  const walDir = live.etcd && flagValueIn(live.etcd, "wal-dir");
  const inheritsWalDir = configuredFlags(record?.inherited?.configuration ?? {}, "etcd")
    .map(flagName)
    .includes("wal-dir");
  if (walDir && inheritsWalDir && !isWithin(walDir, flagValueIn(live.etcd!, "data-dir") ?? ETCD_DATA_DIR))
    throw remote.error(
      "cannot join, since its etcd would lose its write-ahead log at the first restart",
      "the cluster was adopted with a --wal-dir that only its own machines mount",
      `Move each member's log into its data folder, and give etcd.extraArgs { "wal-dir": null }, ${RERUN}`,
    );
  if (!record?.inherited) return undefined;
  const others = nodeIps(api.controlPlanes.machines).filter((ip) => ip !== machine.identity.nodeIp);
  const [component, flag] =
    flagOfOneMachine(stillInherited(record.inherited, controlPlaneSpecOf(context)).configuration, others) ?? [];
  if (component)
    throw remote.error(
      "cannot join",
      `the cluster was adopted with another control plane's address in --${flag}`,
      `Give ${component}.extraArgs a "${flag}" that suits every machine, or null, ${RERUN}`,
    );
  return { configuration: record.inherited.configuration };
}

/** The CAs come from `peer`, as the files that must match them did. */
export async function kubeadmJoin(context: MemberContext & { peer: NodeHost; caCertificate: string }): Promise<void> {
  const { remote, api, cluster, clusterId } = context;
  const endpoint = joinHostPort(internalEndpoint(cluster.endpoint));
  const token = await joinToken(api, clusterId);
  const input = discoveryKubeconfig(`https://${endpoint}`, context.caCertificate, token);
  const run = async (certificateKey?: string, flags?: string[]): Promise<void> => {
    await begin(remote, "kubeadm join");
    const configuration = joinConfiguration(registration(context), { token, certificateKey });
    await runKubeadm(context, "join", [configuration], { flags, input });
  };
  if (!isControlPlane(context)) return run();
  await storeEndpoint(api, endpoint);
  try {
    const flags = context.cluster.etcd.dataDir ? allowingDataDir(await storedConfiguration(api)) : [];
    await withSharedCertificates(api, context.peer, context.cluster, (key) => run(key, flags));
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
