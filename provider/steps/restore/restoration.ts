// What both kinds of restore start from.
import { randomUUID } from "node:crypto";
import { ETCD_PORTS } from "../../config/addresses";
import type { Machine } from "../../config/machine";
import type { Restore } from "../../config/schema/backup";
import type { ControlPlaneView } from "../../config/views";
import { RERUN } from "../../errors";
import { revisionBump } from "../../plan/archive";
import { nonEmptyLines } from "../../ssh/files";
import { lines, sh } from "../../ssh/script";
import type { Access } from "../access";
import type { Founder } from "../cluster/found";
import type { Sighting } from "../cluster/survey";
import { connects } from "../node/reachability";
import type { Unpacked } from "./archive";
import { type Attempt, type Participant } from "./member";

export interface Restoration {
  access: Access;
  cluster: ControlPlaneView;
  restore: Restore;
  /** Unset in a new stack. */
  clusterId?: string;
  declared: Machine[];
  /** Control planes of earlier runs. */
  known: Machine[];
  founder: Founder;
}

export const labelOf = ({ cluster }: Restoration): string => `Cluster "${cluster.name}"`;

export const attemptOf = ({ restore }: Restoration, peers: Participant[], { manifest }: Unpacked): Attempt => ({
  id: restore.id,
  token: randomUUID(),
  peers,
  revisionBump: revisionBump(manifest.revision, Date.now()),
});

/** Members that run on beside the restored ones could serve a second copy of the cluster. */
export async function checkOthersAreDown({ remote }: Participant | Sighting, others: string[]): Promise<void> {
  const tries = others.map((ip) => sh`! ${connects(ip, ETCD_PORTS.peer, 2)} || echo ${ip} &`);
  const running = nonEmptyLines(await remote.run("look for etcd members", lines([...tries, sh`wait`])));
  if (running.length > 0)
    throw remote.error(
      "cannot be restored",
      `etcd runs at ${running.join(", ")}, where it cannot be stopped`,
      `Nothing was changed. List that machine and restore SSH access to it, or switch it off, ${RERUN}`,
    );
}
