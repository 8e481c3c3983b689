import { NoControlPlaneError } from "../clients/probe-members";
import { clusterPathsWith } from "../config/arguments";
import { type ClusterInputs, type ClusterObserved, dueRestore, type InitSettings } from "../config/cluster-inputs";
import { ignoredFlagWarnings } from "../config/flag-rules";
import { metricsAddonName } from "../config/metrics";
import { nodeSettings, type NodeSettings, type PoolArguments } from "../config/node-settings";
import { clusterForControlPlane, memberSettings, withRangesOf } from "../config/resource-inputs";
import { InvalidInput } from "../config/schema/parse";
import { parseCluster } from "../config/settings";
import { POD_COMPONENTS } from "../config/values/components";
import type { KubeObject } from "../config/values/manifests";
import { type Bag, mapValues, pick, textAt } from "../config/values/objects";
import { hasUnknown, type MaybeUnknown, UNKNOWN } from "../config/values/unknown";
import { createCluster } from "../operations/create-cluster";
import { deleteCluster } from "../operations/delete-cluster";
import { lookAtCluster } from "../operations/look-at-cluster";
import { refreshCluster, updateCluster } from "../operations/update-cluster";
import { disrupts } from "../plan/actions";
import { isRenewalDue } from "../plan/certificates";
import { touches } from "../plan/changes";
import { APPLIED_BY_CLUSTER, clusterRefusals } from "../plan/cluster-change";
import { clusterWarnings } from "../plan/cluster-warnings";
import { originLines } from "../plan/origins";
import { clusterFaults, kubeletFaults } from "../plan/hazards/release-flags";
import { dueRotations, ROTATION_KINDS, rotationWarning } from "../plan/rotation";
import { clusterPlan } from "../procedures";
import { localArchiveTime } from "../procedures/restore/source";
import { creationWarning, restoreWords } from "../procedures/restore/words";
import type { Definition } from "../pulumi/definition";
import { type Run } from "../runtime/run";
import { declareWindow, liftWindow } from "../runtime/window";
import { CLUSTER_WIRING } from "../stored/state";
import {
  checkAuthority,
  checkEmulatedPatch,
  checkEncryptionLasts,
  checkIsNotHeld,
  checkProvidersArePinned,
  checkRestoreIsNew,
  lastingEncryption,
} from "./cluster-checks";
import { checkFlags } from "./flag-checks";
import { checkClusterHazards } from "./hazard-checks";
import { argumentsOf, fileHashesOf, machinesOf, type SentControlPlanes, withEmulation } from "./inputs";

/** A name and unparsed arguments. */
type SentControlPlane = Bag & { name: string; poolArguments?: PoolArguments };

interface Sent extends SentControlPlanes {
  /** The first control plane, with those that may start with it. The key is stored in state, so it cannot be renamed. */
  founder: SentControlPlane & { hasWorkers: boolean; peers?: Record<string, SentControlPlane> };
  /** Whether each control plane is paused, by name. */
  pausedNodes: Record<string, MaybeUnknown<boolean>>;
  workerNames: string[];
  /** As JSON: the names of the objects in its Addons, which one of them must not delete before another has taken them over. */
  addonObjects?: string;
  /** The names of those Addons whose manifests are Outputs. */
  unseenAddons?: string[];
  /** The Kubernetes providers that take its kubeconfig and have no `clusterIdentifier`. */
  unpinnedProviders?: string[];
  /** Set by an inline program, whose resources Pulumi deploys all the same. */
  hasProgramThrown?: boolean;
}

/**
 * The inputs that update the Cluster. The control planes apply all the others, so that if they roll a change back, the
 * Cluster's state is not ahead of them.
 */
const UPDATED_BY = [...APPLIED_BY_CLUSTER, ...clusterPathsWith("always stored"), "isPreinstalled"];

const archiveTimeOf = (restore: object): string | undefined =>
  localArchiveTime(textAt(restore, ["from", "localPath"]) ?? "");

export const cluster = (run: Run): Definition<ClusterInputs, ClusterObserved, Sent> => ({
  timeouts: ({ timeouts }) => timeouts,
  leasedOn: ({ ssh, controlPlanes, members = [] }) => ({ ssh, controlPlanes: [...controlPlanes, ...members] }),
  place: ({ name }) => ({ cluster: name }),

  check(raw, olds, warn, checkLater) {
    if (raw.hasProgramThrown)
      throw new InvalidInput([
        `Cluster "${raw.name}" is left as it is, since the program threw before it had declared everything.`,
      ]);
    run.declared.clusterNames.add(raw.name);
    const parsed = withEmulation(run, parseCluster(raw.name, argumentsOf(raw, ...CLUSTER_WIRING)), [olds?.version]);
    const { settings } = parsed;
    declareWindow(run, raw.name, settings.window);
    POD_COMPONENTS.flatMap((name) => ignoredFlagWarnings(name, `${name}.extraArgs`, settings[name].extraArgs)).forEach(
      warn,
    );
    const { hasWorkers, peers = {}, ...first } = raw.founder;
    const parseNode = ({ name, poolArguments: pool, ...args }: SentControlPlane): NodeSettings =>
      nodeSettings("controlPlane", name, { ...args, host: UNKNOWN }, { cluster: parsed, pool, hasWorkers });
    const forInit = (node: SentControlPlane): InitSettings => ({
      ...memberSettings(parseNode(node), settings.version, fileHashesOf(run)),
      name: node.name,
    });
    const hasPeers = !olds && !settings.restore && !settings.adopt && Object.keys(peers).length > 0;
    const news = {
      ...clusterForControlPlane(raw.name, withRangesOf(parseNode(first), settings)),
      certificates: settings.certificates,
      encryptSecrets: lastingEncryption(settings, olds),
      controlPlanes: machinesOf(raw.controlPlanes, olds?.controlPlanes),
      paused: settings.paused,
      adopt: settings.adopt || undefined,
      restore: settings.restore,
      rotate: settings.rotate,
      upgradeVia: settings.upgradeVia,
      founder:
        olds && !settings.restore
          ? undefined
          : { ...forInit(first), peers: hasPeers ? mapValues(peers, forInit) : undefined },
    };
    const { pausedNodes } = raw;
    checkIsNotHeld(pausedNodes, olds, news);
    checkLater((state) => {
      checkEmulatedPatch(settings, state, news);
      checkEncryptionLasts(settings, state.isWaiting || !olds ? state : olds, news);
      if (!state.isWaiting) return;
      checkIsNotHeld(pausedNodes, state, news);
      checkClusterHazards(run, settings, news, state, () => undefined);
    });
    run.declared.pausedControlPlanes.set(
      raw.name,
      Object.keys(pausedNodes).filter((name) => pausedNodes[name] === true),
    );
    run.declared.workerNames.set(raw.name, raw.workerNames);
    run.declared.unpinnedProviders.set(raw.name, raw.unpinnedProviders ?? []);
    run.declared.unseenAddons.set(raw.name, new Set(raw.unseenAddons));
    for (const [addon, objects] of JSON.parse(raw.addonObjects ?? "[]") as [string, KubeObject[]][])
      run.declared.declareAddonObjects(raw.name, addon, objects);
    if (settings.metrics === true && !run.declared.addonObjectsOf(raw.name).has(metricsAddonName(raw.name)))
      throw new InvalidInput([
        `Cluster "${raw.name}": metrics adds a resource, and so cannot come from an Output. Give metrics: true on the cluster itself.`,
      ]);
    checkAuthority(news, olds);
    checkFlags(run, parsed, `Cluster "${raw.name}"`, warn, {
      found: [...clusterFaults(news), ...(!olds && news.founder ? kubeletFaults(news.founder) : [])],
      before: olds ? clusterFaults(olds) : [],
    });
    checkClusterHazards(run, settings, news, olds, warn);
    if (olds) checkProvidersArePinned(raw.unpinnedProviders ?? [], olds, news);
    if (!olds && news.etcd.hostService === true && !news.adopt)
      throw new InvalidInput([
        `Cluster "${raw.name}": etcd.hostService describes a cluster that exists. Set adopt: true, or remove it.`,
      ]);
    if (!olds && news.restore) warn(creationWarning(news.restore, archiveTimeOf(news.restore)));
    return news;
  },

  origins(raw, changed, news, olds) {
    const { layers } = parseCluster(raw.name, argumentsOf(raw, ...CLUSTER_WIRING));
    return layers.length > 1
      ? originLines(
          changed.filter((path) => touches([path], ...APPLIED_BY_CLUSTER)),
          olds,
          news,
          layers,
        )
      : [];
  },

  plan: (changed, news, olds) => clusterPlan({ olds, news, changed }),

  creation({ name, adopt, restore }) {
    if (restore) return [disrupts(`create it from the backup${adopt ? ", and adopt the workers that are left" : ""}`)];
    if (adopt) return [disrupts("adopt it; nothing restarts")];
    const hasKnownMachine = [...run.declared.hostsOf(name).values()].some(({ machine }) => machine);
    return [disrupts(`kubeadm init${hasKnownMachine ? ", unless its control planes already run it" : ""}`)];
  },

  diff({ id, state, news, changed, isDeclared }) {
    const problems = clusterRefusals(state, news, changed);
    if (problems.length > 0) throw new InvalidInput(problems.map((problem) => `Cluster "${news.name}": ${problem}`));
    if (isDeclared) checkRestoreIsNew(news, state);
    if (isDeclared && !hasUnknown(news))
      run.declared.clusters.set(id, { inputs: news, declared: news.controlPlanes, members: state.members });
    // A value that has become secret must be stored again.
    const hasNewSecret =
      touches(changed, "secretPaths") &&
      news.secretPaths.some(
        (path) => path[0] !== "founder" && !state.secretPaths.some((old) => old.join() === path.join()),
      );
    const isCaEnding = isRenewalDue(state.caExpiresAt, { validity: state.certificates.caValidity });
    const restore = isDeclared && dueRestore(state, news);
    if (restore) liftWindow(run, news.name);
    const due = isDeclared ? dueRotations(news.rotate, state.rotations) : [];
    const reused = ROTATION_KINDS.filter(
      (kind) => news.rotate?.[kind] && news.rotate[kind] !== state.rotate?.[kind] && !due.includes(kind),
    );
    // Once the new CA signs, the rest of its rotation changes no kubeconfig.
    const reissuing = dueRotations({ ...news.rotate, keepOldCa: true }, state.rotations);
    if (state.needs?.includes("kubeconfig") && !due.includes("kubeconfig")) reissuing.push("ca");
    if (isDeclared)
      run.declared.credentials.set(id, { ...pick(state, ["caHash", "adminUser"]), due: news.paused ? [] : reissuing });
    return {
      updates: touches(changed, ...UPDATED_BY) || hasNewSecret || !!restore || due.length > 0,
      warning: [
        restore && restoreWords(restore, archiveTimeOf(restore)).warning,
        ...due.map((kind) => rotationWarning(kind, news.rotate ?? {})),
        due.includes("serviceAccountKey") &&
          state.tokenSecrets &&
          `At the last refresh, long-lived tokens were in ${state.tokenSecrets.join(", ")}.`,
        ...(isDeclared ? reused : []).map(
          (kind) => `rotate.${kind} has had this value before, so nothing is replaced.`,
        ),
        isCaEnding &&
          !due.includes("ca") &&
          `The cluster's CA is valid until ${state.caExpiresAt}. Replace it before then, with rotate.ca.`,
        ...(isDeclared ? clusterWarnings(changed, state, news) : []),
      ]
        .filter(Boolean)
        .join(" "),
    };
  },

  look: (task, { id, state, news, changed }) => lookAtCluster(task, id, { olds: state, news, changed }),

  async create({ task }, news) {
    liftWindow(run, news.name);
    const created = await createCluster(task, news);
    run.declared.createdClusters.add(created.id);
    return created;
  },
  onFailedCreate: () => (run.declared.hasFailedCreate = true),
  update: (task, { id, state, news, changed }) => updateCluster(task, id, { olds: state, news, changed }),
  read: refreshCluster,
  isFatalToRead: (error) => error instanceof NoControlPlaneError,
  delete: deleteCluster,
});
