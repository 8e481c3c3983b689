// What a Host's update will do, in words. Of all that, only a restart of containerd disturbs anything.
import { changedParts, PART_NAMES } from "../config/container-runtime";
import type { HostInputs } from "../config/host";
import { isUnknown } from "../config/values/unknown";
import type { Progress } from "../stored/state";
import { type Action, disrupts } from "./actions";
import { changedPaths, touches } from "./changes";
import { RESTARTS_CONTAINERD } from "./node-plan";

type Inputs = Omit<HostInputs, "name" | "resourceUrn">;

const loginsOf = ({ cluster: { install } }: Inputs): object =>
  Object.entries(install.registries ?? {}).filter(([, { username }]) => username);

export function hostPlan(changed: string[], news: Inputs, olds: Inputs & Progress): Action[] {
  const isUpgrade = touches(changed, "cluster.version");
  const restartsContainerd =
    touches(
      changed,
      "containerdConfig",
      "cluster.endpointHost",
      ...["containerdConfig", "trustedCAs", "proxy"].map((key) => `cluster.install.${key}`),
    ) ||
    !!olds.needs?.includes("containerd") ||
    changedPaths(loginsOf(olds), loginsOf(news)).length > 0;
  // A containerd that we did not set up may read neither our folder of mirrors nor our settings yet.
  const hasMirrors = ({ cluster }: Inputs): boolean => Object.keys(cluster.install.registries ?? {}).length > 0;
  const isPreinstalled = ({ cluster }: Inputs): boolean => cluster.install.source === "preinstalled";
  const mayReconfigure = (hasMirrors(news) && !hasMirrors(olds)) || isPreinstalled(olds) !== isPreinstalled(news);
  return [
    touches(changed, "kubeletVersion") && !isUpgrade && "stage the kubelet",
    isUpgrade && `stage Kubernetes ${isUnknown(news.cluster.version) ? "" : news.cluster.version} and its images`,
    touches(changed, "cluster.binaryVersion") && !isUpgrade && "pull the control plane's images",
    touches(changed, "cluster.install.imageRepository") && "pull Kubernetes' images",
    restartsContainerd
      ? RESTARTS_CONTAINERD
      : touches(changed, "cluster.version", "cluster.install.imageRepository") &&
        disrupts("restart containerd if the pause image is new", { effects: ["containerd"] }),
    !restartsContainerd &&
      mayReconfigure &&
      disrupts("restart containerd if its configuration changes", { effects: ["containerd"] }),
    touches(changed, "cluster.install.registries") && "update registry mirrors",
    touches(changed, "hostAliases") && "update /etc/hosts",
    ...changedParts(olds.runtime, news.runtime).map((part) => `stage ${PART_NAMES[part]}`),
    touches(changed, "sysctls") && "set sysctls",
    touches(changed, "kernelModules") && "load kernel modules",
    touches(changed, "packages") && "install packages that are missing",
    touches(changed, "openPorts") &&
      (news.openPorts ? "open its firewall" : "leave its firewall open, until the node is removed"),
  ].filter((line) => line !== false);
}
