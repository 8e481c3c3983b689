// Upstream's images are rebuilt from Debian's and conda-forge's programs, so the lab needs no public registry.
import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { bash } from "../exec";
import { runBesideServices } from "../services";
import { BUILD_DIR, BUSYBOX_IMAGE, ETCD_TAG, PARTS_ROOT, REGISTRY } from "../settings";
import { once } from "./cache";
import { kubernetesPrograms, networkPrograms } from "./mirror";

interface Recipe {
  /** Programs of the parts root, copied with their libraries. */
  programs?: string[];
  /** Runs in the image's root; $parts is the parts root, $kubernetes and $network hold conda-forge's programs. */
  finish?: string;
  entrypoint?: string[];
  tag?: string;
}

const BUSYBOX = "/usr/bin/busybox";
const RECIPES: Record<string, Recipe> = {
  busybox: { programs: [BUSYBOX], finish: `mkdir bin; chroot . ${BUSYBOX} --install -s /bin` },
  // `kubeadm upgrade` runs this image with -v and needs it to exit.
  pause: {
    programs: [BUSYBOX],
    entrypoint: [BUSYBOX, "sh", "-c", `test $0 = -v && exit; trap exit TERM; ${BUSYBOX} sleep inf & wait`],
  },
  etcd: { programs: ["/usr/bin/etcd", "/usr/bin/etcdctl", "/usr/bin/etcdutl"], tag: ETCD_TAG },
  // This CoreDNS predates the `disable` lines of kubeadm's Corefile.
  coredns: {
    programs: [BUSYBOX],
    finish: 'cp "$network/coredns" .',
    entrypoint: [
      BUSYBOX,
      "sh",
      "-c",
      "busybox grep -v disable $2 >/dev/shm/Corefile; exec /coredns -conf /dev/shm/Corefile",
      "sh",
    ],
  },
  "kube-proxy": {
    programs: ["/usr/sbin/xtables-nft-multi", "/usr/sbin/nft", "/usr/sbin/conntrack"],
    finish: `lib=lib/x86_64-linux-gnu; mkdir -p usr/$lib etc
      cp -a "$parts/usr/$lib/xtables" usr/$lib/; cp -L "$parts/usr/$lib/libm.so.6" $lib/
      echo 'tcp 6 TCP' >etc/protocols
      for tool in ip{,6}tables{,-save,-restore}; do ln -s xtables-nft-multi usr/sbin/$tool; done
      cp "$kubernetes/kube-proxy" usr/local/bin/`,
  },
};
const controlPlaneRecipe = (name: string): Recipe => ({
  programs: ["/usr/bin/true"],
  finish: `cp "$kubernetes/${name}" usr/local/bin/`,
});

async function buildLayer({ programs = [], finish = "" }: Recipe, kubernetes: string): Promise<Buffer> {
  const work = join(BUILD_DIR, "layer");
  await bash(
    `work=$1 parts=$2 kubernetes=$3 network=$4; shift 4
    rm -rf "$work"; mkdir -p "$work/usr/local/bin"; cd "$work"; mkdir -m 1777 tmp
    for program; do
      for file in $program $(chroot "$parts" ldd $program 2>/dev/null | grep -o '/[^ ]*' || true); do
        mkdir -p .\${file%/*}; chroot "$parts" cat $file >.$file; chmod 755 .$file
      done
    done
    ${finish}
    tar -cf "$work.tar" .`,
    work,
    PARTS_ROOT,
    kubernetes,
    join(await networkPrograms(), "bin"),
    ...programs,
  );
  return readFileSync(`${work}.tar`);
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

async function pushImage(repository: string, tag: string, layerTar: Buffer, entrypoint?: string[]): Promise<void> {
  const oci = "application/vnd.oci.image";
  const layer = await pushBlob(repository, `${oci}.layer.v1.tar`, layerTar);
  const settings = {
    architecture: "amd64",
    os: "linux",
    config: { Entrypoint: entrypoint, Env: ["PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"] },
    rootfs: { type: "layers", diff_ids: [layer.digest] },
  };
  const config = await pushBlob(repository, `${oci}.config.v1+json`, Buffer.from(JSON.stringify(settings)));
  const mediaType = `${oci}.manifest.v1+json`;
  await send(`http://${REGISTRY}/v2/${repository}/manifests/${tag}`, {
    method: "PUT",
    headers: { "content-type": mediaType },
    body: JSON.stringify({ schemaVersion: 2, mediaType, config, layers: [layer] }),
  });
}

/** Fills the running registry with what a Kubernetes version needs. */
export async function pushImages(version: string): Promise<void> {
  const kubernetes = await kubernetesPrograms(version);
  await once(`images-${version}`, async () => {
    const listed = await runBesideServices(
      `/mirror/release/v${version}/bin/linux/amd64/kubeadm config images list --kubernetes-version ${version}`,
    );
    for (const image of [...listed.trim().split("\n"), BUSYBOX_IMAGE]) {
      const [repository, tag] = image.replace("registry.k8s.io/", "").split(":") as [string, string];
      const name = repository.split("/").at(-1)!;
      const recipe = RECIPES[name] ?? controlPlaneRecipe(name);
      const layer = await buildLayer(recipe, kubernetes);
      // Under another imageRepository, kubeadm looks for coredns/coredns as plain coredns.
      for (const path of new Set([repository, name]))
        await pushImage(path, recipe.tag ?? tag, layer, recipe.entrypoint);
    }
  });
}
