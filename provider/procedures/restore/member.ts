// One control plane's part in a restore.
import { manifestPath, type PodState, readPods } from "../../components/static-pod-rendering";
import { awaited } from "../../components/static-pods";
import { ENCRYPTION_FLAG } from "../../config/flag-rules";
import { containerOf, flagValueIn, hostPathOf } from "../../config/render/static-pod";
import { apiPortOf, ETCD_PORTS } from "../../config/values/addresses";
import { POD_COMPONENTS, POD_NAMES, type PodComponent } from "../../config/values/components";
import { RERUN } from "../../errors";
import { kmsSockets, parseEncryption } from "../../plan/encryption";
import type { NodeHost } from "../../runtime/access";
import { runJob } from "../../runtime/jobs";
import { awaitPod } from "../../runtime/probes";
import { readIfExists } from "../../runtime/reads";
import { begin } from "../../runtime/step";
import { writeChanged } from "../../scripts/files";
import { functionsOf, lines, type Script, sh } from "../../scripts/script";
import { SNAPSHOT } from "../../stored/archive";
import { ENCRYPTION_FILE } from "../../stored/credentials";
import { MANIFESTS_DIR } from "../../stored/paths";
import type { RestoreRecord } from "../../stored/restore-record";
import type { StaticPod } from "../../stored/static-pod";
import { encryptionFile } from "../credentials/secret-encryption";
import { withArchivedKeys } from "../credentials/secret-keys";
import { type Unpacked, UNPACKED_DIR } from "./archive";
import { missingKeys } from "./archive-rules";
import { mark, parkedForRestore, restoreMarker, type RestoreStage } from "./record";

export interface RestoreMember extends NodeHost {
  pods: PodState["live"];
}

/** One attempt at a restore. The token is etcd's cluster token, so members of two attempts can never talk to each other. */
export interface Attempt {
  id: string;
  token: string;
  peers: RestoreMember[];
  revisionBump: number;
}

export async function readRestoreMember(
  controlPlane: NodeHost,
  id: string,
): Promise<RestoreMember & Record<RestoreStage, string>> {
  const read = async (stage: RestoreStage): Promise<string> =>
    (await readIfExists(controlPlane.remote, restoreMarker(id, stage))) ?? "";
  const [{ live }, swapped, started, done] = await Promise.all([
    readPods(controlPlane.remote, parkedForRestore),
    read("swapped"),
    read("started"),
    read("done"),
  ]);
  return { ...controlPlane, pods: live, swapped, started, done };
}

export function etcdOf({ remote, pods: { etcd } }: RestoreMember): {
  pod: StaticPod;
  dataDir: string;
  name: string;
  url: string;
} {
  const [path, name, url] = ["data-dir", "name", "initial-advertise-peer-urls"].map(
    (flag) => etcd && flagValueIn(etcd, flag),
  );
  const dataDir = path && hostPathOf(etcd!, path);
  if (dataDir && name && url && !flagValueIn(etcd!, "wal-dir")) return { pod: etcd!, dataDir, name, url };
  const because = `${manifestPath("etcd")} is missing, or does not keep all of etcd's data in one folder of the machine`;
  throw remote.error("cannot be restored", because, `Fix it, or replace the machine, ${RERUN}`);
}

/** The machine's path of the API server's EncryptionConfiguration, if it has one. */
export function encryptionFileOf({ pods: { apiServer } }: RestoreMember): string | undefined {
  const path = apiServer && flagValueIn(apiServer, ENCRYPTION_FLAG);
  return path && hostPathOf(apiServer, path);
}

/** Refuses a backup whose data needs an encryption key that this control plane lacks. */
export async function checkKeys(member: RestoreMember, { encryption }: Unpacked): Promise<void> {
  const { remote } = member;
  const file = encryptionFileOf(member);
  // Our own file gets the archive's keys as the data is swapped.
  if (file === ENCRYPTION_FILE && !kmsSockets(parseEncryption(encryption) ?? []).length) return;
  const missing = missingKeys(encryption, file ? ((await readIfExists(remote, file)) ?? "") : "");
  if (missing.length > 0)
    throw remote.error(
      "could not decrypt the archive's data",
      `its --${ENCRYPTION_FLAG} lacks the key ${missing.join(", ")}`,
      `Nothing was stopped. Take that from encryption.yaml in the archive. Add it in the program, and by hand to ${file ?? "that flag's file"} on each control plane that has run, ${RERUN}`,
    );
}

/** Lets the API server of `encryptSecrets` read the archive's data too. The keys go again once that is rewritten. */
export async function addArchivedKeys({ remote }: RestoreMember, archived: string): Promise<Script | undefined> {
  const [own, theirs] = [await readIfExists(remote, ENCRYPTION_FILE), archived].map((text) =>
    parseEncryption(text ?? ""),
  );
  return own && theirs && writeChanged([encryptionFile(withArchivedKeys(own, theirs))]);
}

/** Builds the member's new data beside the data in use, so that a rename can swap the two. */
export function buildData(member: RestoreMember, { token, peers, revisionBump }: Attempt): Script {
  const { pod, dataDir, name, url } = etcdOf(member);
  const cluster = peers.map(etcdOf).map((peer) => `${peer.name}=${peer.url}`);
  return sh`${functionsOf("etcd-tools")}
    mkdir -p -m 700 ${dataDir}; rm -rf --one-file-system ${dataDir}/restored
    etcd_utility ${containerOf(pod).image} ${UNPACKED_DIR} ${dataDir} \
      snapshot restore ${UNPACKED_DIR}/${SNAPSHOT} --data-dir ${dataDir}/restored --name ${name} --initial-advertise-peer-urls ${url} \
      --initial-cluster ${cluster.join(",")} --initial-cluster-token ${token} --bump-revision ${revisionBump} --mark-compacted`;
}

/**
 * `formerData` is the folder for the data from before the restore. A later try finds that folder there, even if there was no
 * such data, and so never takes an earlier try's data for it.
 */
export const swapData = (
  member: RestoreMember,
  attempt: Attempt,
  formerData = "",
): Script => sh`(cd ${etcdOf(member).dataDir}
  aside=${formerData}
  [ -n "$aside" ] && [ ! -e "$aside" ] || aside="before-restore-$(date -u +%Y%m%dT%H%M%SZ)-replaced"
  if [ -e member ]; then mv -T member "$aside"; elif [ "$aside" = ${formerData} ]; then mkdir "$aside"; fi
  mv restored/member member; rmdir restored; sync -f .)
  ${mark(attempt, "swapped")}`;

/** No etcd has started on the restored data, so deleting that loses nothing. */
export const swapDataBack = (
  member: RestoreMember,
  { id }: RestoreRecord,
  formerData: string,
): Script => sh`(cd ${etcdOf(member).dataDir}
  if [ -d ${formerData} ]; then
    [ -d ${formerData}/snap ] || { echo 'It had no data before the restore.'; exit 1; }
    rm -rf --one-file-system member; mv -T ${formerData} member
  fi
  rm -rf --one-file-system restored; sync -f .)
  rm -f ${restoreMarker(id, "swapped")}`;

/** The kubelet starts afresh, and so forgets the back-off of components that have crashed for want of a quorum. */
export async function stopPods({ remote, machine }: RestoreMember): Promise<void> {
  await begin(remote, "stop etcd and the control plane");
  const ports = [...Object.values(ETCD_PORTS), apiPortOf(machine.identity), 10257, 10259]
    .map((port) => `sport = :${port}`)
    .join(" or ");
  await runJob(remote, {
    name: "restore",
    purpose: "stop etcd and the control plane",
    script: lines([
      functionsOf("control-plane-stop"),
      sh`systemctl stop kubelet`,
      ...POD_COMPONENTS.map(
        (component) =>
          sh`[ ! -e ${manifestPath(component)} ] || mv ${manifestPath(component)} ${parkedForRestore(component)}`,
      ),
      sh`sync ${MANIFESTS_DIR}; stop_control_plane ${machine.identity.nodeName} ${ports}; systemctl start kubelet`,
    ]),
  });
}

/** Without an `attempt`, they start on the data that they had. */
export async function startPods(
  { remote, pods }: RestoreMember,
  attempt?: Pick<Attempt, "id" | "token">,
): Promise<void> {
  await begin(remote, "start etcd and the control plane");
  const start = (component: PodComponent): Script =>
    sh`[ ! -e ${parkedForRestore(component)} ] || mv ${parkedForRestore(component)} ${manifestPath(component)}`;
  const wait = (component: PodComponent): Script | undefined =>
    pods[component] &&
    sh`(${awaitPod(awaited(remote, component, pods[component]))}) || { echo ${`${POD_NAMES[component]} did not come up. See its log in /var/log/pods.`}; exit 1; }`;
  await runJob(remote, {
    name: "restore",
    purpose: `start the ${attempt ? "restored " : ""}control plane`,
    next: `Fix the cause, ${RERUN} To try another archive, give restore a new id too.`,
    script: lines([
      attempt && mark(attempt, "started"),
      ...POD_COMPONENTS.map(start),
      sh`systemctl start kubelet`,
      wait("etcd"),
      wait("apiServer"),
    ]),
  });
}
