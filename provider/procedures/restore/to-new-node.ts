// A restore onto a new machine, when no control plane is left.
import { z } from "zod";
import { askAsKubelet } from "../../clients/kubelet-api";
import type { NodeContext } from "../../clients/node-context";
import { isIssuedBy } from "../../clients/x509";
import { archiveStem } from "../../components/backup/script";
import { installOffsitePrograms, listStore } from "../../components/backup/store";
import {
  credentialRecordFile,
  readSharedFiles,
  recordAmong,
  type SharedFiles,
} from "../../components/credential-record";
import type { ClusterInputs } from "../../config/cluster-inputs";
import { nodeIps } from "../../config/machine";
import type { ClusterForControlPlane } from "../../config/resource-inputs";
import { certificatesIn } from "../../config/values/credentials";
import { causeOf, HostError, RERUN } from "../../errors";
import { checkSameSettings } from "../../phases/existing-cluster";
import { firstControlPlaneContext, initialize } from "../../phases/init";
import { parseArchiveNames } from "../../plan/archives";
import { caHash } from "../../plan/cluster-id";
import { someOf } from "../../plan/summary";
import { machinesIn } from "../../runtime/access";
import { onEach, together } from "../../runtime/concurrency";
import { operation } from "../../runtime/operation";
import { readIfExists } from "../../runtime/reads";
import { converge } from "../../runtime/step";
import { lines, sh } from "../../scripts/script";
import { AUTHORITIES } from "../../stored/archive";
import { CREDENTIAL_RECORD_FILE, ENCRYPTION_FILE } from "../../stored/credentials";
import { CA_FILE, KUBELET_CERTIFICATE, PKI_DIR } from "../../stored/paths";
import { withRotationsDone } from "../credentials/staged-rotation";
import { findWorkers } from "../workers";
import { stage, unpack, type Unpacked, UNPACKED_DIR } from "./archive";
import { BadArchive } from "./archive-rules";
import { attemptOf, checkOthersAreDown, type Restoring } from "./checks";
import { buildData, checkKeys, swapData } from "./member";
import { isPlainSnapshot } from "./plain-snapshot";
import { mark, recordOfRestore, writeRestoreRecord } from "./record";
import { findArchive, warnOfChoice } from "./source";
import { noSurvivorError } from "./survivor";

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
  const { cluster, clusterId, restore, node } = context;
  if (restore.from.survivor) throw noSurvivorError(context, "none of its control planes answers as a member");
  const source = await findArchive(context, node.remote);
  const destination = { clusterId, version: cluster.version, etcdImageTag: cluster.etcd.imageTag };
  const unpacked = await stage(node.remote, source, async (path) => {
    if (await isPlainSnapshot(node.remote, path))
      throw new BadArchive("is a plain snapshot, which lacks the CAs that a new control plane needs");
    return unpack(node.remote, path, destination);
  });
  const configuration = { ...unpacked.pods.configuration, kubernetesVersion: cluster.version };
  checkSameSettings(`The backup ${source.name}`, configuration, cluster, node.machine, true);
  await warnOfChoice(context, source);
  return { unpacked };
}

/** A new stack does not know the old control planes. It must not take the workers away from ones that run. */
async function checkWorkersHaveNoApi({
  access,
  cluster,
  clusterId,
  statuses,
  node,
  unpacked,
}: OnNewNode & { unpacked: Unpacked }): Promise<void> {
  // What an earlier try has started may answer at the old endpoint.
  const isRetry = statuses.some(({ machine, membership }) => machine === node.machine && membership === "incomplete");
  if (clusterId) return;
  const { workers, foreign } = await findWorkers(access.task, cluster.name, unpacked.manifest.clusterId);
  if (foreign.length > 0)
    throw new HostError(`Cluster "${cluster.name}"`, {
      problem: "cannot be restored",
      because: `the archive is of another cluster than ${someOf(foreign)}`,
      next: `The cluster was not changed. Give restore.from an archive of the workers' cluster, ${RERUN}`,
    });
  if (isRetry) return;
  await onEach(workers, async ({ remote }) => {
    if (!((await askAsKubelet(remote, "/version", z.unknown())) instanceof HostError))
      throw remote.error(
        "is a worker of a cluster that still runs",
        "its API server answers",
        `The cluster was not changed. To take it over, list its control planes and remove restore. To replace it, switch those off, ${RERUN}`,
      );
  });
}

/** A copy has its original's id. In one place in the store, each would prune the other's archives, and might restore them. */
async function checkStoreIsItsOwn({
  cluster,
  clusterId,
  node,
  unpacked,
}: OnNewNode & { unpacked: Unpacked }): Promise<void> {
  const { s3 } = cluster.backup || {};
  if (clusterId || cluster.adopt || !s3) return;
  await converge(node.remote, [installOffsitePrograms(node.remote, { s3 })]);
  const idStart = archiveStem(unpacked.manifest.clusterId, "");
  if (parseArchiveNames(await listStore(node.remote, s3)).some(({ stem }) => stem.startsWith(idStart)))
    throw new HostError(`Cluster "${cluster.name}"`, {
      problem: "cannot be restored",
      because: "backup.s3 holds the archives of the original, which a copy would mix with its own",
      next: `If it takes the original's place, set adopt: true. For a copy, give backup.s3 another prefix, and a restore.from.s3 the original's as its prefix, ${RERUN}`,
    });
}

/** The new control plane would have the archive's CA, which workers have dropped if it was rotated since. */
async function checkWorkersTrustIt({
  access: { task },
  cluster,
  unpacked,
}: OnNewNode & { unpacked: Unpacked }): Promise<void> {
  const archived = caHash(unpacked.ca);
  const { workers } = await findWorkers(task, cluster.name, unpacked.manifest.clusterId);
  await onEach(workers, async ({ remote }) => {
    const [trusted = "", client = ""] = await together(
      readIfExists(remote, CA_FILE),
      readIfExists(remote, KUBELET_CERTIFICATE),
    );
    const cas = certificatesIn(trusted);
    const [own] = certificatesIn(client);
    if (!cas.some((ca) => caHash(ca) === archived && (cas.length === 1 || !own || isIssuedBy(own, ca))))
      throw remote.error(
        "could not join the restored cluster",
        "the archive is from before rotate.ca, and this worker has the later CA",
        "Nothing was changed. Restore a backup from after the rotation. Or take the workers out of the program for this run, and put them back in the next.",
      );
  });
}

/** The backup after a rotation is taken before that is recorded as done. One that the program still names ends by itself. */
export function withoutEndedRotations(shared: SharedFiles, rotate: ClusterInputs["rotate"]): SharedFiles {
  const record = recordAmong(shared);
  const ended = (["ca", "serviceAccountKey"] as const).flatMap((kind) =>
    record[kind]?.stage === "drop" && !rotate?.[kind] ? record[kind].id : [],
  );
  if (ended.length === 0) return shared;
  return { ...shared, [CREDENTIAL_RECORD_FILE]: credentialRecordFile(withRotationsDone(record, ended)).content };
}

/** An archive from before `encryptSecrets` took a file over has that file's keys. */
async function archivedSharedFiles({
  node,
  cluster,
  unpacked,
}: OnNewNode & { unpacked: Unpacked }): Promise<SharedFiles> {
  const shared = withoutEndedRotations(await readSharedFiles(node.remote, `${UNPACKED_DIR}/pki`), cluster.rotate);
  if (!cluster.encryptSecrets || !unpacked.encryption || shared[ENCRYPTION_FILE]) return shared;
  const { content } = credentialRecordFile({ ...recordAmong(shared), isEncrypting: true });
  return { ...shared, [CREDENTIAL_RECORD_FILE]: content, [ENCRYPTION_FILE]: unpacked.encryption };
}

/**
 * kubeadm keeps the CA and etcd data that it finds. The skipped phases would create objects that the backup has
 * already.
 */
async function initOnRestoredData(context: OnNewNode & { unpacked: Unpacked }): Promise<unknown> {
  const { node, unpacked } = context;
  const { inherited } = unpacked.pods;
  return initialize(node, {
    inherited: inherited && { configuration: inherited.configuration },
    shared: await archivedSharedFiles(context),
    skipPhases: ["upload-config", "bootstrap-token", "addon"],
    async prepare(rendered) {
      const member = { ...node, pods: Object.fromEntries(rendered.map(({ component, pod }) => [component, pod])) };
      const attempt = attemptOf(context, [member], unpacked.manifest.revision);
      await checkKeys(member, unpacked);
      return lines([
        ...AUTHORITIES.map(
          (name) =>
            sh`install -D -m ${name.endsWith(".crt") ? "644" : "600"} ${UNPACKED_DIR}/pki/${name} ${PKI_DIR}/${name}`,
        ),
        buildData(member, attempt),
        swapData(member, attempt),
        writeRestoreRecord(recordOfRestore(context.restore, [node])),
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
  .phase("check that the workers' cluster is down", checkWorkersHaveNoApi)
  .phase("check that it will not share a store with its original", checkStoreIsItsOwn)
  .phase("check that the workers trust its CA", checkWorkersTrustIt)
  .phase("kubeadm init, with the archive's keys and data", initOnRestoredData)
  .find("count it as the one member", ({ node }) => ({ members: [{ ...node, pods: {} }] }));
