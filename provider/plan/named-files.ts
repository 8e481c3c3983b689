// Entries of `files` that a component needs, since one of its flags or settings names them.
import { posix } from "node:path";
import { ENCRYPTION_FLAG } from "../config/flag-rules";
import type { ClusterForControlPlane, MemberSettings } from "../config/resource-inputs";
import { POD_COMPONENTS, POD_NAMES, type PodComponent } from "../config/values/components";
import { byName, flagName, type Flags, flagValue, setFlags } from "../config/values/flags";
import { hasUnknown } from "../config/values/unknown";
import type { Explanation } from "../errors";
import { type EncryptionRules, parseEncryption, writeKeyRefusal } from "./encryption";

export interface FileReader {
  /** Such as "kube-apiserver". */
  name: string;
  flags: Flags;
  /** The host paths behind a path that the component sees. */
  hostPathsOf: (path: string) => (string | undefined)[];
}

/** Why the files at `dropped` may not be deleted. */
export function namedFileRefusal(dropped: string[], readers: FileReader[]): Explanation | undefined {
  for (const { name, flags, hostPathsOf } of readers) {
    for (const flag of setFlags(flags)) {
      // A value may list several paths, and --tls-sni-cert-key has host names after a colon.
      const words = [flagValue(flag), ...flagValue(flag).split(/[,:]/)].filter((word) => word.startsWith("/"));
      const paths = words.map((word) => posix.normalize(word)).flatMap((path) => [path, ...hostPathsOf(path)]);
      const needed = dropped.find((path) => paths.includes(path));
      if (needed)
        return {
          problem: "cannot drop an entry of files",
          because: `${name}'s --${flagName(flag)} names ${needed}, and this may be the only copy`,
          next: `Put the entry back, or take the flag away in the same edit. \`{ "${flagName(flag)}": null }\` removes one that was added by hand.`,
        };
    }
  }
  return undefined;
}

type ControlPlane = MemberSettings & { cluster: ClusterForControlPlane };

function hostPathIn({ cluster }: ControlPlane, component: PodComponent, path: string): string {
  const volumes = component === "etcd" ? [] : cluster[component].extraVolumes;
  const volume = volumes.find(({ mountPath }) => `${path}/`.startsWith(`${mountPath}/`));
  return volume ? posix.join(volume.hostPath, posix.relative(volume.mountPath, path)) : path;
}

/** Undefined if `files` lacks the file that --encryption-provider-config names. */
function encryptionIn(node: ControlPlane): EncryptionRules | undefined {
  const path = byName(setFlags(node.cluster.apiServer.extraArgs)).get(ENCRYPTION_FLAG)?.map(flagValue).at(-1);
  if (!path) return [];
  const file = node.files[hostPathIn(node, "apiServer", path)];
  return file && parseEncryption(file.content);
}

/**
 * Refuses an edit that drops a file or an encryption key that a control plane needs. Uses only the inputs, so it works
 * in a preview.
 */
export function dataRefusal(olds: ControlPlane, news: ControlPlane): Explanation | undefined {
  if (hasUnknown([news.files, news.cluster])) return undefined;
  const readers = POD_COMPONENTS.map((component) => ({
    name: POD_NAMES[component],
    flags: news.cluster[component].extraArgs,
    hostPathsOf: (path: string) => [olds, news].map((node) => hostPathIn(node, component, path)),
  }));
  const [before, after] = [olds, news].map(encryptionIn);
  const dropped = Object.keys(olds.files).filter((path) => !Object.hasOwn(news.files, path));
  return (
    namedFileRefusal(dropped, readers) ??
    (before && after && !news.cluster.encryptSecrets ? writeKeyRefusal(before, after) : undefined)
  );
}
