// A first look at a node's machine, which needs no API and waits for nothing.
import { READYZ, requestOn } from "../clients/api-request";
import { isOwnEtcdHealthy } from "../clients/etcd";
import { hasEtcdMember, hasHostEtcd, isControlPlane, type MemberContext } from "../clients/node-context";
import { lastBackup } from "../components/backup/archives";
import { backupProblem } from "../components/backup/schedule";
import { runtimeVersionsOf } from "../components/container-runtime";
import { spaceOf } from "../components/etcd-space";
import { downComponents } from "../components/static-pod-health";
import { manifestPath, readPods } from "../components/static-pod-rendering";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { POD_NAMES } from "../config/values/components";
import { entriesOf } from "../config/values/objects";
import { versionIn } from "../config/values/versions";
import { orIfHostError } from "../errors";
import { belongsTo, isInOtherCluster } from "../plan/ownership";
import type { MachineStatus } from "../plan/status";
import { claimantOf, readMachine } from "../runtime/machine-record";
import { existingPaths, gather, look, nonEmptyLines } from "../runtime/reads";
import { UNDO_SCRIPT } from "../runtime/transaction";
import { sh } from "../scripts/script";
import { drillSchema } from "../stored/archive";
import { parseJson } from "../stored/json";
import { AFTER_JOIN_MARKER, DRILL_FILE, INCOMPLETE_MARKER, RESTART_MARKER } from "../stored/paths";
import { expiryOf } from "./node-steps";

const READY_MS = 4000;

const HALF_DONE = {
  [INCOMPLETE_MARKER]: "its join or removal is half done",
  [AFTER_JOIN_MARKER]: "its join is half done",
  [UNDO_SCRIPT]: "a change is half done",
  [RESTART_MARKER]: "a renewal of its certificates is half done",
};

async function controlPlaneStatus(context: MemberContext<ClusterForControlPlane>): Promise<Partial<MachineStatus>> {
  const { remote } = context;
  const hasEtcd = hasEtcdMember(context);
  const [ready, hasEtcdQuorum, space, down, backup, problem, drilled] = await Promise.all([
    remote.task.run.within(READY_MS * remote.task.slowness, () =>
      requestOn(context, READYZ).catch(orIfHostError(undefined)),
    ),
    hasEtcd && isOwnEtcdHealthy(context),
    hasEtcd ? spaceOf(context) : undefined,
    readPods(remote).then(({ live }) => downComponents(remote, live)),
    lastBackup(context),
    backupProblem(context),
    look(remote, sh`cat ${DRILL_FILE}`),
  ]);
  return {
    isApiReady: !!ready?.value,
    hasEtcdQuorum,
    space,
    downComponents: down.map((component) => POD_NAMES[component]),
    lastBackup: backup,
    lastDrill: parseJson(drillSchema, drilled),
    backupProblem: problem?.explanation,
  };
}

export async function machineStatus(context: MemberContext): Promise<MachineStatus> {
  const { remote, machine, clusterId } = context;
  // A run that moves etcd into a static pod has stopped the service before the node's state says so.
  const ofEtcd = hasHostEtcd(context) && (await existingPaths(remote, [manifestPath("etcd")])).length === 0;
  const units = ["kubelet", "containerd", ...(ofEtcd ? ["etcd"] : [])];
  const [state, seen, runtime, markers, certificatesExpireAt] = await Promise.all([
    readMachine(remote),
    gather(remote, {
      kubelet: sh`kubelet --version`,
      stopped: sh`for unit in ${units}; do systemctl -q is-active "$unit" || echo "$unit"; done`,
      jobs: sh`systemctl list-units --plain --no-legend --state=running 'pulumi-kubeadm-job-*'`,
    }),
    runtimeVersionsOf(remote),
    existingPaths(remote, Object.keys(HALF_DONE)),
    expiryOf(context),
  ]);
  const isOurs = belongsTo(state.record, claimantOf(machine)) && !isInOtherCluster(state, clusterId);
  const hasLeft = state.membership === "none" ? "is not in the cluster" : undefined;
  const whyNoMember = isOurs ? hasLeft : "has been rebuilt, or taken over";
  const own = !whyNoMember && isControlPlane(context) ? await controlPlaneStatus(context) : {};
  return {
    whyNoMember,
    kubeletVersion: versionIn(seen.kubelet),
    containerdVersion: runtime.containerd,
    stoppedUnits: nonEmptyLines(seen.stopped),
    downComponents: [],
    certificatesExpireAt,
    jobs: seen.jobs.match(/(?<=pulumi-kubeadm-job-)\S+(?=\.service)/g) ?? [],
    halfDone: [
      ...entriesOf(HALF_DONE).flatMap(([path, text]) => (markers.includes(path) ? text : [])),
      ...(state.record?.adoption ? ["its adoption is half done"] : []),
    ],
    ...own,
  };
}
