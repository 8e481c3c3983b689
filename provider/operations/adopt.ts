// Takes over a running cluster, and restarts nothing. Each Host has checked and claimed its machine: see prepare-host.ts.
import type { Api } from "../clients/kubernetes";
import { isControlPlane, type MemberContext } from "../clients/node-context";
import { scheduleBackups } from "../components/backup/schedule";
import { addGuard, enableKubelet } from "../components/kubelet";
import { registrationSteps, rememberUid } from "../components/node-object";
import { storeRemovalSettings } from "../components/removal-settings";
import { adoptFiles } from "../components/user-files";
import { namedBackup } from "../config/backup";
import { isSameMachine } from "../config/machine";
import { valueAt } from "../config/values/objects";
import { adoptKubelet, adoptPods, checkCanFinish, endAdoption, useUsualPkiDir } from "../phases/adoption";
import { keepTimers } from "../phases/installed-settings";
import { exemptNewcomer } from "../phases/maintenance";
import { prerequisites } from "../phases/prerequisites";
import { disownUnlistedNodes } from "../phases/unmanaged-nodes";
import { adoptionPatch } from "../plan/metadata";
import type { NodeHost } from "../runtime/access";
import { readKept } from "../runtime/kept-settings";
import { operation } from "../runtime/operation";
import { begin, converge } from "../runtime/step";
import { lines } from "../scripts/script";
import { observeMember } from "./observe-node";

/** A worker of a cluster whose control planes and state were lost. Its Node may be missing from the backup. */
const isLeftByRestore = ({ role, settings }: MemberContext): boolean =>
  role === "worker" && !!valueAt(settings, ["restoreId"]);

/** Records the settings that one node has beyond the program, so that later changes keep them. */
export const ADOPT_NODE = operation<MemberContext>()
  .phaseIf(isLeftByRestore, "point it at the restored control planes", (node) =>
    converge(node.remote, [...prerequisites(node), ...registrationSteps(node)]),
  )
  .find("take over the program's files", async (node) => {
    await begin(node.remote, "adopt");
    return { differingFiles: await adoptFiles(node) };
  })
  .phase("record its static pods and timers", async (node) => {
    if (!isControlPlane(node)) return;
    await adoptPods(node, node.differingFiles);
    await keepTimers(node.remote, node.cluster);
  })
  .phase("schedule the backups that a cluster has by default", async (node) => {
    if (!isControlPlane(node) || namedBackup(node.cluster.backup) !== undefined) return;
    if (!(await readKept(node.remote)).backup) await converge(node.remote, [scheduleBackups(node)]);
  })
  .phaseIf(isControlPlane, "let new nodes find the CA", useUsualPkiDir)
  .find("record its kubelet's settings", async (node) => ({ kubeletDifferences: await adoptKubelet(node) }))
  .phase("mark the Node as ours", ({ api, machine: { identity }, role, settings }) =>
    api.changeNode(identity.nodeName, (node) => adoptionPatch(node, role, identity.token, settings)),
  )
  .phase("keep its kubelet from starting once the Node is deleted", async (node) => {
    await converge(node.remote, [enableKubelet(node), rememberUid(node)]);
    await node.remote.run("adopt", lines([addGuard, exemptNewcomer(node)]));
  })
  .phase("store its drain and hooks", (node) => storeRemovalSettings(node))
  .find("list what differs from the program", async (node) => {
    const { drift, needs, observed } = await observeMember(node);
    return { foreignFlags: observed?.foreignFlags ?? {}, pending: [...node.kubeletDifferences, ...drift], needs };
  });

interface Adoption {
  api: Api;
  /** The names of the Nodes that the program lists. */
  nodeNames: string[];
  /** The machines whose adoption is to end. */
  newcomers: NodeHost[];
}

const controlPlanesOf = ({ api, newcomers }: Adoption): NodeHost[] =>
  newcomers.filter(({ machine }) => api.controlPlanes.machines.some((other) => isSameMachine(other, machine)));

/** Runs once every node has been adopted. Until then, a destroy leaves the cluster running and resets nothing. */
export const FINISH_ADOPTION = operation<Adoption>()
  .phase("leave the Nodes that the program does not list alone", ({ api, nodeNames }) =>
    disownUnlistedNodes(api, nodeNames),
  )
  .everywhere("check that every machine answers", { nodes: ({ newcomers }) => newcomers, run: checkCanFinish })
  .everywhere("end the adoption of the workers", {
    nodes: (adoption) => adoption.newcomers.filter((node) => !controlPlanesOf(adoption).includes(node)),
    run: endAdoption,
  })
  // Control planes go last, so that a destroy after an interruption cannot delete etcd's data.
  .everywhere("end the adoption of the control planes", { nodes: controlPlanesOf, run: endAdoption });
