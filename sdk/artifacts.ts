import { cniPluginsDownload, containerdDownload, kubernetesDownload, runcDownload } from "../provider/config/downloads";
import { imageTagsOf } from "../provider/config/image-tags";
import { object, oneOf } from "../provider/config/schema/builders";
import { parse } from "../provider/config/schema/parse";
import { version as versionSchema, word } from "../provider/config/schema/values";
import { validate } from "./wire";

/** Arguments of {@link listArtifacts}. */
export interface ArtifactsArgs {
  /** The Kubernetes release, such as `"1.34.3"`. */
  version: string;
  /**
   * The machines' CPU architecture.
   * @defaultValue `"amd64"`
   */
  arch?: "amd64" | "arm64";
  /** The cluster's `etcd.imageTag`. By default, kubeadm's. */
  etcdImageTag?: string;
}

/** What to copy into a mirror. */
export interface Artifacts {
  /** The upstream URLs. In the mirror, keep each checksum beside its file, as `<name>.sha256`. */
  files: { url: string; checksumUrl: string }[];
  /** The images' names at `registry.k8s.io`. Under another `imageRepository`, `coredns/coredns` becomes `coredns`. */
  images: string[];
}

const schema = object({ arch: oneOf(["amd64", "arm64"]), etcdImageTag: word }, { version: versionSchema });

/**
 * Lists every file and image that machines download for a release, except system packages and those of the pod network.
 * Works outside a Pulumi run.
 */
export function listArtifacts(args: ArtifactsArgs): Artifacts {
  const { version, arch, etcdImageTag } = validate(args, (known) => parse(schema, known, "listArtifacts"));
  const { etcd, coredns, pause } = imageTagsOf(version);
  const downloads = [
    ...["kubeadm", "kubelet", "kubectl"].map((name) => kubernetesDownload("upstream", version, arch ?? "amd64", name)),
    ...[containerdDownload, runcDownload, cniPluginsDownload].map((of) => of("upstream", arch ?? "amd64")),
  ];
  const images = [
    ...["apiserver", "controller-manager", "scheduler", "proxy"].map((name) => `kube-${name}:v${version}`),
    ...[`coredns/coredns:${coredns}`, `pause:${pause}`, `etcd:${etcdImageTag ?? etcd}`],
  ];
  return {
    files: downloads.map(({ url, checksumUrls }) => ({ url, checksumUrl: checksumUrls.at(-1)! })),
    images: images.map((image) => `registry.k8s.io/${image}`),
  };
}
