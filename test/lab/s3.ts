// A real S3 server, SeaweedFS, beside the lab's other services.
import { copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { condaPrefix } from "./build/cache";
import { offerBackupPrograms } from "./build/roots";
import { SERVICES_DIR, startService } from "./services";
import { SERVICES_ADDRESS } from "./settings";
import { eventually } from "./wait";

export const S3_PORT = 8333;
const BUCKET = "backups";
const FILER_URL = `http://${SERVICES_ADDRESS}:8888/buckets/${BUCKET}`;
const LOGIN = { accessKeyId: "lab", secretAccessKey: "it's a store's sesame" };

const askFiler = (path: string, init: RequestInit = {}) =>
  fetch(`${FILER_URL}/${path}`, {
    ...init,
    headers: { accept: "application/json" },
    signal: AbortSignal.timeout(10_000),
  });

/** Returns the `backup.s3` of an empty bucket. */
export async function startS3() {
  await offerBackupPrograms();
  copyFileSync(join(await condaPrefix("seaweedfs", ["seaweedfs"]), "bin/weed"), join(SERVICES_DIR, "weed"));
  const credentials = [{ accessKey: LOGIN.accessKeyId, secretKey: LOGIN.secretAccessKey }];
  const identities = [{ name: "lab", credentials, actions: ["Read", "Write", "List"] }];
  writeFileSync(join(SERVICES_DIR, "s3.json"), JSON.stringify({ identities }));
  await startService(
    `env -C /srv TMPDIR=/srv ./weed server -dir=/srv -ip=${SERVICES_ADDRESS} -master.telemetry=false -master.volumeSizeLimitMB=64 -s3 -s3.port=${S3_PORT} -s3.config=s3.json`,
  );
  const endpoint = `http://${SERVICES_ADDRESS}:${S3_PORT}`;
  await eventually("the bucket", async () => (await askFiler("", { method: "POST" })).ok);
  await eventually(
    "the S3 server",
    async () => (await fetch(endpoint, { signal: AbortSignal.timeout(2000) })).status === 403,
  );
  return { ...LOGIN, bucket: BUCKET, endpoint };
}

/** The names in a folder of the bucket, read past the S3 API. */
export async function objectsIn(folder: string): Promise<string[]> {
  const { Entries } = (await (await askFiler(`${folder}/`)).json()) as { Entries: { FullPath: string }[] | null };
  return (Entries ?? []).map(({ FullPath }) => FullPath.split("/").at(-1)!);
}

export const objectAt = async (path: string): Promise<Buffer> =>
  Buffer.from(await (await askFiler(path)).arrayBuffer());
