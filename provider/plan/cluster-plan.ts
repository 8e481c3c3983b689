// What an edit makes the Cluster's own update do, in words and in order.
import { type ClusterInputs, dueRestore } from "../config/cluster-inputs";
import type { Restore } from "../config/schema/backup";
import { type Endpoint, hasEtcdPods, internalEndpoint } from "../config/settings";
import { joinHostPort } from "../config/values/addresses";
import { hasUnknown } from "../config/values/unknown";
import { hasUnfinishedWork, type ObservedBy, type Progress } from "../stored/state";
import { type Action, disrupts, present } from "./actions";
import { touched, touches } from "./changes";
import { losesControlPlane, SEPARATELY } from "./cluster-change";
import { dueRotations, ROTATION_PLANS } from "./rotation";
import { etcdAdvice, etcdSteps, kubeletStops, upgradePath } from "./upgrade";

function upgradePlan(olds: ClusterInputs, news: ClusterInputs): (Action | false)[] {
  const isKnown = !hasUnknown([news.version, news.upgradeVia]);
  const path = isKnown ? upgradePath(olds.version, news.version, news.upgradeVia) : ["the new version"];
  const stops = isKnown ? kubeletStops(olds.version, news.version, news.version, news.upgradeVia) : [];
  return [
    !news.etcd.external && disrupts(path.length > 1 ? "take a backup before each step" : "take a backup"),
    disrupts(`upgrade the control planes to ${path.join(", then ")}, one at a time`, { interrupts: "etcd" }),
    ...stops.map(({ version }) => disrupts(`on the way, drain each node and upgrade its kubelet to ${version}`)),
  ];
}

function restoring(restore: Restore): Action {
  const backup = hasUnknown(restore) ? "the backup" : (restore.from.localPath ?? restore.from.hostPath);
  return disrupts("stop the control planes, and roll all data back to the backup", {
    interrupts: "all",
    isRollback: true,
    loss: `ROLLS BACK all that is stored in the cluster to ${backup}. Every later change is lost.`,
  });
}

function coreDnsPlan(changed: string[], { coreDns }: ClusterInputs): string {
  if (coreDns === false) return "remove CoreDNS";
  return changed.every((path) => !touches([path], "coreDns") || path === "coreDns.replicas")
    ? "scale CoreDNS"
    : "replace CoreDNS's pods, each before the old one ends";
}

const ROTATION_RESTARTS = {
  ca: ", restarting the static pods and kubelets",
  serviceAccountKey: ", restarting the API servers and kubelets",
  encryptionKey: ", restarting the API servers",
  kubeconfig: "",
};
const INTERRUPTED_BY = {
  ca: "etcd",
  serviceAccountKey: "apiServer",
  encryptionKey: "apiServer",
  kubeconfig: undefined,
} as const;

const describeEndpoint = (endpoint: Endpoint): string =>
  hasUnknown(endpoint)
    ? "the new one"
    : endpoint === undefined
      ? "HAProxy on each node"
      : joinHostPort(internalEndpoint(endpoint));

/** `olds` lack what was observed while the cluster is paused. */
export const clusterPlan = (
  changed: string[],
  olds: ClusterInputs & Partial<ObservedBy<"Cluster">> & Progress,
  news: ClusterInputs,
): Action[] => {
  const restore = touches(changed, "restore.id") && dueRestore(olds, news);
  const rotations = dueRotations(news.rotate, olds.rotations).filter(
    (kind) => (olds.members && hasUnfinishedWork(olds)) || touches(changed, `rotate.${kind}`, "rotate.keepOldCa"),
  );
  return present([
    restore && restoring(restore),
    touches(changed, "endpoint") &&
      disrupts(
        `move the endpoint to ${describeEndpoint(news.endpoint)}: prove it from every node, restart the kubelets that use the old one and kube-proxy, and take the old one down`,
      ),
    !!olds.etcd.hostService &&
      !news.etcd.hostService &&
      disrupts(
        "take a snapshot, and move etcd into static pods, restarting it, kube-apiserver and kube-controller-manager on one control plane at a time",
        { interrupts: "etcd" },
      ),
    touches(changed, "imageRepository") && disrupts("restart kube-proxy and CoreDNS, from the new repository"),
    ...(touches(changed, "version") ? upgradePlan(olds, news) : []),
    touches(changed, "kubeProxy") &&
      disrupts(news.kubeProxy ? "restart kube-proxy on one node, and then on the others" : "remove kube-proxy"),
    touches(changed, "coreDns") && disrupts(coreDnsPlan(changed, news)),
    touches(changed, "encryptSecrets") &&
      !news.encryptSecrets !== !olds.encryptSecrets &&
      disrupts(`${news.encryptSecrets ? "encrypt" : "decrypt"} every Secret, and restart each API server twice`, {
        interrupts: "apiServer",
      }),
    touches(changed, "certificates.kubeletServing") &&
      !!olds.certificates.kubeletServing &&
      disrupts("restart each API server, to stop verifying kubelets", { interrupts: "apiServer" }),
    ...rotations.map((kind) =>
      disrupts(ROTATION_PLANS[kind], {
        interrupts: INTERRUPTED_BY[kind],
        brief: ROTATION_PLANS[kind] + ROTATION_RESTARTS[kind],
      }),
    ),
  ]);
};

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
