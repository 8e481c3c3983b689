// A file from `etcdctl snapshot save`. It has no manifest, so its own data must say whose it is, and which keys it needs.
import { certificatesIn } from "../../config/values/credentials";
import { RERUN } from "../../errors";
import { clusterIdOf } from "../../plan/cluster-id";
import { keysFor, parseEncryption } from "../../plan/encryption";
import { runJob } from "../../runtime/jobs";
import { look, nonEmptyLines, readIfExists } from "../../runtime/reads";
import type { Remote } from "../../runtime/remote";
import { sh } from "../../scripts/script";
import { SNAPSHOT } from "../../stored/archive";
import { checkRoom, COPIES, type Source, UNPACKED_DIR } from "./archive";
import { BadArchive, checkFits, type Destination } from "./archive-rules";
import { encryptionFileOf, type RestoreMember } from "./member";
import { headerField, inScratchEtcd } from "./scratch";

/** bbolt's magic number, as it lies on a little-endian machine's disk. */
const DATABASE_MAGIC = "edda0ced";

export const isPlainSnapshot = async (remote: Remote, path: string): Promise<boolean> =>
  (await look(remote, sh`od -An -j 16 -N 4 -tx1 ${path}`)).replace(/\s/g, "") === DATABASE_MAGIC;

async function checkKeysOf(member: RestoreMember, prefixes: string[]): Promise<void> {
  const file = encryptionFileOf(member);
  const rules = parseEncryption((file && (await readIfExists(member.remote, file))) ?? "") ?? [];
  const known = keysFor(rules, "secrets").map(({ prefix }) => prefix);
  // A plain Secret needs the provider "identity", whose prefix is empty.
  const missing = prefixes.filter((prefix) => !known.includes(prefix === "plain" ? "" : prefix));
  if (missing.length > 0)
    throw member.remote.error(
      "could not decrypt the snapshot's Secrets",
      `it lacks the key ${missing.map((prefix) => prefix.split(":")[4] ?? "identity").join(", ")}`,
      `Nothing was stopped. Restore an archive, which holds its keys, or a later snapshot, ${RERUN}`,
    );
}

/** Checks the snapshot, leaves it in `UNPACKED_DIR`, and returns its revision. */
export async function openPlainSnapshot(
  member: RestoreMember,
  { path, bytes }: Source,
  destination: Destination,
): Promise<number> {
  await checkRoom(member.remote, bytes * COPIES);
  const snapshot = `${UNPACKED_DIR}/${SNAPSHOT}`;
  await runJob(member.remote, {
    name: "restore",
    purpose: "copy the snapshot",
    script: sh`install -m 600 ${path} ${snapshot}`,
  });
  const seen = await inScratchEtcd(
    member,
    {
      purpose: "open the snapshot",
      next: `Nothing was changed. Give restore.from a whole file from \`etcdctl snapshot save\`, ${RERUN}`,
      snapshot,
      call: sh`inspect_snapshot`,
    },
    ["kube-root-ca.crt", "kubeadm-config", "key-prefixes"],
  );
  const [ca] = certificatesIn(seen["kube-root-ca.crt"]);
  const [, kubernetesVersion] = /kubernetesVersion: v?(\d+\.\d+\.\d+)/.exec(seen["kubeadm-config"]) ?? [];
  const revision = headerField(seen["header.json"], "revision");
  if (!ca || !kubernetesVersion || !revision)
    throw new BadArchive(
      "shows no kubeadm cluster: its ConfigMaps kube-root-ca.crt and kubeadm-config are missing or encrypted",
    );
  checkFits({ clusterId: clusterIdOf(ca), kubernetesVersion }, destination);
  await checkKeysOf(member, nonEmptyLines(seen["key-prefixes"]));
  return Number(revision);
}
