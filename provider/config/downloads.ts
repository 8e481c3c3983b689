import { mirrorUrlOf, PINNED, type RuntimePart } from "./container-runtime";
import type { Install } from "./schema/install";
import { isBag } from "./values/objects";

export interface Download {
  url: string;
  /** URLs to try in order. Each serves a bare hash, or the output of `sha256sum`. */
  checksumUrls: string[];
}

const GITHUB = "https://github.com";
const UPSTREAM_BINARIES = "https://dl.k8s.io/release";
const UPSTREAM: Record<RuntimePart, string> = {
  // The static build, because the dynamic build needs a newer glibc than RHEL 9 has.
  containerd: `${GITHUB}/containerd/containerd/releases/download/v{version}/containerd-static-{version}-linux-{arch}.tar.gz`,
  runc: `${GITHUB}/opencontainers/runc/releases/download/v{version}/runc.{arch}`,
  cniPlugins: `${GITHUB}/containernetworking/plugins/releases/download/v{version}/cni-plugins-linux-{arch}-v{version}.tgz`,
};

export function kubernetesDownload({ source }: Install, version: string, arch: string, program: string): Download {
  const base = (isBag(source) ? source.binariesUrl : undefined) ?? UPSTREAM_BINARIES;
  const url = `${base.replaceAll("{arch}", arch)}/v${version}/bin/linux/${arch}/${program}`;
  return { url, checksumUrls: [`${url}.sha256`] };
}

/** Any recent crictl works with every containerd that we support. */
export const CRICTL_VERSION = "1.37.0";
const UPSTREAM_CRICTL = `${GITHUB}/kubernetes-sigs/cri-tools/releases/download/v{version}/crictl-v{version}-linux-{arch}.tar.gz`;

/** A network that needs a mirror may not reach the upstream release, so a mirror with no `crictlUrl` means none. */
export function crictlDownload({ source = "upstream" }: Install, arch: string): Download | undefined {
  const template = isBag(source) ? source.crictlUrl : source === "upstream" ? UPSTREAM_CRICTL : undefined;
  const url = template?.replaceAll("{arch}", arch).replaceAll("{version}", CRICTL_VERSION);
  return url ? { url, checksumUrls: [`${url}.sha256`] } : undefined;
}

export function runtimeDownload(install: Install, part: RuntimePart, arch: string): Download {
  const url = (mirrorUrlOf(install, part) ?? UPSTREAM[part])
    .replaceAll("{arch}", arch)
    .replaceAll("{version}", install[`${part}Version`] ?? PINNED[part]);
  const upstream = {
    containerd: [`${url}.sha256sum`],
    runc: [url.replace(/[^/]*$/, "runc.sha256sum")],
    cniPlugins: [],
  };
  return { url, checksumUrls: [`${url}.sha256`, ...upstream[part]] };
}
