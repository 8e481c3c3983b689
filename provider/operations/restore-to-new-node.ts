// A restore onto a new machine, when no control plane is left.
import { nodeIps } from "../config/machine";
import { PKI_DIR } from "../stored/paths";
import { causeOf, RERUN } from "../errors";
import { AUTHORITIES } from "../plan/archive";
import { lines, sh } from "../scripts/script";
import { checkSameSettings, initContext, initialize } from "./init";
import type { MemberStatus } from "../clients/probe-members";
import { findArchive, stageArchive, UNPACKED_DIR } from "../components/backup/archive";
import { buildData, checkKeys, mark, swapData } from "../phases/restore-member";
import { attemptOf, checkOthersAreDown, labelOf, type RestoreContext } from "../phases/restore-checks";

/** kubeadm keeps the CA and the data that it finds. What it would put in the cluster is there already. */
export async function restoreToNewNode(context: RestoreContext, statuses: MemberStatus[]): Promise<MemberStatus> {
  const { cluster, clusterId, restore, declared, founder } = context;
  const seed = statuses.find(({ machine }) => machine.name === founder.name && declared.includes(machine))!;
  if (!["none", "incomplete"].includes(seed.membership))
    throw seed.remote.error(
      "cannot take the restored cluster",
      seed.failure ? causeOf(seed.failure) : "it has been rebuilt, or is in another cluster",
      `No control plane is left, so the first one in the program must be a new machine. Change its host or instanceId, ${RERUN}`,
    );
  await checkOthersAreDown(
    seed,
    nodeIps(statuses.map(({ machine }) => machine)).filter((ip) => ip !== seed.machine.identity.nodeIp),
  );
  const source = await findArchive(labelOf(context), restore.from, statuses);
  const unpacked = await stageArchive(seed.remote, source, {
    clusterId,
    version: cluster.version,
    etcdImageTag: cluster.etcd.imageTag,
  });
  const { configuration, inherited } = unpacked.pods;
  checkSameSettings(
    `The backup ${source.path}`,
    { ...configuration, kubernetesVersion: cluster.version },
    cluster,
    seed.machine,
  );
  await initialize(initContext(seed, cluster, declared, founder), {
    inherited: inherited && { configuration: inherited.configuration },
    skipPhases: ["upload-config", "bootstrap-token", "addon"],
    async prelude(rendered) {
      const member = { ...seed, pods: Object.fromEntries(rendered.map(({ component, pod }) => [component, pod])) };
      const attempt = attemptOf(context, [member], unpacked);
      await checkKeys(member, unpacked);
      return lines([
        ...AUTHORITIES.map(
          (name) =>
            sh`install -D -m ${name.endsWith(".crt") ? "644" : "600"} ${UNPACKED_DIR}/pki/${name} ${PKI_DIR}/${name}`,
        ),
        buildData(member, attempt),
        swapData(member, attempt),
        mark(attempt, "started"),
      ]);
    },
  });
  return seed;
}
