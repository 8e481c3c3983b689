// The context and checks that both kinds of restore share.
import { randomUUID, X509Certificate } from "node:crypto";
import type { MemberStatus } from "../../clients/probe-members";
import { connects } from "../../components/reachability";
import type { ClusterInputs } from "../../config/cluster-inputs";
import type { Machine } from "../../config/machine";
import type { Restore } from "../../config/schema/backup";
import { internalEndpoint, isEndpoint } from "../../config/settings";
import { ETCD_PORTS } from "../../config/values/addresses";
import { certificatesIn } from "../../config/values/credentials";
import { RERUN } from "../../errors";
import { describeTime } from "../../plan/archives";
import type { Access, NodeHost } from "../../runtime/access";
import { look, nonEmptyLines, readIfExists } from "../../runtime/reads";
import { lines, sh } from "../../scripts/script";
import { PKI_DIR } from "../../stored/paths";
import { revisionBump } from "./archive-rules";
import type { Attempt, RestoreMember } from "./member";

export interface RestoreContext {
  access: Access;
  cluster: ClusterInputs;
  restore: Restore;
  /** Unset in a new stack. */
  clusterId?: string;
  /** Control planes of earlier runs. */
  known: Machine[];
}

/** `statuses` are those of every control plane, declared or known. */
export type Restoring = RestoreContext & { statuses: MemberStatus[] };

export const labelOf = ({ cluster }: RestoreContext): string => `Cluster "${cluster.name}"`;

/** `revision` is that of the data to restore. */
export const attemptOf = ({ access, restore }: RestoreContext, peers: RestoreMember[], revision: number): Attempt => ({
  id: restore.id,
  token: randomUUID(),
  peers,
  revisionBump: revisionBump(revision, access.task.run.now()),
});

/** A machine that has lost power may boot with its runtime down, or with a clock at which its certificates are not valid. */
export async function checkCanRunPods({ remote }: NodeHost): Promise<void> {
  await remote.run("start containerd", sh`systemctl start containerd`);
  const now = await look(
    remote,
    sh`find ${PKI_DIR}/apiserver.crt -newermt '5 minutes' | grep -q . && date -u '+%F %R'`,
  );
  if (now)
    throw remote.error(
      "cannot be restored",
      `its clock says ${now.trim()} UTC, when its certificates were not yet valid`,
      `Nothing was changed. Set the clock, ${RERUN}`,
    );
  const [certificate] = certificatesIn((await readIfExists(remote, `${PKI_DIR}/apiserver.crt`)) ?? "");
  const clock = new Date(1000 * Number(await remote.run("read its clock", sh`date +%s`)));
  if (certificate && new Date(new X509Certificate(certificate).validTo) < clock)
    throw remote.error(
      "cannot be restored",
      `its clock says ${describeTime(clock.toISOString())}, when its certificates have expired`,
      `Nothing was changed. Set the clock. If it is right, run \`kubeadm certs renew all\` there, ${RERUN}`,
    );
}

/** An etcd member that keeps running beside the restored ones could serve a second copy of the cluster. */
export async function checkOthersAreDown({ remote }: NodeHost, others: string[]): Promise<void> {
  const tries = others.map((ip) => sh`! ${connects(ip, ETCD_PORTS.peer, 2 * remote.task.slowness)} || echo ${ip} &`);
  const running = nonEmptyLines(await remote.run("look for etcd members", lines([...tries, sh`wait`])));
  if (running.length > 0)
    throw remote.error(
      "cannot be restored",
      `etcd runs at ${running.join(", ")}, where it cannot be stopped`,
      `Nothing was changed. List that machine and restore SSH access to it, or switch it off, ${RERUN}`,
    );
}

/**
 * Refuses if the endpoint is the address of a machine that is down. Workers could not reach the restored cluster, and
 * that machine would serve the old one if it came back.
 */
export function checkEndpointIsLeft({ cluster, statuses }: Restoring): void {
  const { host } = internalEndpoint(cluster.endpoint);
  const holders = statuses.filter(({ machine }) => isEndpoint(cluster.endpoint, machine));
  if (holders[0] && holders.every(({ failure }) => failure))
    throw holders[0].remote.error(
      "is down",
      "the cluster's endpoint is its address",
      `Put a new machine at ${host} and change the node's instanceId, ${RERUN}`,
    );
}
