import { join } from "node:path";
import { PINNED } from "../../../provider/config/container-runtime";
import { CRICTL_VERSION } from "../../../provider/config/downloads";
import { bash } from "../exec";
import { isBuiltFromSource } from "../releases";
import { MIRROR_DIR, MIRROR_URL, PARTS_ROOT } from "../settings";
import { condaPrefix, once } from "./cache";
import { CONTAINERD_2_ROOT, indexRepository } from "./roots";
import { buildCniPlugins, buildContainerd, buildCrictl, buildKubernetes, buildRunc } from "./upstream";

export const networkPrograms = (): Promise<string> => condaPrefix("network-programs", ["coredns", "cni-plugins"]);

export async function kubernetesPrograms(version: string): Promise<string> {
  if (isBuiltFromSource(version)) return buildKubernetes(version);
  const packages = [`kubernetes-server=${version}`, `kubernetes-client=${version}`];
  return join(await condaPrefix(`kubernetes-${version}`, packages), "bin");
}

/** Publishes containerd, runc, the CNI plugins and the apt index, each with its checksum as upstream names it. */
export async function publishHostSoftware(): Promise<void> {
  const plugins = join(await networkPrograms(), "lib/cni");
  await once("apt", () => indexRepository("apt"));
  await once("mirror", () =>
    bash(
      `cd "$1"
      pack() { tar -c -C "$2" "\${@:4}" | gzip -1 >"$1"; sha256sum "$1" >"$1.$3"; }
      programs=(bin/containerd bin/containerd-shim-runc-v2 bin/ctr)
      pack containerd-1-linux-amd64.tar.gz "$2/usr" sha256sum "\${programs[@]}"
      pack containerd-2-linux-amd64.tar.gz "$3/usr" sha256sum "\${programs[@]}"
      pack cni-plugins-linux-amd64.tgz "$4" sha256 ./bridge ./host-local ./loopback ./portmap ./ptp
      cp "$2/usr/sbin/runc" runc.amd64; sha256sum runc.amd64 >runc.sha256sum`,
      MIRROR_DIR,
      PARTS_ROOT,
      CONTAINERD_2_ROOT,
      plugins,
    ),
  );
}

/** `file` is in the mirror. `write` prints its content, with the folder of the programs as $1. */
const publishBuilt = (file: string, programs: string, write: string): Promise<void> =>
  once(`mirror-${file}`, () =>
    bash(`{ ${write}; } >"$2"; sha256sum "$2" >"$2.sha256"`, programs, join(MIRROR_DIR, file)),
  );

export const publishBuiltContainerd = async (version: string): Promise<void> =>
  publishBuilt(
    `containerd-${version}-linux-amd64.tar.gz`,
    await buildContainerd(version),
    'tar -c -C "$1/.." bin | gzip -1',
  );

/** Returns its `crictlUrl`. */
export async function publishCrictl(): Promise<string> {
  await publishBuilt("crictl.tar.gz", await buildCrictl(CRICTL_VERSION), 'tar -c -C "$1" crictl | gzip -1');
  return `${MIRROR_URL}/crictl.tar.gz`;
}

/** Publishes the containerd, runc and CNI plugins that the provider pins. */
export async function publishPinnedRuntime(): Promise<void> {
  const { containerd, runc, cniPlugins } = PINNED;
  await publishBuiltContainerd(containerd);
  await publishBuilt(`runc-${runc}.amd64`, await buildRunc(runc), 'cat "$1/runc"');
  await publishBuilt(
    `cni-plugins-linux-amd64-v${cniPlugins}.tgz`,
    await buildCniPlugins(cniPlugins),
    'tar -c -C "$1" . | gzip -1',
  );
}

/** Publishes a release in the layout of dl.k8s.io/release. */
export async function publishKubernetes(version: string): Promise<void> {
  const programs = await kubernetesPrograms(version);
  await once(`mirror-${version}`, () =>
    bash(
      `mkdir -p "$2"; cd "$2"
      for name in kubeadm kubelet kubectl; do
        ln -f "$1/$name" $name; printf %s "$(sha256sum $name | cut -d' ' -f1)" >$name.sha256
      done`,
      programs,
      join(MIRROR_DIR, `release/v${version}/bin/linux/amd64`),
    ),
  );
}

/** Publishes a containerd archive under its version, as upstream does. `change` runs in the folder of its programs. */
export async function publishContainerd(major: 1 | 2, change = ""): Promise<string> {
  const version = await bash(
    `work=$(mktemp -d); trap 'rm -rf "$work"' EXIT; cd "$work"
    tar -xzf "$1/containerd-$2-linux-amd64.tar.gz"; (cd bin; ${change || ":"})
    version=$(bin/containerd --version | grep -Eo '[0-9]+\\.[0-9]+\\.[0-9]+' | head -n 1)
    file=$1/containerd-$version-linux-amd64.tar.gz
    tar -c bin | gzip -1 >"$file"; sha256sum "$file" >"$file.sha256sum"; echo "$version"`,
    MIRROR_DIR,
    String(major),
  );
  return version.trim();
}
