// The rows for kube-proxy, CoreDNS and their images. Each is one roll-out of Kubernetes' own, so only a removal can be left behind.
import { moveImages } from "../components/addon-images";
import { configureDns, dnsDrift, installDns, removeDns } from "../components/core-dns";
import { updateCredentialRecord } from "../components/credential-record";
import { configureKubeProxy, kubeProxyDrift } from "../components/kube-proxy";
import { storedConfiguration } from "../components/kubeadm-config";
import { underlay, unnamed } from "../config/inheritance";
import { disrupts } from "../plan/actions";
import { touches } from "../plan/changes";
import { onEach } from "../runtime/concurrency";
import { unchangedIfUndone } from "../runtime/transaction";
import { type ClusterMembers, reachControlPlanes, recordsOf } from "./participants";
import { afterRestore, ANY_WORK, type Edit, type Procedure, type ProcedureRun } from "./procedure";
import { hasUpgrade } from "./upgrade/plan";
import { awaitStaging } from "./workers";

/** A restore brings back older settings, and an upgrade may bring a new Corefile of kubeadm's, which ours is made from. */
const afterRestoreOrUpgrade = (run: ProcedureRun): boolean => run.isRestored || run.ran.includes("upgrade");

const hasWork = async (run: ProcedureRun, path: string, drift: Procedure["drift"] & object): Promise<boolean> =>
  touches(run.changed, path) || (await drift(run)).length > 0;

type SystemAddon = "coreDns" | "kubeProxy";

/** A renamed Cluster is created, and runs no procedure that would bring the add-on back. */
const ALL_BUT_RENAME = ANY_WORK.filter((work) => work !== "rename");

/** A run that removed the add-on may have been killed, and its edit reverted. */
const removalOf =
  (addon: SystemAddon, name: string): Procedure["underWay"] =>
  (controlPlanes, _asked, edit) =>
    edit &&
    edit.news[addon] !== false &&
    controlPlanes.some(({ credentials }) => credentials.removedAddons?.includes(addon))
      ? { problem: `${name} has been removed`, goesWith: ALL_BUT_RENAME }
      : undefined;

const isRemoved = async (run: ProcedureRun, addon: SystemAddon): Promise<boolean> =>
  (await recordsOf(await reachControlPlanes(run))).some(({ removedAddons }) => removedAddons?.includes(addon));

async function noteRemoved(run: ProcedureRun, addon: SystemAddon, isGone: boolean): Promise<void> {
  await onEach((await reachControlPlanes(run)).controlPlanes, ({ remote }) =>
    updateCredentialRecord(remote, (record) => {
      const others = record.removedAddons?.filter((one) => one !== addon) ?? [];
      return { ...record, removedAddons: isGone ? [...others, addon] : others };
    }),
  );
}

async function repositoryDrift({ api, cluster }: ClusterMembers): Promise<string[]> {
  const stored = (await storedConfiguration(api)).imageRepository ?? cluster.imageRepository;
  return stored === cluster.imageRepository ? [] : ["kubeadm's ConfigMap has another imageRepository"];
}

export const IMAGES: Procedure = {
  id: "images",
  waitsForWindow: true,
  due: ({ changed }, isNeeded) => [
    (touches(changed, "imageRepository") || isNeeded) &&
      disrupts("restart kube-proxy and CoreDNS, from the new repository"),
  ],
  follows: afterRestore,
  isRevertible: true,
  drift: repositoryDrift,
  async run(run) {
    if (!(await hasWork(run, "imageRepository", repositoryDrift))) return;
    await awaitStaging(run.api, "the new repository's images", "has not changed its image repository");
    await moveImages(run.api, run.cluster, await hasUpgrade(run));
  },
};

function coreDnsPlan({ changed, news: { coreDns } }: Edit, isNeeded: boolean): string {
  if (coreDns === false) return "remove CoreDNS";
  if (isNeeded) return "install CoreDNS if it is missing, or else replace its pods, each before the old one ends";
  return changed.every((path) => !touches([path], "coreDns") || path === "coreDns.replicas")
    ? "scale CoreDNS"
    : "replace CoreDNS's pods, each before the old one ends";
}

const coreDnsDrift = ({ api, cluster }: ClusterMembers): Promise<string[]> => dnsDrift(api, cluster);

export const CORE_DNS: Procedure = {
  id: "coreDns",
  waitsForWindow: true,
  due: (edit, isNeeded) => [(touches(edit.changed, "coreDns") || isNeeded) && disrupts(coreDnsPlan(edit, isNeeded))],
  follows: afterRestoreOrUpgrade,
  isRevertible: true,
  underWay: removalOf("coreDns", "CoreDNS"),
  drift: coreDnsDrift,
  async run(run) {
    const {
      api,
      before,
      cluster: { coreDns },
    } = run;
    const comesBack = coreDns !== false && (await isRemoved(run, "coreDns"));
    if (!comesBack && !(await hasWork(run, "coreDns", coreDnsDrift))) return;
    if (coreDns === false) return noteRemoved(run, "coreDns", true).then(() => removeDns(api));
    if (comesBack || before?.coreDns === false) await installDns(api);
    if (comesBack) await noteRemoved(run, "coreDns", false);
    await unchangedIfUndone(api.task, () => configureDns(api, coreDns));
  },
};

const proxyDrift = ({ api, cluster }: ClusterMembers): Promise<string[]> => kubeProxyDrift(api, cluster);

export const KUBE_PROXY: Procedure = {
  id: "kubeProxy",
  waitsForWindow: true,
  due: ({ news, changed }, isNeeded) => [
    (touches(changed, "kubeProxy") || isNeeded) &&
      disrupts(news.kubeProxy ? "restart kube-proxy on one node, and then on the others" : "remove kube-proxy"),
  ],
  follows: afterRestore,
  isRevertible: true,
  underWay: removalOf("kubeProxy", "kube-proxy"),
  drift: proxyDrift,
  async run(run) {
    const { api, cluster, observed } = run;
    const comesBack = cluster.kubeProxy !== false && (await isRemoved(run, "kubeProxy"));
    if (!comesBack && !(await hasWork(run, "kubeProxy", proxyDrift))) return {};
    if (cluster.kubeProxy === false) await noteRemoved(run, "kubeProxy", true);
    const inheritedKubeProxy =
      observed.inheritedKubeProxy && unnamed(observed.inheritedKubeProxy, cluster.kubeProxy || {});
    const kubeProxy = cluster.kubeProxy && underlay(inheritedKubeProxy ?? {}, cluster.kubeProxy);
    await unchangedIfUndone(api.task, () => configureKubeProxy(api, { ...cluster, kubeProxy }));
    if (comesBack) await noteRemoved(run, "kubeProxy", false);
    return { observed: { inheritedKubeProxy } };
  },
};
