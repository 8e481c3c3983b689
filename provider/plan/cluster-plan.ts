// What an edit makes the Cluster's own update do, in words and in order.
import type { ClusterInputs } from "../config/cluster-inputs";
import { type Endpoint, hasEtcdPods, internalEndpoint } from "../config/settings";
import { joinHostPort } from "../config/values/addresses";
import { hasUnknown } from "../config/values/unknown";
import { touched, touches } from "./changes";
import { losesControlPlane, SEPARATELY } from "./cluster-change";
import { ROTATION_KINDS, ROTATION_PLANS } from "./rotation";
import { etcdAdvice, etcdSteps, kubeletStops, upgradePath } from "./upgrade";

function upgradePlan(olds: ClusterInputs, news: ClusterInputs): (string | false)[] {
  const isKnown = !hasUnknown([news.version, news.upgradeVia]);
  const path = isKnown ? upgradePath(olds.version, news.version, news.upgradeVia) : ["the new version"];
  const stops = isKnown ? kubeletStops(olds.version, news.version, news.version, news.upgradeVia) : [];
  return [
    !news.etcd.external && (path.length > 1 ? "take a backup before each step" : "take a backup"),
    `upgrade the control planes to ${path.join(", then ")}, one at a time`,
    ...stops.map(({ version }) => `on the way, drain each node and upgrade its kubelet to ${version}`),
  ];
}

const describeEndpoint = (endpoint: Endpoint): string =>
  hasUnknown(endpoint)
    ? "the new one"
    : endpoint === undefined
      ? "HAProxy on each node"
      : joinHostPort(internalEndpoint(endpoint));

export const clusterPlan = (changed: string[], olds: ClusterInputs, news: ClusterInputs): string[] =>
  [
    touches(changed, "restore.id") && !!news.restore && "stop the control planes, and roll all data back to the backup",
    touches(changed, "endpoint") &&
      `move the endpoint to ${describeEndpoint(news.endpoint)}: prove it from every node, restart the kubelets that use the old one and kube-proxy, and take the old one down`,
    !!olds.etcd.hostService &&
      !news.etcd.hostService &&
      "take a snapshot, and move etcd into static pods, restarting it, kube-apiserver and kube-controller-manager on one control plane at a time",
    touches(changed, "imageRepository") && "restart kube-proxy and CoreDNS, from the new repository",
    ...(touches(changed, "version") ? upgradePlan(olds, news) : []),
    touches(changed, "kubeProxy") &&
      (news.kubeProxy ? "restart kube-proxy on one node, and then on the others" : "remove kube-proxy"),
    touches(changed, "coreDns") &&
      (news.coreDns === false
        ? "remove CoreDNS"
        : changed.every((path) => !touches([path], "coreDns") || path === "coreDns.replicas")
          ? "scale CoreDNS"
          : "replace CoreDNS's pods, each before the old one ends"),
    touches(changed, "encryptSecrets") &&
      !news.encryptSecrets !== !olds.encryptSecrets &&
      `${news.encryptSecrets ? "encrypt" : "decrypt"} every Secret, and restart each API server twice`,
    touches(changed, "certificates.kubeletServing") &&
      !!olds.certificates.kubeletServing &&
      "restart each API server, to stop verifying kubelets",
    ...ROTATION_KINDS.map(
      (kind) => touches(changed, `rotate.${kind}`) && !!news.rotate?.[kind] && ROTATION_PLANS[kind],
    ),
  ].filter((line) => line !== false);

export function clusterWarnings(changed: string[], olds: ClusterInputs, news: ClusterInputs): string[] {
  const [needsAll] = touched(changed, "version", "endpoint");
  const isKnown = !hasUnknown([news.version, news.upgradeVia, news.etcd]);
  const steps =
    isKnown && hasEtcdPods(news)
      ? etcdSteps({ ...olds.etcd, version: olds.version }, { ...news.etcd, version: news.version }, news.upgradeVia)
      : [];
  return [
    !!needsAll &&
      losesControlPlane(olds, news) &&
      `Changing ${needsAll} while removing a control plane works only if that control plane is down. ${SEPARATELY}`,
    touches(changed, "endpoint") &&
      !news.kubeconfig.server &&
      "The exported kubeconfigs get the new server, and copies that name the old one may stop working. A Kubernetes provider needs clusterIdentifier from an earlier `pulumi up`, or it replaces its resources.",
    news.coreDns === false &&
      olds.coreDns !== false &&
      "Pods resolve no names until another DNS server has the address of the Service kube-dns.",
    // A control plane's own preview judges a single step.
    ...(steps.length > 1 ? steps.flatMap((step) => etcdAdvice(...step) ?? []) : []),
  ].filter((line) => line !== false);
}
