// For a cluster that another Pulumi program managed: a comment listing the settings that the printed program omits.
import { CONFIG_DIR } from "../../provider/stored/paths";
import { type Discovery, type ManagedSettings, printableMirrors } from "../../provider/plan/discovery";

/** A name comes from a machine, and must not be able to end the comment. */
const listed = (what: string, names: string[]): string | false =>
  names.length > 0 && `${what}: ${names.join(", ").replace(/[\p{Cc}\u2028\u2029]/gu, " ")}`;

function keptOnMachines({ installed, files, kubelet, kubeletFlags }: ManagedSettings): (string | false | undefined)[] {
  const printed = printableMirrors(installed);
  return [
    listed(
      "install.registries",
      Object.keys(installed.mirrors ?? {}).filter((name) => !Object.hasOwn(printed, name)),
    ),
    listed("install.registries, the logins for", Object.keys(installed.logins ?? {})),
    installed.containerdConfig && "install.containerdConfig: see /etc/containerd/pulumi-kubeadm.applied",
    installed.proxy && `install.proxy: see ${CONFIG_DIR}/proxy.env`,
    installed.backup?.directory === "" && `backup: see ${CONFIG_DIR}/backup.sh`,
    installed.backup?.upload && `backup.upload: see ${CONFIG_DIR}/backup.sh`,
    installed.backup?.s3 && `backup.s3: see ${CONFIG_DIR}/backup.sh`,
    listed("files", files),
    listed("hostAliases", Object.keys(installed.hostAliases ?? {})),
    listed("kubelet", kubelet),
    listed("kubeletExtraArgs", kubeletFlags),
  ];
}

/** Names settings, and never gives their values. */
export function omissions({ managed }: Discovery): string[] {
  if (!managed) return [];
  const found = keptOnMachines(managed).filter((line) => !!line);
  const lines = [
    "The nodes keep what this program leaves out, until it names that: kubeProxy, kubelet, flags, probes,",
    "resources, files, labels, annotations, taints, podCidrs, hostAliases, and the rest of install and backup.",
    "A node that you add gets only what the program says.",
    ...(found.length > 0 ? ["The control plane that was read has these, and other nodes may have more:"] : []),
    ...found.map((line) => `  - ${line}`),
    "",
    "No machine records these. If the former program set them, set them again:",
    ...(managed.isPreinstalled
      ? []
      : ["  - install.source, without which upgrades and new nodes download from upstream"]),
    "  - hooks, drain, healthCheck, maintenance, maxUnavailable and pools",
    "  - kubeconfig, timeouts, certificates.renewBefore, each ClusterUser, and each node's own ssh",
  ];
  return lines.map((line) => `// ${line}`.trimEnd());
}
