// What a machine knows about itself: who owns it, and whether it is in a cluster.
import { z } from "zod";
import type { Machine } from "../config/machine";
import { certificatesIn } from "../config/values/credentials";
import type { HostError } from "../errors";
import { clusterIdOf } from "../plan/cluster-id";
import { belongsTo, type Claimant, type MachineState } from "../plan/ownership";
import { writeFile } from "../scripts/files";
import { lines, type Script, sh } from "../scripts/script";
import { type MachineRecord, RECORD_FORMAT, recordSchema, recordText } from "../stored/machine-record";
import { AFTER_JOIN_MARKER, CA_FILE, INCOMPLETE_MARKER, MANIFESTS_DIR, RECORD_DIR, RECORD_FILE } from "../stored/paths";
import { existingPaths, readIfExists, readJsonFile } from "./reads";
import type { Remote } from "./remote";

export const markIncomplete = sh`[ -d ${RECORD_DIR} ] || mkdir -p ${RECORD_DIR}; : >${INCOMPLETE_MARKER}; sync ${INCOMPLETE_MARKER} ${RECORD_DIR}`;

const MEMBER_FILES = ["/etc/kubernetes/kubelet.conf", `${MANIFESTS_DIR}/etcd.yaml`];

export const claimantOf = ({ hostId, identity: { token } }: Machine, nodeId?: string): Claimant => ({
  token,
  hostId,
  nodeId,
});

const newerRecord = z.object({ format: z.number().gt(RECORD_FORMAT) });

async function readRecord(remote: Remote): Promise<MachineRecord | undefined> {
  const found = await readJsonFile(
    remote,
    RECORD_FILE,
    z.union([newerRecord.transform(() => "newer" as const), recordSchema]),
  );
  if (found !== "newer") return found;
  throw remote.error(`cannot read ${RECORD_FILE}`, "a newer release wrote it", "Upgrade pulumi-kubeadm.");
}

function machineStateOf(record: MachineRecord | undefined, ca: string | undefined, paths: string[]): MachineState {
  const isMember = MEMBER_FILES.some((path) => paths.includes(path));
  const membership = paths.includes(INCOMPLETE_MARKER) ? "incomplete" : isMember ? "member" : "none";
  // A power cut during an init or join can leave the CA's file empty.
  const [certificate] = membership === "none" ? [] : certificatesIn(ca ?? "");
  return {
    record,
    membership,
    clusterId: certificate && clusterIdOf(certificate),
    isJoinUnfinished: paths.includes(AFTER_JOIN_MARKER),
  };
}

export const readMachine = (remote: Remote): Promise<MachineState> => remote.readOnceWhileLocked(readMachineAnew);

async function readMachineAnew(remote: Remote): Promise<MachineState> {
  const [record, ca, paths] = await Promise.all([
    readRecord(remote),
    readIfExists(remote, CA_FILE),
    existingPaths(remote, [INCOMPLETE_MARKER, AFTER_JOIN_MARKER, ...MEMBER_FILES]),
  ]);
  return machineStateOf(record, ca, paths);
}

/** The caller holds the host's lock, and has read the record under it. `first` runs just before. */
export async function writeRecord(remote: Remote, record: MachineRecord, first?: Script | false): Promise<void> {
  remote.task.hasChanged = true;
  await remote.run("record its owner", lines([first, writeFile({ path: RECORD_FILE, content: recordText(record) })]));
}

/** Rewrites the record of `machine` under the host's lock, unless the machine is someone else's by now. */
export function changeRecord(remote: Remote, machine: Machine, change: Partial<MachineRecord>): Promise<void> {
  return remote.exclusively(async () => {
    const { record } = await readMachine(remote);
    if (belongsTo(record, claimantOf(machine))) await writeRecord(remote, { ...record, ...change });
  });
}

export const otherClusterError = (remote: Remote): HostError =>
  remote.error(
    "is a member of another cluster",
    undefined,
    "If the edit renamed the Cluster or changed its control planes, put that back. Otherwise take this node out of the program, which leaves the machine as it is.",
  );
