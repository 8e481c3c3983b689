import { RUNTIME_PARTS } from "../provider/config/container-runtime";
import { crictlDownload, kubernetesDownload, runtimeDownload } from "../provider/config/downloads";
import { imageTagsOf } from "../provider/config/image-tags";
import { METRICS_SERVER_IMAGE } from "../provider/config/metrics";
import { POLICY_ENGINE_IMAGE } from "../provider/config/render/network-policies";
import { object, oneOf } from "../provider/config/schema/builders";
import { parse } from "../provider/config/schema/parse";
import { version as versionSchema, word, release } from "../provider/config/schema/values";
import { validate } from "./wire";

/** Arguments of {@link listArtifacts}. */
export interface ArtifactsArgs {
  /** The Kubernetes release, such as `"1.37.2"`. */
  version: string;
  /**
   * The machines' CPU architecture.
   * @defaultValue `"amd64"`
   */
  arch?: "amd64" | "arm64";
  /** The cluster's `etcd.imageTag`. By default, kubeadm's. */
  etcdImageTag?: string;
  /** The cluster's `install.containerdVersion`. By default, the release that this package pins. */
  containerdVersion?: string;
  /** The cluster's `install.runcVersion`. By default, the release that this package pins. */
  runcVersion?: string;
  /** The cluster's `install.cniPluginsVersion`. By default, the release that this package pins. */
  cniPluginsVersion?: string;
}

/** What to copy into a mirror. */
export interface Artifacts {
  /** The upstream URLs. In the mirror, keep each checksum beside its file, as `<name>.sha256`. */
  files: { url: string; checksumUrl: string }[];
  /** The images' names at `registry.k8s.io`. Under another `imageRepository`, `coredns/coredns` becomes `coredns`. */
  images: string[];
  /** Those of `metrics`, and of the engine for NetworkPolicies on `bridge`. */
  optionalImages: string[];
}

const schema = object(
  {
    arch: oneOf(["amd64", "arm64"]),
    etcdImageTag: word,
    containerdVersion: release,
    runcVersion: release,
    cniPluginsVersion: release,
  },
  { version: versionSchema },
);

/**
 * Lists every file and image that machines download for a release, except system packages and those of the pod network.
 * Works outside a Pulumi run.
 */
export function listArtifacts(args: ArtifactsArgs): Artifacts {
  const { version, arch, etcdImageTag, ...install } = validate(args, (known) => parse(schema, known, "listArtifacts"));
  const { etcd, coredns, pause } = imageTagsOf(version);
  const downloads = [
    ...["kubeadm", "kubelet", "kubectl"].map((name) => kubernetesDownload({}, version, arch ?? "amd64", name)),
    ...RUNTIME_PARTS.map((part) => runtimeDownload(install, part, arch ?? "amd64")),
    crictlDownload({}, arch ?? "amd64")!,
  ];
  const images = [
    ...["apiserver", "controller-manager", "scheduler", "proxy"].map((name) => `kube-${name}:v${version}`),
    ...[`coredns/coredns:${coredns}`, `pause:${pause}`, `etcd:${etcdImageTag ?? etcd}`],
  ];
  return {
    files: downloads.map(({ url, checksumUrls }) => ({ url, checksumUrl: checksumUrls.at(-1)! })),
    images: images.map((image) => `registry.k8s.io/${image}`),
    optionalImages: [METRICS_SERVER_IMAGE, POLICY_ENGINE_IMAGE].map((image) => `registry.k8s.io/${image}`),
  };
}
