import { randomUUID } from "node:crypto";
import { runtimeReleases } from "../config/container-runtime";
import { type HostInputs, hostSettings, machineOfHost, withOwnContainerdConfig } from "../config/host";
import { nodeSettings, type PoolArguments } from "../config/node-settings";
import { InvalidInput } from "../config/schema/parse";
import { NODE_CLASS, type ParsedCluster, type Role, ZONE_LABEL } from "../config/settings";
import { pick, textAt } from "../config/values/objects";
import { hasUnknown, isUnknown, UNKNOWN } from "../config/values/unknown";
import { isMinorBefore } from "../config/values/versions";
import { UnreachableError } from "../errors";
import { createHost, refreshHost, updateHost } from "../operations/prepare-host";
import { releaseHost } from "../operations/release-host";
import { effectsOf } from "../plan/actions";
import { touched } from "../plan/changes";
import { nodePortsOf } from "../plan/firewall";
import { hostPlan } from "../plan/host-plan";
import { routeSuffix } from "../plan/membership-plan";
import { kubeletFaults } from "../plan/hazards/release-flags";
import { endOfLifeWarnings, runtimeWarnings } from "../plan/runtime-support";
import type { Definition } from "../pulumi/definition";
import type { Run } from "../runtime/run";
import { isFirstWarning } from "../runtime/warnings";
import { hasUnfinishedWork, type ObservedBy } from "../stored/state";
import { checkFlags } from "./flag-checks";
import { argumentsOf, clusterOf, type SentCluster, withEmulation } from "./inputs";

interface Sent extends SentCluster {
  role: Role;
  stack: string;
  poolArguments?: PoolArguments;
}

type Inputs = Omit<HostInputs, "name" | "resourceUrn">;
type Observed = ObservedBy<"Host">;

/** Returns the reason to refuse, if the program changes the name or IP address that the node joined with. */
function identityChange({ identity }: Observed, { nodeName, nodeIp }: Inputs): string | undefined {
  const differs = (given: string | undefined, own: string | undefined): boolean =>
    !!given && !isUnknown(given) && given !== own;
  if (differs(nodeName, identity.nodeName)) return `nodeName cannot change, since it joined as ${identity.nodeName}.`;
  const hasNewIp =
    !isUnknown(nodeIp) && (differs(nodeIp?.[0], identity.nodeIp) || differs(nodeIp?.[1], identity.secondaryIp));
  return hasNewIp ? `nodeIp cannot change, since it joined as ${identity.nodeIp}.` : undefined;
}

/** What the program alone shows of a node's releases. Each warning is given once for a cluster. */
function releaseWarnings(run: Run, { name, settings }: ParsedCluster, ownVersion: string | undefined): string[] {
  const { containerdVersion: containerd, runcVersion: runc } = settings.install;
  const version = ownVersion ?? settings.version;
  if (isUnknown(version)) return [];
  return [
    ...endOfLifeWarnings(version, run.now()),
    ...(hasUnknown([containerd, runc]) ? [] : runtimeWarnings({ containerd, runc }, version, false)),
  ].filter((text) => isFirstWarning(run, name, text));
}

function formerVersionOf(olds: Inputs | undefined, version: string): string | undefined {
  if (!olds || isUnknown(version)) return olds && UNKNOWN;
  return [olds.cluster.version, olds.formerVersion].find((one) => !!one && isMinorBefore(one, version));
}

export const host = (run: Run): Definition<Inputs, Observed, Sent> => ({
  timeouts: ({ cluster }) => cluster.timeouts,
  // A Host does not know the cluster's machines. Those whose Hosts have not been seen yet are left to the Cluster.
  leasedOn: ({ cluster, clusterName }) => ({
    ssh: cluster.ssh,
    controlPlanes: run.declared.controlPlanesOf(clusterName),
  }),
  place: ({ clusterName }) => ({ cluster: clusterName }),

  check(raw, olds, warn) {
    const cluster = withEmulation(run, clusterOf(run, raw), [olds?.cluster.version, olds?.formerVersion], olds?.paused);
    const { role } = raw;
    run.declared.clusterNames.add(cluster.name);
    const node = nodeSettings(role, raw.name, argumentsOf(raw, "cluster", "poolArguments", "role", "stack"), {
      cluster,
      pool: raw.poolArguments,
    });
    // Pausing cannot postpone a change of machine: the node would stay on a machine that Pulumi is about to delete.
    const moved = (["host", "instanceId"] as const).find(
      // An in-place update of a VM makes its address unknown in a preview. Only a replacement makes its id unknown.
      (key) => olds && node[key] !== olds[key] && (key === "instanceId" || !isUnknown(node[key])),
    );
    if (moved && node.paused === true)
      throw new InvalidInput([
        `${NODE_CLASS[role]} "${raw.name}" is paused, so its ${moved} cannot change. Unpause it first.`,
      ]);
    // Only warn, since undoing such an edit looks the same. The Cluster refuses it before `kubeadm init`.
    if (olds && moved && role === "controlPlane" && olds.clusterName !== cluster.name && !isUnknown(node[moved]))
      warn(
        `The program renames its cluster and changes its ${moved} in one edit. That is refused unless a control plane of the cluster stays in the program. Make one change, run \`pulumi up\`, and then make the other.`,
      );

    releaseWarnings(run, cluster, node.version).forEach(warn);
    const before = olds && !moved ? { install: olds.cluster.install, releases: olds.runtime } : undefined;
    const runtime = runtimeReleases(cluster.settings.install, before);
    const settings = hostSettings(role, cluster.settings, node);
    run.declared.declareHost(cluster.name, raw.name, {
      role,
      ports: nodePortsOf(settings),
      address: node.host,
      routeSuffix: routeSuffix(node.ssh),
      runtime,
      kubeletVersion: node.version ?? cluster.settings.version,
      hasCoreDns: cluster.settings.coreDns !== false,
      ownVersion: node.version,
      allowsCgroupV1: settings.allowsCgroupV1,
      drain: node.drain,
      asked: pick(cluster.settings, [
        "version",
        "binaryVersion",
        "upgradeVia",
        "acceptRisks",
        "restore",
        "rotate",
        "etcd",
      ]),
      ssh: cluster.settings.ssh,
      isPaused: node.paused,
      budget: pick(node, ["pool", "maxUnavailable", "rollout"]),
      zone: textAt(node.labels, [ZONE_LABEL]),
      progress: "queued",
    });
    // The node's own check comes only after the control planes' upgrade.
    if (node.paused !== true && olds && olds.kubeletVersion !== settings.kubeletVersion)
      checkFlags(run, cluster, `${NODE_CLASS[role]} "${raw.name}"`, warn, {
        found: kubeletFaults({ ...node, version: settings.kubeletVersion }),
        before: kubeletFaults({ ...node, version: olds.kubeletVersion }),
      });
    const formerVersion = formerVersionOf(olds, cluster.settings.version);
    return { ...settings, formerVersion, runtime, stack: raw.stack, clusterName: cluster.name };
  },

  plan: hostPlan,

  diff({ id, state, news, changed, isDeclared }) {
    const replaces = touched(changed, "host", "instanceId");
    const former = {
      machine: machineOfHost(state, id, state.identity),
      isRenamed: state.clusterName !== news.clusterName,
    };
    if (isDeclared) run.declared.updateHost(news, { former });
    if (replaces.length > 0) return { replaces };
    const isIdle =
      news.paused || (changed.length === 0 && !hasUnfinishedWork(state) && !state.unread && !state.isWaiting);
    if (isDeclared)
      run.declared.updateHost(news, {
        machine: former.machine,
        progress: isIdle ? "done" : "queued",
        identityChange: identityChange(state, news),
      });
    const owner = `${NODE_CLASS[news.role]} "${news.name}"`;
    const wayForward = "Remove the node and run `pulumi up`; then add it again.";
    if (news.role !== state.role)
      throw new InvalidInput([
        `${owner}: ${news.host} is a ${NODE_CLASS[state.role]}, and cannot change its role in place. ${wayForward}`,
      ]);
    return {};
  },

  async create({ task, recordAs }, news) {
    const id = randomUUID();
    return {
      id,
      observed: await createHost(task, id, withOwnContainerdConfig(news), (claimed) => recordAs(id, claimed)),
    };
  },
  onFailedCreate: () => (run.declared.hasFailedCreate = true),
  update: (task, { id, state, news, changed }) =>
    updateHost(task, id, withOwnContainerdConfig(news), state, {
      changed,
      announced: effectsOf(hostPlan(changed, news, state)),
    }),
  read: (task, id, state) => refreshHost(task, id, withOwnContainerdConfig(state)),
  // An unreachable machine may be a dead worker, which must not block the run. Any other failure, such as a missing or
  // refused credential, needs fixing.
  isFatalToRead: (error) => !(error instanceof UnreachableError),
  delete: (task, id, state) =>
    releaseHost(task, { ...withOwnContainerdConfig(state), machine: machineOfHost(state, id, state.identity) }),
});
