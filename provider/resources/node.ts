import { randomUUID } from "node:crypto";
import { changedParts } from "../config/container-runtime";
import type { NodeInputs, NodeObserved } from "../config/node-inputs";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { InvalidInput } from "../config/schema/parse";
import { hasEtcdPods, NODE_CLASS, type Role } from "../config/settings";
import { omit } from "../config/values/objects";
import { hasUnknown } from "../config/values/unknown";
import { isMinorBefore } from "../config/values/versions";
import { deleteNodeResource } from "../operations/delete-node";
import { createNode, differsFromState, NOT_JOINED, refreshNode } from "../operations/update-node";
import { updateBehindCluster } from "../operations/waiting-node";
import { touches } from "../plan/changes";
import { dataRefusal } from "../plan/named-files";
import { mergedFlags, needsRenewal, realChanges, repairOf, stillForeign } from "../plan/node-change";
import { nodeUpdatePlan } from "../plan/node-plan";
import { runtimeWarnings } from "../plan/runtime-support";
import { etcdAdvice, etcdRefusal, upgradeRefusal } from "../plan/upgrade";
import type { Definition } from "../pulumi/definition";
import type { Run } from "../runtime/run";
import { isFirstWarning } from "../runtime/warnings";
import { checkNode, nodeOrigins, type SentNode } from "./check-node";
import { itsControlPlanes } from "./inputs";

const isControlPlane = <T extends NodeInputs>(inputs: T): inputs is T & { cluster: ClusterForControlPlane } =>
  "apiServer" in inputs.cluster;

function refusal(run: Run, state: NodeInputs & NodeObserved, news: NodeInputs): string | undefined {
  if (!state.uid) return undefined;
  const { identityChange } = run.declared.hostsOf(news.cluster.name).get(news.machine.name) ?? {};
  if (identityChange) return `${identityChange} Remove the node and run \`pulumi up\`; then add it again.`;
  if (hasUnknown([news.version, news.cluster])) return undefined;
  const loss = isControlPlane(news) && isControlPlane(state) && dataRefusal(state, news);
  if (loss) return `${loss.problem}: ${loss.because}. ${loss.next}`;
  if (
    !hasUnknown(news.podCidrs) &&
    news.podCidrs?.join() !== state.podCidrs?.join() &&
    news.podCidrs?.join() !== state.ranges.join()
  )
    return "podCidrs cannot change once it has joined. Remove the node and run `pulumi up`; then add it again.";
  if (isMinorBefore(news.version, state.version))
    return `version cannot go back from ${state.version} to ${news.version}. Put it back, or replace the machine.`;
  if (!isControlPlane(news) || !isControlPlane(state)) return undefined;
  const from = { ...state.cluster.etcd, version: state.cluster.version };
  const to = { ...news.cluster.etcd, version: news.cluster.version };
  // The Cluster judges an upgrade through several releases.
  return hasEtcdPods(state.cluster) && !upgradeRefusal(from.version, to.version) ? etcdRefusal(from, to) : undefined;
}

/** Each is given once for a cluster, on the first node that it concerns. */
function versionWarnings(run: Run, state: NodeInputs & NodeObserved, news: NodeInputs): string[] {
  if (hasUnknown([news.version, news.cluster])) return [];
  const [from, to] = [state, news].map(
    (one) => isControlPlane(one) && hasEtcdPods(one.cluster) && { ...one.cluster.etcd, version: one.cluster.version },
  );
  const staying = omit(
    state.runtimeVersions ?? {},
    changedParts(state.runtime, news.runtime).filter((part) => part !== "cniPlugins"),
  );
  const advice = from && to && !upgradeRefusal(from.version, to.version) && etcdAdvice(from, to);

  const all = [...runtimeWarnings(staying, news.version, news.cluster.isPreinstalled), ...(advice ? [advice] : [])];
  return all.filter((text) => isFirstWarning(run, news.cluster.name, text));
}

export const node = (run: Run, role: Role): Definition<NodeInputs, NodeObserved, SentNode> => ({
  timeouts: ({ cluster }) => cluster.timeouts,
  leasedOn: itsControlPlanes,
  place: ({ cluster, pool, maxUnavailable }) => ({ cluster: cluster.name, pool, maxUnavailable }),
  check: (...given) => checkNode(run, role, ...given),
  origins: (raw, changed, news, olds) =>
    nodeOrigins(run, role, raw, realChanges(changed, olds, news, undefined), news, olds),

  shown(inputs, { foreignFlags = {} }) {
    const flags = Object.entries(mergedFlags(inputs, foreignFlags)).filter(([, list]) => list.length > 0);
    return { flags: Object.fromEntries(flags), foreignFlags: stillForeign(inputs, foreignFlags) };
  },

  plan: (changed, news, olds) => nodeUpdatePlan(role, changed, olds, news),

  diff({ state, news, changed, isDeclared }) {
    if (touches(changed, "machine.hostId", "machine.identity.token")) return { replaces: ["machine"] };
    if (touches(changed, "clusterId")) return { replaces: ["clusterId"] };
    const problem = refusal(run, state, news);
    if (problem) throw new InvalidInput([`${NODE_CLASS[role]} "${news.name}": ${problem}`]);
    const renews = needsRenewal(state, news);
    const warning = `Its certificates are valid until ${state.certificatesExpireAt}, so \`pulumi up\` renews them and restarts its static pods.`;
    const { repair, message } = repairOf(state, news) ?? {};
    return {
      updates: renews || !!repair || realChanges(changed, state, news, state.foreignFlags).length > 0,
      warning: [
        renews && role === "controlPlane" && warning,
        message && `It ${message}`,
        ...(isDeclared ? versionWarnings(run, state, news) : []),
      ]
        .filter(Boolean)
        .join(" "),
    };
  },

  look: (_task, { state }) => differsFromState(run, state),

  async create({ task, recordAs }, news) {
    const id = randomUUID();
    if (news.paused) return { id, observed: { ...NOT_JOINED, incomplete: true } };
    recordAs(id, NOT_JOINED);
    return { id, observed: await createNode(task, role, id, news) };
  },
  update: (task, change) => updateBehindCluster(task, role, change),
  read: (task, _id, state) => refreshNode(task, role, state),
  delete: (task, nodeId, state) => deleteNodeResource(task, { ...state, role, settings: state, nodeId }),
});
