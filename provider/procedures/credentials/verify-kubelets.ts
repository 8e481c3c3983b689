// The API servers' part in `certificates.kubeletServing`. They verify kubelets only once every one would pass, so that
// logs and exec never fail.
import { Api } from "../../clients/kubernetes";
import { probeMembers } from "../../clients/probe-members";
import { readCredentialRecord } from "../../components/credential-record";
import { httpsUrl, KUBELET_PORT } from "../../config/values/addresses";
import { RERUN } from "../../errors";
import { internalIp, isMarked, isSilent } from "../../plan/objects";
import { onEach } from "../../runtime/concurrency";
import { nonEmptyLines } from "../../runtime/reads";
import { CURL, lines, sh, stretched } from "../../scripts/script";
import { CA_FILE } from "../../stored/paths";
import { changeControlPlane } from "../control-plane-change";
import {
  checkAllTakePart,
  type ClusterMembers,
  reachControlPlanes,
  type ReachedControlPlanes,
  recordsOf,
} from "../participants";

async function unverifiableNodes({ api }: ReachedControlPlanes): Promise<string[]> {
  const { remote } = await api.readyControlPlane();
  const tries = (await api.nodes())
    // A node that is down gets its certificate with the changes that it has missed.
    .filter((node) => !isSilent(node) || !isMarked(node))
    .map((node) => {
      const url = httpsUrl(
        internalIp(node) ?? node.metadata.name,
        node.status.daemonEndpoints?.kubeletEndpoint?.Port ?? KUBELET_PORT,
      );
      return sh`${CURL} -m ${stretched(5)} -o /dev/null --cacert ${CA_FILE} ${url} 2>/dev/null || echo ${node.metadata.name}`;
    });
  return nonEmptyLines(await remote.run("check the kubelets' certificates", lines(tries)));
}

export const UNVERIFIED = "the API servers do not verify kubelets yet";

/** Only reads. A control plane that is down counts as not verifying. */
export async function areKubeletsVerified({ controlPlanes: { access, machines } }: Api): Promise<boolean> {
  const statuses = await probeMembers(access, machines);
  const found = await onEach(
    statuses,
    async ({ remote, failure }) => !failure && (await readCredentialRecord(remote)).verifiesKubelets,
  );
  return found.every(Boolean);
}

/** Returns whether all API servers verify kubelets now. */
export async function verifyKubelets(members: ClusterMembers): Promise<boolean> {
  const { api, cluster } = members;
  const reached = await reachControlPlanes(members);
  const records = await recordsOf(reached);
  const paused = api.task.run.declared.pausedControlPlanes.get(cluster.name) ?? [];
  const lacking = reached.controlPlanes.filter((_, index) => !records[index]?.verifiesKubelets);
  if (lacking.length === 0) return reached.failures.length === 0;
  const unverifiable = await unverifiableNodes(reached);
  if (unverifiable.length > 0) {
    await api.task.warn(
      `${api.controlPlanes.label}: ${UNVERIFIED}, since ${unverifiable.slice(0, 5).join(", ")} has no certificate from the cluster's CA. List, unpause or remove each such node, ${RERUN}`,
    );
    return false;
  }
  const active = lacking.filter(({ machine }) => !paused.includes(machine.name));
  for (const node of active)
    await changeControlPlane(node, {
      purpose: "verify kubelets",
      record: { verifiesKubelets: true },
      restarts: ["apiServer"],
    });
  return active.length === lacking.length && reached.failures.length === 0;
}

/** Comes before the kubelets go back to certificates of their own. */
export async function stopVerifyingKubelets(reached: ReachedControlPlanes): Promise<void> {
  const records = await recordsOf(reached);
  if (!records.some(({ verifiesKubelets }) => verifiesKubelets)) return;
  await checkAllTakePart(reached, "stop verifying kubelets");
  for (const node of reached.controlPlanes.filter((_, index) => records[index]?.verifiesKubelets))
    await changeControlPlane(node, {
      purpose: "stop verifying kubelets",
      record: { verifiesKubelets: undefined },
      restarts: ["apiServer"],
    });
}
