// A restore onto a new machine, when no control plane is left.
import type { NodeContext } from "../clients/node-context";
import { findArchive, stageArchive, type Unpacked, UNPACKED_DIR } from "../components/backup/archive";
import { nodeIps } from "../config/machine";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { causeOf, RERUN } from "../errors";
import { checkSameSettings } from "../phases/existing-cluster";
import { attemptOf, checkOthersAreDown, labelOf, type Restoring } from "../phases/restore-checks";
import { buildData, checkKeys, mark, swapData } from "../phases/restore-member";
import { machinesIn } from "../runtime/access";
import { operation } from "../runtime/operation";
import { lines, sh } from "../scripts/script";
import { AUTHORITIES } from "../stored/archive";
import { PKI_DIR } from "../stored/paths";
import { firstControlPlaneContext, initialize } from "./init";

type OnNewNode = Restoring & { node: NodeContext<ClusterForControlPlane> };

function findNewNode({ access, cluster, statuses }: Restoring): Pick<OnNewNode, "node"> {
  const node = firstControlPlaneContext(access, cluster);
  const status = statuses.find(({ machine }) => machine === node.machine);
  // Use the Remote from the probe, which holds the host's lock.
  if (status && ["none", "incomplete"].includes(status.membership)) return { node: { ...node, remote: status.remote } };
  throw node.remote.error(
    "cannot take the restored cluster",
    status?.failure ? causeOf(status.failure) : "it has been rebuilt, or is in another cluster",
    `No control plane is left, so the first one in the program must be a new machine. Change its host or instanceId, ${RERUN}`,
  );
}

async function unpackAndCheck(context: OnNewNode): Promise<{ unpacked: Unpacked }> {
  const { cluster, clusterId, restore, statuses, node } = context;
  const source = await findArchive(labelOf(context), restore.from, statuses);
  const unpacked = await stageArchive(node.remote, source, {
    clusterId,
    version: cluster.version,
    etcdImageTag: cluster.etcd.imageTag,
  });
  const configuration = { ...unpacked.pods.configuration, kubernetesVersion: cluster.version };
  checkSameSettings(`The backup ${source.path}`, configuration, cluster, node.machine);
  return { unpacked };
}

/**
 * kubeadm keeps the CA and etcd data that it finds. The skipped phases would create objects that the backup has
 * already.
 */
function initOnRestoredData(context: OnNewNode & { unpacked: Unpacked }): Promise<unknown> {
  const { node, unpacked } = context;
  const { inherited } = unpacked.pods;
  return initialize(node, {
    inherited: inherited && { configuration: inherited.configuration },
    skipPhases: ["upload-config", "bootstrap-token", "addon"],
    async prepare(rendered) {
      const member = { ...node, pods: Object.fromEntries(rendered.map(({ component, pod }) => [component, pod])) };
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
}

export const RESTORE_TO_NEW_NODE = operation<Restoring>()
  .find("check that the first control plane is a new machine", findNewNode)
  .phase("check that no other etcd member runs", ({ node, statuses }) =>
    checkOthersAreDown(
      node,
      nodeIps(machinesIn(statuses)).filter((ip) => ip !== node.machine.identity.nodeIp),
    ),
  )
  .find("unpack the archive, and compare it with the program", unpackAndCheck)
  .phase("kubeadm init, with the archive's keys and data", initOnRestoredData);
