// What a machine knows about itself: who owns it, and whether it is in a cluster.
import { X509Certificate } from "node:crypto";
import { certificatesIn } from "../config/values/credentials";
import type { Machine } from "../config/machine";
import { MANIFESTS_DIR, PKI_DIR, RECORD_DIR } from "../stored/paths";
import type { HostError } from "../errors";
import { belongsTo, type Claimant, type MachineRecord, type MachineState, RECORD_FORMAT } from "../plan/ownership";
import { existingPaths, readIfExists, sha256, writeFile } from "./reads";
import type { Remote } from "./remote";

export const RECORD_FILE = `${RECORD_DIR}/record.json`;
/** There from before an init, join or removal until it has ended. Only a machine marked so is reset unasked. */
export const INCOMPLETE_MARKER = `${RECORD_DIR}/incomplete`;
export const markIncomplete = writeFile({ path: INCOMPLETE_MARKER, content: "" });

/** There from a join until its afterJoin hooks have all run. */
export const AFTER_JOIN_MARKER = `${RECORD_DIR}/after-join`;
const MEMBER_FILES = ["/etc/kubernetes/kubelet.conf", `${MANIFESTS_DIR}/etcd.yaml`];
export const CA_FILE = `${PKI_DIR}/ca.crt`;

export const claimantOf = ({ hostId, identity: { token } }: Machine, nodeId?: string): Claimant => ({
  token,
  hostId,
  nodeId,
});

/** As kubeadm pins it: over the public key. */
export const caHash = (pem: string): string =>
  `sha256:${sha256(new X509Certificate(pem).publicKey.export({ type: "spki", format: "der" }))}`;

function parseRecord(remote: Remote, text: string): MachineRecord {
  let record: MachineRecord;
  try {
    record = JSON.parse(text) as MachineRecord;
  } catch {
    throw remote.error(
      `cannot read ${RECORD_FILE}`,
      "it is not JSON",
      "Undo the edit to it, or restore it from a backup.",
    );
  }
  if (record.format <= RECORD_FORMAT) return record;
  throw remote.error(`cannot read ${RECORD_FILE}`, "a newer release wrote it", "Upgrade pulumi-kubeadm.");
}

function machineStateOf(
  remote: Remote,
  record: string | undefined,
  ca: string | undefined,
  paths: string[],
): MachineState {
  const isMember = MEMBER_FILES.some((path) => paths.includes(path));
  const membership = paths.includes(INCOMPLETE_MARKER) ? "incomplete" : isMember ? "member" : "none";
  // A power cut during an init or join can leave the CA's file empty.
  const [certificate] = membership === "none" ? [] : certificatesIn(ca ?? "");
  return {
    record: record === undefined ? undefined : parseRecord(remote, record),
    membership,
    clusterId: certificate && caHash(certificate),
    isJoinUnfinished: paths.includes(AFTER_JOIN_MARKER),
  };
}

export async function readMachine(remote: Remote): Promise<MachineState> {
  const [record, ca, paths] = await Promise.all([
    readIfExists(remote, RECORD_FILE),
    readIfExists(remote, CA_FILE),
    existingPaths(remote, [INCOMPLETE_MARKER, AFTER_JOIN_MARKER, ...MEMBER_FILES]),
  ]);
  return machineStateOf(remote, record, ca, paths);
}

/** The caller holds the host's lock, and has read the record under it. */
export async function writeRecord(remote: Remote, record: MachineRecord): Promise<void> {
  remote.task.hasChanged = true;
  await remote.run(
    "record its owner",
    writeFile({ path: RECORD_FILE, content: `${JSON.stringify(record, null, 2)}\n` }),
  );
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
