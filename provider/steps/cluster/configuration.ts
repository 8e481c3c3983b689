// kubeadm's ConfigMap. Joins and upgrades read it, so it must say what the control planes run.
import { parse } from "yaml";
import { milliseconds } from "../../config/duration";
import { type Bag, isBag, mapValues, pick } from "../../config/objects";
import { clusterConfiguration, localConfiguration } from "../../config/render/kubeadm";
import type { ControlPlaneView } from "../../config/views";
import { changedPaths } from "../../plan/changes";
import type { MemberContext } from "../node/context";
import type { Step } from "../step";
import type { Api } from "./api";
import { kubeadmWith } from "./kubeadm";

const CHANGEABLE = ["apiServer", "controllerManager", "scheduler", "etcd", "proxy", "certificateValidityPeriod"];

export async function storedConfiguration(api: Api): Promise<Bag> {
  const stored = await api.get<{ data: { ClusterConfiguration: string } }>(
    "/api/v1/namespaces/kube-system/configmaps/kubeadm-config",
  );
  return (parse(stored?.data.ClusterConfiguration ?? "") as Bag | null) ?? {};
}

/** kubeadm drops what is empty, adds etcd's folder, and writes durations its own way. */
function essence(value: unknown, key = ""): unknown {
  if (key === "certificateValidityPeriod") return milliseconds(String(value));
  if (key === "dataDir") return undefined;
  if (Array.isArray(value)) return value.length > 0 ? value.map((item) => essence(item)) : undefined;
  if (!isBag(value)) return value || undefined;
  const entries = Object.entries(mapValues(value, essence)).filter(([, inner]) => inner !== undefined);
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}

/** Comes after the node's own restart, so that a setting which does not work is never stored. */
export function storeConfiguration({ api, remote, machine, cluster }: MemberContext<ControlPlaneView>): Step {
  const wanted = clusterConfiguration(cluster) as Bag;
  return {
    name: "store kubeadm's configuration",
    async observe() {
      const stored = await storedConfiguration(api);
      // Only an upgrade may change the version there.
      if ((stored.kubernetesVersion ?? wanted.kubernetesVersion) !== wanted.kubernetesVersion) return [];
      const [before, after] = [stored, wanted].map((configuration) => essence(pick(configuration, CHANGEABLE)));
      return changedPaths(before, after).map((path) => `the ConfigMap kubeadm-config differs in ${path}`);
    },
    async apply() {
      await remote.run(
        "store kubeadm's configuration",
        kubeadmWith([localConfiguration(machine.identity), wanted], "init", "phase", "upload-config", "kubeadm"),
      );
    },
  };
}
