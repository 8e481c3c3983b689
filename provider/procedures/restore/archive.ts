// Brings an archive to a machine, and unpacks it there only as far as it proves safe and whole.
import { createReadStream } from "node:fs";
import { parseConfigFile } from "../../config/values/kubernetes-yaml";
import { HostError, messageOf, RERUN } from "../../errors";
import { clusterIdOf } from "../../plan/cluster-id";
import { decrypted } from "../../runtime/age";
import { runJob } from "../../runtime/jobs";
import { gather, nonEmptyLines } from "../../runtime/reads";
import type { Remote } from "../../runtime/remote";
import { PIECE_BYTES, piecesOf, receive } from "../../runtime/transfer";
import { type Script, sh } from "../../scripts/script";
import { ENCRYPTION, MANIFEST, type Manifest, POD_RECORD } from "../../stored/archive";
import { parseJson } from "../../stored/json";
import { RECORD_DIR, RESTORE_DIR } from "../../stored/paths";
import { type PodRecord, podRecordSchema } from "../../stored/pod-record";
import { BadArchive, checkFits, type Destination, MOST_ENTRIES, readManifest, unpackedSize } from "./archive-rules";

export const WORK_DIR = `${RESTORE_DIR}/work`;
export const UNPACKED_DIR = `${WORK_DIR}/files`;
/** Outside `WORK_DIR`, which is emptied for each use of it. */
export const DOWNLOAD = `${RESTORE_DIR}/download`;
const COPY = `${WORK_DIR}/archive.tar.gz`;
const LISTING = `${WORK_DIR}/listing`;
const MOST_TEXT_BYTES = 8 * 2 ** 20;
/** The room that a restore needs: for the unpacked files, and for the database that is made from them. */
export const COPIES = 2.2;

export interface Source {
  /** What the user knows it as. */
  name: string;
  path: string;
  bytes: number;
  /** Unset for the machine that runs Pulumi. */
  holder?: Remote;
  /** Set if it is encrypted: the age keys that may open it. */
  identity?: string;
}

export const discardUnpacked = sh`rm -rf --one-file-system ${WORK_DIR} ${DOWNLOAD}`;

export async function checkRoom(remote: Remote, bytes: number): Promise<void> {
  const free = Number(await remote.run("measure its disk", sh`df -B1 --output=avail ${WORK_DIR} | tail -n 1`));
  if (free < bytes)
    throw remote.error(
      "cannot prepare the restore",
      `${RECORD_DIR} lacks ${Math.ceil(bytes / 2 ** 20)} MiB of room`,
      `Make room, ${RERUN}`,
    );
}

export const emptyWorkDir = (remote: Remote): Promise<string> =>
  remote.run(
    "make room for the restore",
    sh`rm -rf --one-file-system ${WORK_DIR}; umask 077; mkdir -p ${UNPACKED_DIR}`,
  );

async function* opened(pieces: AsyncIterable<Buffer>, identity: string): AsyncGenerator<Buffer> {
  try {
    yield* decrypted(pieces, identity);
  } catch (error) {
    if (error instanceof HostError) throw error;
    // The library's words for a mistyped key may quote that key.
    if (/identity|checksum|letter/i.test(messageOf(error)))
      throw new BadArchive("is encrypted to another key than the one given");
    throw new BadArchive("is damaged or cut short, and cannot be decrypted");
  }
}

async function bring(remote: Remote, { path, bytes, holder, identity }: Source): Promise<string> {
  await emptyWorkDir(remote);
  if (holder === remote && !identity) return path;
  await checkRoom(remote, bytes);
  await remote.task.report(`${remote.label}: receive the archive`);
  const pieces = holder ? piecesOf(holder, path) : createReadStream(path, { highWaterMark: PIECE_BYTES });
  await receive(remote, COPY, identity ? opened(pieces, identity) : pieces);
  return COPY;
}

export interface Unpacked {
  manifest: Manifest;
  /** The text of the archive's EncryptionConfiguration, if there is one. */
  encryption: string;
  /** The text of its ca.crt. */
  ca: string;
  pods: PodRecord;
}

/** Leaves the archive's files in `UNPACKED_DIR`. */
export async function unpack(remote: Remote, path: string, destination: Destination): Promise<Unpacked> {
  const job = { name: "restore", purpose: "unpack the archive" };
  await remote.task.report(`${remote.label}: check the archive`);
  await runJob(remote, {
    ...job,
    script: sh`command -v tar gzip; { tar -tvzPf ${path} --numeric-owner --quoting-style=escape || : >${LISTING}.bad; } | head -n ${MOST_ENTRIES + 1} >${LISTING}`,
  });
  const { listing, isBad } = await gather(remote, { listing: sh`cat ${LISTING}`, isBad: sh`ls ${LISTING}.bad` });
  const size = unpackedSize(nonEmptyLines(listing));
  if (isBad) throw new BadArchive("is cut short, or is no .tar.gz file");
  await checkRoom(remote, size * COPIES);
  await runJob(remote, {
    ...job,
    script: sh`umask 077; cd ${UNPACKED_DIR}; tar -xzf ${path} --no-same-owner --no-same-permissions; rm -f ${COPY}
      find . -type f -exec sha256sum {} + >${LISTING}`,
  });
  const text = (name: string): Script => sh`head -c ${MOST_TEXT_BYTES} ${UNPACKED_DIR}/${name}`;
  const seen = await gather(remote, {
    sums: sh`cat ${LISTING}`,
    manifest: text(MANIFEST),
    ca: text("pki/ca.crt"),
    encryption: text(ENCRYPTION),
    pods: text(POD_RECORD),
  });
  const sums = new Map(nonEmptyLines(seen.sums).map((line) => [line.slice("  ./".length + 64), line.slice(0, 64)]));
  const manifest = readManifest(seen.manifest, sums);
  checkFits({ ...manifest, clusterId: clusterIdOf(seen.ca) }, destination);
  const pods = parseJson(podRecordSchema, seen.pods);
  if (!pods) throw new BadArchive(`is damaged: ${POD_RECORD} cannot be read`);
  if (parseConfigFile(seen.encryption) === undefined) throw new BadArchive(`is damaged: ${ENCRYPTION} is not YAML`);
  return { manifest, encryption: seen.encryption, ca: seen.ca, pods };
}

/** Brings the file to the machine, and gives its path there to `open`. Nothing changes outside `WORK_DIR`. */
export async function stage<T>(remote: Remote, source: Source, open: (path: string) => Promise<T>): Promise<T> {
  try {
    return await open(await bring(remote, source));
  } catch (error) {
    if (!(error instanceof BadArchive)) throw error;
    throw remote.error(
      `cannot restore ${source.name}`,
      `it ${error.message}`,
      `Nothing was changed. Give restore.from another archive, ${RERUN}`,
    );
  }
}
