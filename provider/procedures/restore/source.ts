// Finds the file to restore: on the machine that runs Pulumi, on a control plane, or in an S3 store.
import { closeSync, openSync, readSync, statSync } from "node:fs";
import { homedir } from "node:os";
import { posix, resolve } from "node:path";
import { constants, gunzipSync } from "node:zlib";
import type { MemberStatus } from "../../clients/probe-members";
import { archiveStem } from "../../components/backup/script";
import { inStore, installOffsitePrograms, listStore } from "../../components/backup/store";
import type { StoredBackup } from "../../config/backup";
import type { Machine } from "../../config/machine";
import type { Restore, S3Store } from "../../config/schema/backup";
import { causeOf, HostError, RERUN } from "../../errors";
import { latestArchive } from "../../plan/archives";
import { AGE_MAGIC } from "../../runtime/age";
import { runJob } from "../../runtime/jobs";
import type { Remote } from "../../runtime/remote";
import { converge } from "../../runtime/step";
import { sh } from "../../scripts/script";
import { reveal } from "../../ssh/reveal";
import { checkRoom, DOWNLOAD, emptyWorkDir, type Source } from "./archive";

export interface Search {
  cluster: { name: string; backup?: StoredBackup };
  /** Unset in a new stack. */
  clusterId?: string;
  restore: Omit<Restore, "id">;
  statuses: Pick<MemberStatus, "machine" | "remote" | "failure">[];
}

type Found = Omit<Source, "identity"> & { isEncrypted: boolean };

export const isCalled = ({ name, identity }: Machine, given: string): boolean =>
  [name, identity.nodeName].includes(given);

const missing = ({ cluster }: Search, because: string): HostError =>
  new HostError(`Cluster "${cluster.name}"`, {
    problem: "cannot find the archive",
    because,
    next: `Correct restore.from, ${RERUN}`,
  });

const resolveLocal = (path: string): string => resolve(path.replace(/^~(?=[/\\])/, homedir()));

function startOf(path: string, bytes: number): Buffer {
  const [file, buffer] = [openSync(path, "r"), Buffer.alloc(bytes)];
  try {
    return buffer.subarray(0, readSync(file, buffer));
  } finally {
    closeSync(file);
  }
}

/** For a preview. An archive begins with its manifest. Whatever is wrong with the file, the run says so. */
export function localArchiveTime(localPath: string): string | undefined {
  try {
    const start = gunzipSync(startOf(resolveLocal(localPath), 4096), { finishFlush: constants.Z_SYNC_FLUSH });
    return /"createdAt": "([\dT:-]+Z)"/.exec(start.toString())?.[1];
  } catch {
    return undefined;
  }
}

function findLocal(search: Search, localPath: string): Found {
  const path = resolveLocal(localPath);
  const found = statSync(path, { throwIfNoEntry: false });
  if (!found?.isFile()) throw missing(search, `${path} is no file on the machine that runs Pulumi`);
  return { name: path, path, bytes: found.size, isEncrypted: startOf(path, AGE_MAGIC.length).toString() === AGE_MAGIC };
}

async function fileOn(holder: Remote, path: string): Promise<Found | undefined> {
  const { code, stdout } = await holder.attempt(
    sh`test -f ${path}; stat -Lc %s ${path}; head -c ${AGE_MAGIC.length} ${path} | grep -aF ${AGE_MAGIC} || true`,
  );
  return code === 0
    ? { name: path, path, bytes: parseInt(stdout), holder, isEncrypted: stdout.includes(AGE_MAGIC) }
    : undefined;
}

async function findOnControlPlane(search: Search, hostPath: string, node?: string): Promise<Found> {
  const named = search.statuses.filter(({ machine }) => !node || isCalled(machine, node));
  if (named.length === 0) throw missing(search, `no control plane is called "${node}"`);
  for (const { remote } of named.filter(({ failure }) => !failure)) {
    const found = await fileOn(remote, hostPath);
    if (found) return found;
  }
  const causes = named.map(
    ({ remote, failure }) => `  - ${remote.label}: ${failure ? causeOf(failure) : `has no file ${hostPath}`}\n`,
  );
  throw missing(search, causes.join(""));
}

/** `wanted` may be an object's name, its whole key or its URL. */
async function download(search: Search, s3: S3Store, wanted: string, remote: Remote): Promise<Found> {
  await converge(remote, [installOffsitePrograms(remote, { s3 })]);
  const [names, place] = [await listStore(remote, s3), posix.join(s3.bucket, s3.prefix ?? "")];
  const idStart = search.clusterId && archiveStem(search.clusterId, "");
  const latest = wanted === "latest" && latestArchive(names, remote.task.run.now(), idStart);
  if (typeof latest === "string") throw missing(search, `in ${place}, ${latest}`);
  const name = latest ? latest.name : posix.basename(wanted);
  if (!names.includes(name)) throw missing(search, `${place} has no object ${name}`);
  const [purpose, object] = [`download ${name}`, sh`"$(in_store ${name})"`];
  await emptyWorkDir(remote);
  await checkRoom(
    remote,
    Number(await remote.run(purpose, inStore(remote, s3, sh`with_store lsf --format s ${object}`))),
  );
  await remote.task.report(`${remote.label}: ${purpose}`);
  const script = inStore(remote, s3, sh`umask 077; rm -f ${DOWNLOAD}; with_store copyto ${object} ${DOWNLOAD}`);
  await runJob(remote, { name: "restore", purpose, script });
  const found = await fileOn(remote, DOWNLOAD);
  if (!found) throw missing(search, `${name} has just left ${place}`);
  return { ...found, name };
}

/** `downloader` is the control plane that fetches an archive from a store. */
export async function findArchive(search: Search, downloader: Remote): Promise<Source> {
  const { from, identity } = search.restore;
  const store = (search.cluster.backup || {}).s3;
  if (from.s3 && !store) throw missing(search, "the cluster has no backup.s3");
  const { isEncrypted, ...source } = from.localPath
    ? findLocal(search, from.localPath)
    : await (from.s3
        ? download(search, { ...store!, prefix: from.prefix ?? store!.prefix }, from.s3, downloader)
        : findOnControlPlane(search, from.hostPath!, from.node));
  if (!isEncrypted) return source;
  const key = reveal(downloader.task.run.secrets, downloader.label, "restore.identity", identity);
  if (key?.includes("AGE-SECRET-KEY-")) return { ...source, identity: key };
  throw new HostError(`Cluster "${search.cluster.name}"`, {
    problem: `cannot open ${source.name}`,
    because: `it is encrypted, and ${key ? "restore.identity holds no age key" : "no key was given"}`,
    next: `Nothing was changed. Give restore.identity the text of the key's file, ${RERUN}`,
  });
}

/** A preview cannot know which archive is the latest. */
export async function warnOfChoice({ restore }: Search, { name, holder }: Source): Promise<void> {
  if (restore.from.s3 === "latest") await holder?.task.warn(`The latest archive is ${name}.`);
}
