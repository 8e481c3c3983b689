// Settings that leave a cluster without working Services.
import type { CniSettings } from "../../config/cni-settings";
import { KUBE_PROXY_FIELDS } from "../../config/component-fields";
import type { ClusterSettings } from "../../config/settings";
import { isBag, valueAt } from "../../config/values/objects";
import { hasUnknown } from "../../config/values/unknown";
import { fieldHazards } from "./fields";
import { found, type Hazard } from "./hazard";

const KUBECONFIG = "/var/lib/kube-proxy/kubeconfig.conf";

export function kubeProxyHazards({
  kubeProxy,
  networking,
}: Pick<ClusterSettings, "kubeProxy" | "networking">): Hazard[] {
  if (!isBag(kubeProxy)) return [];
  const differs = (path: string, standard: unknown): boolean => {
    const value = valueAt(kubeProxy, path.split("."));
    return typeof value === "string" && value !== "" && !hasUnknown([value, standard]) && value !== String(standard);
  };
  return found(
    ...fieldHazards(kubeProxy, KUBE_PROXY_FIELDS, ["kubeProxy"]),
    differs("clusterCIDR", networking.podSubnet ?? networking) && {
      problem: "kubeProxy.clusterCIDR is not networking.podSubnet, so kube-proxy may masquerade the wrong traffic.",
      instead: "Remove it, unless pods have their addresses from that range.",
    },
    differs("clientConnection.kubeconfig", KUBECONFIG) && {
      problem: "kubeProxy.clientConnection.kubeconfig names a file that kube-proxy's pods do not have.",
      instead: "Remove it.",
    },
  );
}

/** These plugins only connect pods. A manifest or a custom plugin may bring its own service proxy. */
const NEED_KUBE_PROXY: CniSettings["plugin"][] = ["bridge", "flannel", "calico"];

export const networkHazards = (plugin: CniSettings["plugin"], hasKubeProxy: boolean): Hazard[] =>
  found(
    !hasKubeProxy &&
      NEED_KUBE_PROXY.includes(plugin) && {
        problem: `kubeProxy is false, and the "${plugin}" network does not replace kube-proxy, so no Service works, including DNS.`,
        instead: "Remove kubeProxy: false, unless you install another service proxy.",
      },
  );
