// Upstream's images are rebuilt from packaged programs and Go modules, so the lab needs no public registry.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { bash } from "../exec";
import { runBesideServices } from "../services";
import { DEBIAN_ETCD_TAG, isBuiltFromSource } from "../releases";
import { BUILD_DIR, BUSYBOX_IMAGE, PARTS_ROOT } from "../settings";
import { once } from "./cache";
import { kubernetesPrograms, networkPrograms } from "./mirror";
import { pushImage, repositoryAndTag } from "./registry";
import { buildEtcd } from "./upstream";

export interface Recipe {
  /** Programs of the parts root, copied with their libraries. */
  programs?: string[];
  /** Runs in the image's root; $parts is the parts root, and $built and $network hold programs. */
  finish?: string;
  entrypoint?: string[];
  tag?: string;
}

const BUSYBOX = "/usr/bin/busybox";
export const BUSYBOX_RECIPE: Recipe = {
  programs: [BUSYBOX],
  finish: `mkdir bin; chroot . ${BUSYBOX} --install -s /bin`,
};
const RECIPES: Record<string, Recipe> = {
  busybox: BUSYBOX_RECIPE,
  // `kubeadm upgrade` runs this image with -v and needs it to exit.
  pause: {
    programs: [BUSYBOX],
    entrypoint: [BUSYBOX, "sh", "-c", `test $0 = -v && exit; trap exit TERM; ${BUSYBOX} sleep inf & wait`],
  },
  etcd: { programs: ["/usr/bin/etcd", "/usr/bin/etcdctl", "/usr/bin/etcdutl"], tag: DEBIAN_ETCD_TAG },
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
      cp "$built/kube-proxy" usr/local/bin/`,
  },
};
const controlPlaneRecipe = (name: string): Recipe => ({
  programs: ["/usr/bin/true"],
  finish: `cp "$built/${name}" usr/local/bin/`,
});

export async function buildLayer({ programs = [], finish = "" }: Recipe, built: string): Promise<Buffer> {
  const work = join(BUILD_DIR, "layer");
  await bash(
    `work=$1 parts=$2 built=$3 network=$4; shift 4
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
    built,
    join(await networkPrograms(), "bin"),
    ...programs,
  );
  return readFileSync(`${work}.tar`);
}

export async function pushEtcdImage(release: string, tag = release): Promise<void> {
  const programs = await buildEtcd(release);
  await once(`etcd-image-${tag}`, async () =>
    pushImage("etcd", tag, [await buildLayer({ finish: 'cp "$built"/* usr/local/bin/' }, programs)]),
  );
}

/** Fills the running registry with what a Kubernetes version needs. */
export async function pushImages(version: string): Promise<void> {
  const kubernetes = await kubernetesPrograms(version);
  await once(`images-${version}`, async () => {
    const listed = await runBesideServices(
      `/mirror/release/v${version}/bin/linux/amd64/kubeadm config images list --kubernetes-version ${version}`,
    );
    for (const image of [...listed.trim().split("\n"), BUSYBOX_IMAGE]) {
      const [repository, tag] = repositoryAndTag(image);
      const name = repository.split("/").at(-1)!;
      if (name === "etcd" && isBuiltFromSource(version)) {
        await pushEtcdImage(tag);
        continue;
      }
      const recipe = RECIPES[name] ?? controlPlaneRecipe(name);
      const layer = await buildLayer(recipe, kubernetes);
      // Under another imageRepository, kubeadm looks for coredns/coredns as plain coredns.
      for (const path of new Set([repository, name]))
        await pushImage(path, recipe.tag ?? tag, [layer], { Entrypoint: recipe.entrypoint });
    }
  });
}
