// Pushes images to the lab's registry, which must be running.
import { createHash } from "node:crypto";
import { REGISTRY } from "../settings";

const OCI = "application/vnd.oci.image";
const MANIFEST = `${OCI}.manifest.v1+json`;

/** The fields of an OCI image's configuration. */
export interface Launch {
  Entrypoint?: string[];
  Cmd?: string[];
}

async function send(url: string | URL, init: RequestInit): Promise<Response> {
  const response = await fetch(url, init);
  if (!response.ok) throw new Error(`${init.method} ${String(url)}: ${response.status} ${await response.text()}`);
  return response;
}

async function pushBlob(repository: string, mediaType: string, body: Buffer): Promise<{ digest: string } & object> {
  const digest = `sha256:${createHash("sha256").update(body).digest("hex")}`;
  const started = await send(`http://${REGISTRY}/v2/${repository}/blobs/uploads/`, { method: "POST" });
  const upload = new URL(started.headers.get("location")!, started.url);
  upload.searchParams.set("digest", digest);
  await send(upload, { method: "PUT", body });
  return { ...{ mediaType, size: body.length }, digest };
}

export async function pushImage(repository: string, tag: string, layerTars: Buffer[], launch?: Launch): Promise<void> {
  const layers = await Promise.all(layerTars.map((tar) => pushBlob(repository, `${OCI}.layer.v1.tar`, tar)));
  const settings = {
    architecture: "amd64",
    os: "linux",
    config: { ...launch, Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"] },
    rootfs: { type: "layers", diff_ids: layers.map(({ digest }) => digest) },
  };
  const config = await pushBlob(repository, `${OCI}.config.v1+json`, Buffer.from(JSON.stringify(settings)));
  await send(`http://${REGISTRY}/v2/${repository}/manifests/${tag}`, {
    method: "PUT",
    headers: { "content-type": MANIFEST },
    body: JSON.stringify({ schemaVersion: 2, mediaType: MANIFEST, config, layers }),
  });
}

/** Such as ["coredns/coredns", "v1.12.1"], for an image of registry.k8s.io. */
export const repositoryAndTag = (image: string): [string, string] =>
  image.replace("registry.k8s.io/", "").split(":") as [string, string];

export async function copyImage(repository: string, tag: string, toRepository: string, toTag: string): Promise<void> {
  const headers = { accept: MANIFEST, "content-type": MANIFEST };
  const body = await (
    await send(`http://${REGISTRY}/v2/${repository}/manifests/${tag}`, { method: "GET", headers })
  ).text();
  for (const digest of body.match(/sha256:\w+/g) ?? [])
    await send(`http://${REGISTRY}/v2/${toRepository}/blobs/uploads/?mount=${digest}&from=${repository}`, {
      method: "POST",
    });
  await send(`http://${REGISTRY}/v2/${toRepository}/manifests/${toTag}`, { method: "PUT", headers, body });
}
