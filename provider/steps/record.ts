// What a machine knows about itself: who owns it, and whether it is in a cluster.
import { X509Certificate } from "node:crypto";
import { PKI_DIR, RECORD_DIR } from "../config/paths";
import { type MachineRecord, RECORD_FORMAT } from "../plan/ownership";
import { gather, sha256, writeFile } from "../ssh/files";
import type { Remote } from "../ssh/remote";
import { sh } from "../ssh/script";

export const RECORD_FILE = `${RECORD_DIR}/record.json`;
/** There from before an init, join or removal until it has ended. Only a machine marked so is reset unasked. */
export const INCOMPLETE_MARKER = `${RECORD_DIR}/incomplete`;
export const markIncomplete = writeFile({ path: INCOMPLETE_MARKER, content: "" });

export interface MachineState {
  record?: MachineRecord;
  membership: "none" | "incomplete" | "member";
  /** The hash of the CA that a member trusts. */
  clusterId?: string;
}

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

export async function readMachine(remote: Remote): Promise<MachineState> {
  const { record, membership, ca } = await gather(remote, {
    record: sh`cat ${RECORD_FILE}`,
    membership: sh`if [ -e ${INCOMPLETE_MARKER} ]; then printf incomplete
      elif [ -e /etc/kubernetes/kubelet.conf ] || [ -e /etc/kubernetes/manifests/etcd.yaml ]; then printf member
      else printf none; fi`,
    ca: sh`cat ${PKI_DIR}/ca.crt`,
  });
  return {
    record: record ? parseRecord(remote, record) : undefined,
    membership: membership as MachineState["membership"],
    clusterId: membership !== "none" && ca ? caHash(ca) : undefined,
  };
}

/** The caller holds the host's lock, and has read the record under it. */
export async function writeRecord(remote: Remote, record: MachineRecord): Promise<void> {
  remote.operation.hasChanged = true;
  await remote.run(
    "record its owner",
    writeFile({ path: RECORD_FILE, content: `${JSON.stringify(record, null, 2)}\n` }),
  );
}
