// What a preview warns of in an edit of the Cluster.
import type { ClusterInputs } from "../config/cluster-inputs";
import { hasEtcdPods } from "../config/settings";
import { hasUnknown } from "../config/values/unknown";
import { touches } from "./changes";
import { etcdAdvice, etcdSteps } from "./upgrade";

export function clusterWarnings(changed: string[], olds: ClusterInputs, news: ClusterInputs): string[] {
  const isKnown = !hasUnknown([news.version, news.upgradeVia, news.etcd]);
  const steps =
    isKnown && hasEtcdPods(news)
      ? etcdSteps({ ...olds.etcd, version: olds.version }, { ...news.etcd, version: news.version }, news.upgradeVia)
      : [];
  return [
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
