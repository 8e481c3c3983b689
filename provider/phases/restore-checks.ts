// What both kinds of restore start from.
import { randomUUID } from "node:crypto";
import { ETCD_PORTS } from "../config/values/addresses";
import type { Machine } from "../config/machine";
import type { Restore } from "../config/schema/backup";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { RERUN } from "../errors";
import { revisionBump } from "../plan/archive";
import { nonEmptyLines } from "../runtime/reads";
import { lines, sh } from "../scripts/script";
import type { Access } from "../runtime/access";
import type { FirstControlPlane } from "../operations/init";
import type { MemberStatus } from "../clients/probe-members";
import { connects } from "../components/reachability";
import type { Unpacked } from "../components/backup/archive";
import { type Attempt, type RestoreMember } from "./restore-member";

export interface RestoreContext {
  access: Access;
  cluster: ClusterForControlPlane;
  restore: Restore;
  /** Unset in a new stack. */
  clusterId?: string;
  declared: Machine[];
  /** Control planes of earlier runs. */
  known: Machine[];
  founder: FirstControlPlane;
}

export const labelOf = ({ cluster }: RestoreContext): string => `Cluster "${cluster.name}"`;

export const attemptOf = ({ restore }: RestoreContext, peers: RestoreMember[], { manifest }: Unpacked): Attempt => ({
  id: restore.id,
  token: randomUUID(),
  peers,
  revisionBump: revisionBump(manifest.revision, Date.now()),
});

/** Members that run on beside the restored ones could serve a second copy of the cluster. */
export async function checkOthersAreDown({ remote }: RestoreMember | MemberStatus, others: string[]): Promise<void> {
  const tries = others.map((ip) => sh`! ${connects(ip, ETCD_PORTS.peer, 2)} || echo ${ip} &`);
  const running = nonEmptyLines(await remote.run("look for etcd members", lines([...tries, sh`wait`])));
  if (running.length > 0)
    throw remote.error(
      "cannot be restored",
      `etcd runs at ${running.join(", ")}, where it cannot be stopped`,
      `Nothing was changed. List that machine and restore SSH access to it, or switch it off, ${RERUN}`,
    );
}
