// Claims a machine for a Host, and installs what a node needs. Only containerd may be restarted.
import { Api } from "../clients/kubernetes";
import { type HostInputs, machineOfHost } from "../config/host";
import { isSameMachine, type Machine } from "../config/machine";
import { isPublicIpv4 } from "../config/values/addresses";
import { POD_NAMES } from "../config/values/components";
import { omit } from "../config/values/objects";
import { causeOf, HostKeyError, UnreachableError } from "../errors";
import { withinBudget } from "../phases/budget";
import { oneByOne, type TakeTurn } from "../phases/containerd-restart";
import { hostDrift, prepare, prepareAdopted } from "../phases/host-software";
import { inspect, type Inspection } from "../phases/inspect-host";
import { keepHostSettings } from "../phases/installed-settings";
import type { Effect } from "../plan/actions";
import { touches } from "../plan/changes";
import { KUBESPRAY } from "../plan/kubespray";
import { ownContainerdWarnings } from "../plan/runtime-support";
import { askGateForHost } from "../procedures/ask-gate";
import { type NodeHost, remoteOf } from "../runtime/access";
import { writeRecord } from "../runtime/machine-record";
import { operation } from "../runtime/operation";
import type { Remote } from "../runtime/remote";
import type { Task } from "../runtime/task";
import { isFirstWarning, warnOfLeftovers } from "../runtime/warnings";
import { closedWindow, holdOutsideWindow, WindowClosed, windowStateOf } from "../runtime/window";
import { sh } from "../scripts/script";
import { isRunning } from "../scripts/systemd";
import type { HostKeys } from "../ssh/transport";
import type { Identity } from "../stored/machine-record";
import { KEPT_MANIFESTS_FILE, MANIFESTS_DIR, RECORD_DIR } from "../stored/paths";
import { hasUnfinishedWork, type ObservedBy, pendingIf, type Progress } from "../stored/state";

type HostObserved = ObservedBy<"Host">;

interface Preparing {
  remote: Remote;
  host: HostInputs;
  hostId: string;
  keys: HostKeys;
  /** The preview has named a restart of its containerd. */
  mayRestart: boolean;
  /** Called once the machine's identity is known, just before it is first changed. */
  onClaim?: (observed: HostObserved) => void;
}

type Inspected = Preparing & Inspection;

const isActive = ({ host }: Inspected): boolean => !host.paused;
const isAdopting = ({ record }: Inspected): boolean => !!record.adoption;

const PREPARE_HOST = operation<Preparing>()
  .find("check the machine", ({ remote, host, hostId }) =>
    inspect(
      remote,
      host,
      { stack: host.stack, cluster: host.clusterName, role: host.role },
      { resource: host.resourceUrn, hostId },
    ),
  )
  .find("claim the machine", claim)
  .phaseIf(
    ({ record }) => !!record.adoption?.previous,
    "record what an earlier stack installed",
    ({ remote, host }) => keepHostSettings(remote, host),
  )
  .phaseIf(({ isNew }) => isNew, "warn of a public address", warnOfPublicAddress)
  .phaseIf(({ isNew }) => isNew, "warn of its own containerd, before anything is installed", warnOfOwnContainerd)
  // Other resources need to know a paused Host's machine, but nothing is installed on it.
  .find("stage the software of a machine that is being adopted", async (context) => ({
    ofAdoption:
      isActive(context) && isAdopting(context)
        ? await prepareAdopted(context.remote, context.host, context)
        : undefined,
  }))
  .find("install and configure the software", async (context) => ({
    left:
      isActive(context) && !isAdopting(context)
        ? await prepare(context, context.host, context, turnOf(context, context.host, context.clusterId))
        : [],
  }));

async function warnOfPublicAddress({ remote, host, record: { nodeIp } }: Inspected): Promise<void> {
  if (!isPublicIpv4(nodeIp) || !isFirstWarning(remote.task.run, host.clusterName, "public address")) return;
  await remote.task.warn(
    `${remote.label} talks to other nodes from the public address ${nodeIp}. Unless a firewall keeps others out, etcd, the kubelet and unencrypted pod traffic are on the internet. Give each node a nodeIp in a private network.`,
  );
}

async function warnOfOwnContainerd({ remote, host, containerd }: Inspected): Promise<void> {
  for (const text of ownContainerdWarnings(containerd, host))
    if (isFirstWarning(remote.task.run, host.clusterName, text)) await remote.task.warn(`${remote.label}: ${text}`);
}

const noteOwnStaticPods = sh`set -- ${MANIFESTS_DIR}/*; if [ -e "$1" ] || [ -L "$1" ] || [ $# -gt 1 ]; then
  names=$(ls ${MANIFESTS_DIR} | grep -vxF ${Object.values(POD_NAMES)
    .map((name) => `${name}.yaml`)
    .join("\n")}) || true
  [ ! -e ${KUBESPRAY.kubeletConfig} ] || names=$(printf '%s\n' "$names" | grep -vxF ${KUBESPRAY.proxyManifests.join("\n")}) || true
  [ -z "$names" ] || { mkdir -p ${RECORD_DIR}; printf '%s\n' "$names" >${KEPT_MANIFESTS_FILE}; sync ${KEPT_MANIFESTS_FILE}; }
fi`;

async function claim({ remote, host, hostId, keys, record, isNew, onClaim }: Inspected): Promise<{ machine: Machine }> {
  const { declared } = remote.task.run;
  const { token, nodeName, nodeIp, secondaryIp, apiPort } = record;
  const machine = machineOfHost(host, hostId, { token, ...keys, nodeName, nodeIp, secondaryIp, apiPort });
  declared.updateHost(host, { machine });
  onClaim?.({ identity: machine.identity });
  const former = declared.hostsOf(host.clusterName).get(host.name)?.former;
  const isSuccessor = host.role === "controlPlane" && former && !isSameMachine(former.machine, machine);
  await writeRecord(
    remote,
    isSuccessor
      ? { ...record, predecessor: { ...omit(former.machine, ["ssh"]), isRenamed: former.isRenamed } }
      : record,
    (isNew || (!!record.adoption && !record.adoption.previous)) && noteOwnStaticPods,
  );
  return { machine };
}

/** Workers keep within `maxUnavailable`. Control planes go one by one, and so do workers with no API to ask. */
function queueOf(node: NodeHost, { name, role, clusterName, cluster }: HostInputs, clusterId?: string): TakeTurn {
  const alone = oneByOne(node.remote, `${clusterName} ${role}`);
  if (role !== "worker" || !clusterId) return alone;
  return async (disturb) => {
    const hosts = node.remote.task.run.declared.hostsOf(clusterName);
    const controlPlanes = node.remote.task.run.declared.controlPlanesOf(clusterName);
    const api = Api.through({ task: node.remote.task, ssh: cluster.ssh }, clusterName, controlPlanes);
    const settings = hosts.get(name)?.budget;
    await (settings && (await api.isUp())
      ? withinBudget({ ...node, role, api, clusterId, settings }, disturb)
      : alone(disturb));
  };
}

/** A running containerd restarts only within the window. One that is stopped may need the restart as its repair. */
function turnOf(node: NodeHost, host: HostInputs, clusterId?: string): TakeTurn {
  const { run } = node.remote.task;
  const inQueue = queueOf(node, host, clusterId);
  return (disturb) =>
    inQueue(async () => {
      if (closedWindow(run, host.clusterName) && (await node.remote.test(isRunning("containerd"))))
        holdOutsideWindow(run, host.clusterName);
      await disturb();
    });
}

const remoteFor = (task: Task, { name, host: address, ssh, cluster }: HostInputs, identity?: Identity): Remote =>
  remoteOf({ task, ssh: cluster.ssh }, { name, address, ssh, identity });

async function prepareHost(preparing: Omit<Preparing, "keys">): Promise<HostObserved & Progress> {
  const { remote, host } = preparing;
  const keys = await remote.connect();
  await askGateForHost(remote.task, host);
  const { machine, ofAdoption, left } = await remote.exclusively(() =>
    PREPARE_HOST.run(remote.task, { ...preparing, keys }),
  );
  if (left.length > 0) await warnOfLeftovers(remote.task, remote.label, left);
  const { drift, needs } = ofAdoption ?? { drift: left, needs: left.length > 0 ? ["containerd"] : [] };
  return { identity: machine.identity, ...(host.paused ? { incomplete: true } : pendingIf(drift, needs)) };
}

/** Records the progress of a Host's create or update, for an upgrade that waits for all Hosts. */
async function tracked<T>({ run }: Task, host: HostInputs, work: () => Promise<T>): Promise<T> {
  const { declared } = run;
  declared.updateHost(host, { progress: "working" });
  try {
    const result = await work();
    declared.updateHost(host, { progress: "done" });
    return result;
  } catch (error) {
    if (error instanceof WindowClosed) windowStateOf(run, host.clusterName).hasWaitingHost = true;
    declared.updateHost(host, { progress: error instanceof WindowClosed ? "done" : "failed" });
    throw error;
  }
}

export const createHost = (
  task: Task,
  hostId: string,
  host: HostInputs,
  onClaim: Preparing["onClaim"],
): Promise<HostObserved & Progress> =>
  tracked(task, host, () => prepareHost({ remote: remoteFor(task, host), host, hostId, onClaim, mayRestart: false }));

/** A machine that is down gets its changes in a later run. */
export function updateHost(
  task: Task,
  hostId: string,
  host: HostInputs,
  state: HostObserved & Progress,
  { changed, announced }: { changed: string[]; announced: Effect[] },
): Promise<HostObserved & Progress> {
  const { identity } = state;
  return tracked(task, host, async () => {
    if (
      !hasUnfinishedWork(state) &&
      !state.isWaiting &&
      changed.every((path) => touches([path], "secretPaths", "paused", "cluster.timeouts"))
    )
      return { identity };
    const remote = remoteFor(task, host, identity);
    const failure = state.incomplete ? undefined : await remote.probe();
    task.needs = announced;
    if (!(failure instanceof UnreachableError))
      return prepareHost({ remote, host, hostId, mayRestart: announced.includes("containerd") });
    await task.warn(
      `${remote.label} does not answer, so its changes wait for the next \`pulumi up\`: ${causeOf(failure)}.`,
    );
    return { identity, ...pendingIf(["it missed changes while it was down"], announced) };
  });
}

/** "gone" if the machine no longer has this Host's claim. */
export async function refreshHost(
  task: Task,
  hostId: string,
  host: HostInputs & HostObserved,
): Promise<{ drift: string[]; needs?: string[] } | "gone"> {
  const remote = remoteFor(task, host, host.identity);
  const failure = await remote.probe();
  if (failure instanceof HostKeyError) {
    await task.warn(failure.message);
    return { drift: ["its host key has changed"] };
  }
  if (failure) throw failure;
  return (await hostDrift(remote, host, hostId)) ?? "gone";
}
