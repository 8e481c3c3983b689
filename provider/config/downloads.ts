import type { Install } from "./schema/install";

export interface Download {
  url: string;
  /** URLs to try in order. Each serves a bare hash, or the output of `sha256sum`. */
  checksumUrls: string[];
}
type Source = NonNullable<Install["source"]>;

const GITHUB = "https://github.com";
const UPSTREAM = {
  binariesUrl: "https://dl.k8s.io/release",
  // The static build, because the dynamic build needs a newer glibc than RHEL 9 has.
  containerdUrl: `${GITHUB}/containerd/containerd/releases/download/v2.3.5/containerd-static-2.3.5-linux-{arch}.tar.gz`,
  runcUrl: `${GITHUB}/opencontainers/runc/releases/download/v1.5.1/runc.{arch}`,
  cniPluginsUrl: `${GITHUB}/containernetworking/plugins/releases/download/v1.9.1/cni-plugins-linux-{arch}-v1.9.1.tgz`,
};

const locate = (source: Source, key: keyof typeof UPSTREAM, arch: string): string =>
  ((typeof source === "object" ? source[key] : undefined) ?? UPSTREAM[key]).replaceAll("{arch}", arch);

const download = (url: string, ...upstreamChecksum: string[]): Download => ({
  url,
  checksumUrls: [`${url}.sha256`, ...upstreamChecksum],
});

export const kubernetesDownload = (source: Source, version: string, arch: string, program: string): Download =>
  download(`${locate(source, "binariesUrl", arch)}/v${version}/bin/linux/${arch}/${program}`);

export function containerdDownload(source: Source, arch: string): Download {
  const url = locate(source, "containerdUrl", arch);
  return download(url, `${url}.sha256sum`);
}

export function runcDownload(source: Source, arch: string): Download {
  const url = locate(source, "runcUrl", arch);
  return download(url, url.replace(/[^/]*$/, "runc.sha256sum"));
}

export const cniPluginsDownload = (source: Source, arch: string): Download =>
  download(locate(source, "cniPluginsUrl", arch));
