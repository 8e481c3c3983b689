// The releases that neither Debian nor conda-forge has. Each function returns the folder of the programs.
import { existsSync } from "node:fs";
import { installPrograms } from "../requirements";
import { goPrograms } from "./go";

/** Kubernetes' go.mod names its staging modules at v0.0.0, so a dependent has to pin each of them. */
export const REQUIRE_KUBERNETES = `
  for module in $(awk '$1 ~ /^k8s.io/ && $2 == "v0.0.0" { print $1 }' "$(go list -m -f '{{.GoMod}}' "k8s.io/kubernetes@v$version")"); do
    go mod edit -replace "$module=$module@v0.\${version#1.}"
  done
  go mod edit -require "k8s.io/kubernetes@v$version"
  IFS=. read -r major minor _ <<<"$version"
  for package in k8s.io/component-base/version k8s.io/client-go/pkg/version; do
    stamp+=" -X $package.gitVersion=v$version -X $package.gitMajor=$major -X $package.gitMinor=$minor -X $package.gitTreeState=clean"
  done`;

export const buildKubernetes = (version: string): Promise<string> =>
  goPrograms(
    "kubernetes",
    version,
    `${REQUIRE_KUBERNETES}
    build bin/ k8s.io/kubernetes/cmd/{kubeadm,kubelet,kubectl,kube-apiserver,kube-controller-manager,kube-scheduler,kube-proxy}`,
  );

/** `tag` is that of its image, such as "3.7.0-0". */
export const buildEtcd = (tag: string): Promise<string> =>
  goPrograms(
    "etcd",
    tag.replace(/-.*/, ""),
    `go get go.etcd.io/etcd/{server,etcdctl,etcdutl}"/v3@v$version"
    build bin/etcd go.etcd.io/etcd/server/v3
    for tool in etcdctl etcdutl; do build bin/$tool go.etcd.io/etcd/$tool/v3; done`,
  );

export const buildContainerd = (version: string): Promise<string> =>
  goPrograms(
    "containerd",
    version,
    `module=github.com/containerd/containerd/v2; go get "$module@v$version"
    stamp="-X $module/version.Version=v$version"
    build bin/ -tags no_btrfs $module/cmd/{containerd,ctr,containerd-shim-runc-v2}`,
  );

/** Static and with seccomp, as its makers build it. */
export async function buildRunc(version: string): Promise<string> {
  const libraries = existsSync("/usr/include/seccomp.h") ? [] : ["libseccomp-dev"];
  await installPrograms({ gcc: "gcc", "pkg-config": "pkg-config" }, libraries);
  return goPrograms(
    "runc",
    version,
    `go get "github.com/opencontainers/runc@v$version"
    stamp='-linkmode external -extldflags -static'
    CC=gcc CGO_ENABLED=1 build bin/ -tags seccomp,netgo,osusergo github.com/opencontainers/runc`,
  );
}

export const buildCniPlugins = (version: string): Promise<string> =>
  goPrograms(
    "cni-plugins",
    version,
    `module=github.com/containernetworking/plugins; go get "$module@v$version"
    stamp="-X $module/pkg/utils/buildversion.BuildVersion=v$version"
    build bin/ $module/plugins/{main/{bridge,loopback,ptp},ipam/host-local,meta/portmap}`,
  );

export const buildCrictl = (version: string): Promise<string> =>
  goPrograms(
    "crictl",
    version,
    `go get "sigs.k8s.io/cri-tools@v$version"
    build bin/ sigs.k8s.io/cri-tools/cmd/crictl`,
  );

export const buildPulumi = (version: string): Promise<string> =>
  goPrograms(
    "pulumi",
    version,
    `go get "github.com/pulumi/pulumi/pkg/v3@v$version"
    stamp="-X github.com/pulumi/pulumi/sdk/v3/go/common/version.Version=v$version"
    build bin/ github.com/pulumi/pulumi/pkg/v3/cmd/pulumi`,
  );
