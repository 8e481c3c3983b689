import { cniPluginsDownload, containerdDownload, kubernetesDownload, runcDownload } from "../provider/config/downloads";
import { imageTagsOf } from "../provider/config/image-tags";
import { object, oneOf } from "../provider/config/schema/builders";
import { parse } from "../provider/config/schema/parse";
import { version as versionSchema, word } from "../provider/config/schema/values";
import { validate } from "./wire";

/** Arguments of {@link listArtifacts}. */
export interface ArtifactsArgs {
  /** Such as `"1.34.3"`. */
  version: string;
  /** @defaultValue `"amd64"` */
  arch?: "amd64" | "arm64";
  /** The cluster's `etcd.imageTag`. By default, kubeadm's. */
  etcdImageTag?: string;
}

/** What to copy into a mirror. */
export interface Artifacts {
  /** At their makers' sites. Keep each checksum beside its file, as `<name>.sha256`. */
  files: { url: string; checksumUrl: string }[];
  /** At `registry.k8s.io`. Under another `imageRepository`, `coredns/coredns` becomes `coredns`. */
  images: string[];
}

const schema = object({ arch: oneOf(["amd64", "arm64"]), etcdImageTag: word }, { version: versionSchema });

/** Every file and image that machines fetch for a release, but for system packages and the pod network's. It needs no Pulumi run. */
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
