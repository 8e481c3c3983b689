// Whether a backup archive may be restored.
import { parseDocument } from "yaml";
import { parseConfigFile } from "../../config/values/kubernetes-yaml";
import { isBag } from "../../config/values/objects";
import { isMinorBefore, minorOf } from "../../config/values/versions";
import { etcdSeries } from "../../plan/upgrade";
import {
  ARCHIVE_FORMAT,
  AUTHORITIES,
  type Manifest,
  MANIFEST,
  manifestSchema,
  POD_RECORD,
  SAFE_PATH,
  SNAPSHOT,
} from "../../stored/archive";

export const MOST_ENTRIES = 2000;

/** An archive that cannot be restored. The message is worded to follow "it". */
export class BadArchive extends Error {}

/** Checks the lines of `tar -tv` before anything is unpacked, and returns the unpacked size in bytes. */
export function unpackedSize(listing: string[]): number {
  if (listing.length > MOST_ENTRIES) throw new BadArchive(`has over ${MOST_ENTRIES} entries`);
  return listing.reduce((sum, line) => {
    const [, type, size, name = line] = /^(.)\S+ \S+ +([\d,]+) \S+ \S+ (.*)$/.exec(line) ?? [];
    // An archive that was repacked from inside its directory has "./" prefixes.
    const path = name.replace(/^\.\//, "").replace(/(?<=.)\/$/, "");
    const isSafe = new RegExp(SAFE_PATH).test(path) || (type === "d" && path === "");
    if (!isSafe || (type !== "-" && type !== "d"))
      throw new BadArchive(`holds "${name.slice(0, 200)}", which is no plain file inside it`);
    return sum + Number(size);
  }, 0);
}

/** `checksums` are those of the unpacked files, by path. */
export function readManifest(text: string, checksums: Map<string, string>): Manifest {
  const content: unknown = parseDocument(text).toJS();
  if (isBag(content) && Number(content.format) > ARCHIVE_FORMAT)
    throw new BadArchive("was made by a newer release of pulumi-kubeadm, so upgrade the package");
  const { data } = manifestSchema.safeParse(content);
  if (!data) throw new BadArchive(`has no ${MANIFEST} of a backup`);
  const needed = [SNAPSHOT, POD_RECORD, ...AUTHORITIES.map((name) => `pki/${name}`), ...Object.keys(data.sha256)];
  const bad = needed.find((path) => !checksums.has(path) || checksums.get(path) !== data.sha256[path]);
  if (bad) throw new BadArchive(checksums.has(bad) ? `is damaged: ${bad} does not match its checksum` : `lacks ${bad}`);
  return data;
}

export interface Destination {
  /** Unset when the archive is restored to a new node, in place of `kubeadm init`. */
  clusterId?: string;
  version: string;
  etcdImageTag?: string;
}

/** The backup may be from the previous minor release, since an API server reads that data in an upgrade too. */
export function checkFits(
  manifest: Pick<Manifest, "clusterId" | "kubernetesVersion"> & { etcdImageTag?: string },
  { clusterId = manifest.clusterId, version, etcdImageTag }: Destination,
): void {
  const made = manifest.kubernetesVersion;
  if (manifest.clusterId !== clusterId) throw new BadArchive(`is of another cluster, ${manifest.clusterId}`);
  if (isMinorBefore(version, made) || minorOf(made) < minorOf(version) - 1)
    throw new BadArchive(`is of Kubernetes ${made}, whose data ${version} cannot take`);
  if (!manifest.etcdImageTag) return;
  if (etcdSeries({ version, imageTag: manifest.etcdImageTag }) > etcdSeries({ version, imageTag: etcdImageTag }))
    throw new BadArchive(`is of etcd ${manifest.etcdImageTag}, which is newer than the cluster's`);
}

function keysIn(value: unknown): { name: unknown; secret: unknown }[] {
  if (isBag(value) && "secret" in value) return [{ name: value.name, secret: value.secret }];
  return typeof value === "object" && value !== null ? Object.values(value).flatMap(keysIn) : [];
}

/** The names of keys in the archive's EncryptionConfiguration that the cluster's lacks. Plain data needs "identity". */
export function missingKeys(archived: string, current: string): string[] {
  if (!archived && current && !/\bidentity\b/.test(current)) return ["identity"];
  const [before = [], now = []] = [archived, current].map((text) => keysIn(parseConfigFile(text)));
  return before
    .filter((key) => !now.some(({ name, secret }) => name === key.name && secret === key.secret))
    .map(({ name }) => String(name));
}

/**
 * How far to bump etcd's revision so that it passes any that a watcher has seen, even after an earlier restore of the
 * same archive. The target grows with the clock, faster than etcd can write.
 */
export const revisionBump = (revision: number, nowMs: number): number => Math.max(1e9, nowMs * 100 - revision);
