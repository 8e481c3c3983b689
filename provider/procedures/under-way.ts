// The one reader of what is unfinished on the control planes. It needs no API.
import { ControlPlanes } from "../clients/control-planes";
import { Etcd, isOwnEtcdHealthy } from "../clients/etcd";
import { probeMembers } from "../clients/probe-members";
import { readCredentialRecord } from "../components/credential-record";
import { manifestPath } from "../components/static-pod-rendering";
import { distinctMachines, type Machine } from "../config/machine";
import { certificatesIn } from "../config/values/credentials";
import { mapValues, unique } from "../config/values/objects";
import { versionIn } from "../config/values/versions";
import { orIfHostError } from "../errors";
import { caHash, clusterIdOf } from "../plan/cluster-id";
import { type EncryptionRules, parseEncryption } from "../plan/encryption";
import { type Access, type NodeHost, remoteOf } from "../runtime/access";
import { onEach, together } from "../runtime/concurrency";
import { existingPaths, readIfExists, readJsonFile } from "../runtime/reads";
import { UNDO_SCRIPT } from "../runtime/transaction";
import { type CredentialRecord, ENCRYPTION_FILE } from "../stored/credentials";
import { type EndpointMoveRecord, endpointMoveSchema } from "../stored/endpoint-move";
import { EMULATED } from "../stored/names";
import { CA_FILE, ENDPOINT_MOVE_FILE, HOST_ETCD_FILE } from "../stored/paths";
import type { RestoreRecord } from "../stored/restore-record";
import type { Asked } from "./procedure";
import { parkedForRestore, readRestoreRecord, restoreMarker } from "./restore/record";

export interface ObservedControlPlane {
  machine: Machine;
  /** What its API server acts as, and the release of its image. Unset if it has no manifest. */
  version?: string;
  binaryVersion?: string;
  hasEtcdPod: boolean;
  /** It was adopted with `etcd.hostService`, and has not left that service. */
  hasHostEtcd: boolean;
  /** A transaction was cut short, as by a power cut, and has yet to be undone. */
  hasCutTransaction: boolean;
  isStoppedByRestore: boolean;
  restore?: RestoreRecord & { hasStarted: boolean };
  /** It has done the restore that the program names. */
  hasDoneAskedRestore: boolean;
  move?: EndpointMoveRecord;
  credentials: CredentialRecord;
  /** Those of `encryptSecrets`. Unset if the file is missing or damaged. */
  encryptionRules?: EncryptionRules;
  /** Of the CA that signs. */
  caHash?: string;
  clusterId?: string;
}

export async function observeControlPlane(
  { remote, machine }: NodeHost,
  { restore: asked }: Asked,
): Promise<ObservedControlPlane> {
  const paths = {
    hasEtcdPod: manifestPath("etcd"),
    hasCutTransaction: UNDO_SCRIPT,
    isStoppedByRestore: parkedForRestore("etcd"),
    hasDoneAskedRestore: restoreMarker(asked?.id ?? "", "done"),
  };
  const [existing, manifest, parkedManifest, restore, move, credentials, encryption, ca, hostEtcd] = await together(
    existingPaths(remote, Object.values(paths)),
    readIfExists(remote, manifestPath("apiServer")),
    readIfExists(remote, parkedForRestore("apiServer")),
    readRestoreRecord(remote),
    readJsonFile(remote, ENDPOINT_MOVE_FILE, endpointMoveSchema),
    readCredentialRecord(remote),
    readIfExists(remote, ENCRYPTION_FILE),
    readIfExists(remote, CA_FILE),
    readIfExists(remote, HOST_ETCD_FILE),
  );
  // The manifest is not parsed, since a run must be able to mend one that is damaged.
  const versionAfter = (pattern: string): string | undefined =>
    versionIn(new RegExp(`${pattern}(\\S+)`).exec(manifest ?? parkedManifest ?? "")?.[1] ?? "");
  const [signer] = certificatesIn(ca ?? "");
  return {
    machine,
    ...(mapValues(paths, (path) => existing.includes(path)) as Record<keyof typeof paths, boolean>),
    version: versionAfter(`${EMULATED}\\W+value\\W+`) ?? versionAfter("kube-apiserver:"),
    binaryVersion: versionAfter("kube-apiserver:"),
    // The move into a static pod empties the file.
    hasHostEtcd: !!hostEtcd,
    restore,
    move,
    credentials,
    encryptionRules: encryption === undefined ? undefined : parseEncryption(encryption),
    caHash: signer && caHash(signer),
    clusterId: signer && clusterIdOf(signer),
  };
}

/**
 * Those of `machines` that answer, and are members. One that is being adopted has no procedure of this stack's, and
 * counts only `withAdopted`. One that is `leaving` may be so because it cannot be read, which is then no error.
 */
export async function observeControlPlanes(
  access: Access,
  asked: Asked,
  declared: Machine[],
  leaving: Machine[] = [],
  { withAdopted = false } = {},
): Promise<ObservedControlPlane[]> {
  const observe = async (machine: Machine): Promise<ObservedControlPlane[]> => {
    const members = (await probeMembers(access, [machine])).filter(
      ({ membership, record }) => membership === "member" && (withAdopted || !record?.adoption),
    );
    return onEach(members, (member) => observeControlPlane(member, asked));
  };
  const found = await onEach(distinctMachines([...declared, ...leaving]), (machine) =>
    observe(machine).catch(declared.includes(machine) ? undefined : orIfHostError([])),
  );
  return found.flat();
}

/** The program names a restore that none of the control planes has done. */
export const awaitsRestore = (controlPlanes: ObservedControlPlane[], { restore }: Pick<Asked, "restore">): boolean =>
  !!restore && controlPlanes.length > 0 && !controlPlanes.some(({ hasDoneAskedRestore }) => hasDoneAskedRestore);

export const revokedOn = (controlPlanes: Pick<ObservedControlPlane, "credentials">[]): string[] =>
  unique(controlPlanes.flatMap(({ credentials }) => credentials.revoked ?? []));

/** One that missed a restore has the files of a cluster that is gone. Its node's own update has it join afresh. */
export async function withoutExpelled(
  access: Access,
  clusterName: string,
  controlPlanes: ObservedControlPlane[],
): Promise<ObservedControlPlane[]> {
  const all = new ControlPlanes(
    access,
    clusterName,
    controlPlanes.map(({ machine }) => machine),
  );
  const isExpelled = async ({ machine, hasEtcdPod, restore }: ObservedControlPlane): Promise<boolean> =>
    controlPlanes.length > 1 &&
    hasEtcdPod &&
    !restore &&
    !(await isOwnEtcdHealthy({ remote: remoteOf(access, machine), machine })) &&
    new Etcd(all.without(machine)).lacksMember(machine.identity.nodeIp);
  const verdicts = await onEach(controlPlanes, (one) => isExpelled(one).catch(orIfHostError(false)));
  return controlPlanes.filter((_, index) => !verdicts[index]);
}
