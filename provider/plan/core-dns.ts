// CoreDNS as the program describes it. Our Corefile has a ConfigMap of its own, since an upgrade checks and rewrites kubeadm's.
import { createHash } from "node:crypto";
import type { CoreDns } from "../config/schema/core-dns";
import { CONTROL_PLANE_LABEL } from "../config/settings";
import { keysOf, omit, unique } from "../config/values/objects";
import { COREFILE_PREFIX, OWNED_ANNOTATION } from "../stored/names";
import { type ConfigMap, isReady, type KubeNode, type Pod } from "./objects";
import type { Workload } from "./workloads";

export type DnsDeployment = Extract<Workload, { kind: "Deployment" }>;

const KUBEADM = {
  replicas: 2,
  resources: { limits: { memory: "170Mi" }, requests: { cpu: "100m", memory: "70Mi" } },
  configMap: "coredns",
};

/** Undefined if `base`, the Corefile of kubeadm's ConfigMap, is what the program asks for. Errors follow "it". */
export function corefileOf({ corefile, upstreams, stubDomains = {} }: CoreDns, base: string): string | undefined {
  if (corefile) return corefile;
  if (!upstreams && Object.keys(stubDomains).length === 0) return undefined;
  const ofRoot = /^(\.(?::53)?\s*\{$(?:(?!^\})[^])*?^\s*forward\s+\.)[^{\n]*/m;
  if (!base.trim() || (upstreams && !ofRoot.test(base)))
    throw new Error("has no `forward .` line in a block for the root zone");
  const stubs = Object.entries(stubDomains)
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([zone, servers]) => `${zone}:53 {\n    errors\n    cache 30\n    forward . ${servers.join(" ")}\n}\n`);
  return [`${(upstreams ? base.replace(ofRoot, `$1 ${upstreams.join(" ")} `) : base).trimEnd()}\n`, ...stubs].join("");
}

export const corefileConfigMap = (corefile: string): string =>
  COREFILE_PREFIX + createHash("sha256").update(corefile).digest("hex").slice(0, 10);

type Volume = NonNullable<NonNullable<DnsDeployment["spec"]["template"]["spec"]>["volumes"]>[number];
type Source = NonNullable<NonNullable<Volume["projected"]>["sources"]>[number];

const CONFIG_VOLUME = "config-volume";
const COREFILE_ITEM = { key: "Corefile", path: "Corefile" };

const sourcesOf = ({ projected, configMap }: Volume): Source[] =>
  projected?.sources ?? (configMap ? [{ configMap: omit(configMap, ["defaultMode"]) }] : []);

/** The ConfigMap from which the pods read their Corefile. */
export function configMapOf({ spec }: DnsDeployment): string | undefined {
  const volume = spec.template.spec?.volumes?.find(({ name }) => name === CONFIG_VOLUME);
  return volume && sourcesOf(volume).at(-1)?.configMap?.name;
}

/** The files that someone has put beside kubeadm's Corefile, such as hosts or zones. */
export const addedFiles = ({ data, binaryData }: Pick<ConfigMap, "data" | "binaryData">): string[] =>
  Object.keys({ ...data, ...binaryData }).filter((key) => !["Corefile", "Corefile-backup"].includes(key));

/** Takes the Corefile from the ConfigMap `name`. Every other file stays where it is, so that edits to it still reach the pods. */
function withCorefileOf(volume: Volume, name: string, files: string[]): Volume {
  const isOwn = ({ configMap }: Source): boolean =>
    configMap?.name === KUBEADM.configMap || !!configMap?.name?.startsWith(COREFILE_PREFIX);
  const sources = sourcesOf(volume);
  const listed = sources.filter(isOwn).flatMap(({ configMap }) => (!configMap?.optional && configMap?.items) || []);
  const items = listed.filter(({ key }) => files.includes(key));
  // Nobody has said that the pods need these, so deleting one must not keep a pod from starting.
  const unlisted = files.filter((key) => !items.some((item) => item.key === key)).map((key) => ({ key, path: key }));
  const optional =
    unlisted.length > 0 ? [{ configMap: { name: KUBEADM.configMap, items: unlisted, optional: true } }] : [];
  const beside = sources
    .filter((source) => !isOwn(source))
    .flatMap((source): Source[] => {
      const others = source.configMap?.items?.filter(({ path }) => path !== COREFILE_ITEM.path);
      if (!others) return [source];
      return others.length > 0 ? [{ configMap: { ...source.configMap, items: others } }] : [];
    })
    .concat(optional);
  const own =
    name === KUBEADM.configMap || items.length === 0
      ? [{ name, items: [COREFILE_ITEM, ...items] }]
      : [
          { name: KUBEADM.configMap, items },
          { name, items: [COREFILE_ITEM] },
        ];
  const { defaultMode } = volume.projected ?? volume.configMap ?? {};
  return beside.length + own.length === 1
    ? { name: volume.name, configMap: { ...own[0], defaultMode } }
    : {
        name: volume.name,
        projected: { defaultMode, sources: [...beside, ...own.map((configMap) => ({ configMap }))] },
      };
}

/** What the program sets. `configMap` holds its Corefile, and `files` are the `addedFiles`. */
export interface DnsSettings extends Pick<CoreDns, "replicas" | "resources"> {
  configMap?: string;
  files?: string[];
}

const ownedFields = (desired: DnsSettings): string[] => keysOf(KUBEADM).filter((field) => desired[field] !== undefined);

const ownedIn = ({ metadata }: DnsDeployment): string[] => metadata.annotations?.[OWNED_ANNOTATION]?.split(",") ?? [];

/** Marks a field that an earlier program set. It stays until the adopting program sets it too. */
const KEPT = "kept:";

export function adoptionDnsPatch(live: DnsDeployment, desired: DnsSettings): object | undefined {
  const kept = ownedIn(live).map((entry) =>
    entry.startsWith(KEPT) || ownedFields(desired).includes(entry) ? entry : KEPT + entry,
  );
  return kept.length > 0 ? { metadata: { annotations: { [OWNED_ANNOTATION]: kept.join(",") } } } : undefined;
}

/** No pod ends before its successor is ready, so a Corefile that does not work never takes DNS down. */
const STRATEGY = { type: "RollingUpdate", rollingUpdate: { maxUnavailable: 0, maxSurge: "25%" } };

/** A merge patch. A field that the program has set and no longer does goes back to kubeadm's, and the rest stay. */
export function dnsPatch(live: DnsDeployment, desired: DnsSettings): object | undefined {
  const [owned, named] = [ownedIn(live), ownedFields(desired)];
  const kept = owned.filter((entry) => entry.startsWith(KEPT) && !named.includes(entry.slice(KEPT.length)));
  if (owned.length === kept.length && named.length === 0) return undefined;
  const wanted = <Field extends keyof typeof KUBEADM>(field: Field): DnsSettings[Field] | undefined =>
    desired[field] ?? (owned.includes(field) ? KUBEADM[field] : undefined);
  const { containers = [], volumes = [] } = live.spec.template.spec ?? {};
  const name = wanted("configMap");
  const spec = {
    containers: containers.map((one, index) =>
      index === 0 ? { ...one, resources: wanted("resources") ?? one.resources } : one,
    ),
    volumes: volumes.map((one) =>
      name && one.name === CONFIG_VOLUME ? withCorefileOf(one, name, desired.files ?? []) : one,
    ),
  };
  return {
    metadata: { annotations: { [OWNED_ANNOTATION]: [...named, ...kept].join(",") || null } },
    spec: { replicas: wanted("replicas"), strategy: STRATEGY, template: { spec } },
  };
}

/** Whether anyone but kubeadm and the controllers has changed the object, other than by scaling it. */
export const isCustomized = ({ metadata }: Pick<ConfigMap, "metadata">): boolean =>
  (metadata.managedFields ?? []).some(
    ({ manager = "", subresource }) => !subresource && !["kubeadm", "kube-controller-manager"].includes(manager),
  );

/**
 * The pod to move if all DNS pods are on one node and another could take one. The scheduler prefers to keep them apart,
 * but has no choice while only one node is Ready, and never moves a pod. Another pod is sure to be ready meanwhile.
 */
export function crowdedPod(all: Pod[], nodes: KubeNode[]): Pod | undefined {
  const pods = all.filter(({ metadata }) => !metadata.deletionTimestamp);
  const [taken, ...others] = unique(pods.map(({ spec }) => spec.nodeName));
  const [candidate, ...rest] = pods.toSorted((a, b) => Number(isReady(a)) - Number(isReady(b)));
  if (!taken || others.length > 0 || !candidate?.spec.affinity?.podAntiAffinity || !rest.some(isReady))
    return undefined;
  const couldTake = (node: KubeNode): boolean =>
    node.metadata.name !== taken && isReady(node) && suits(node, candidate);
  return nodes.some(couldTake) ? candidate : undefined;
}

/** `passingTaint` is one that the Node is about to lose. */
function suits({ metadata, spec }: KubeNode, pod: Pod, passingTaint?: string): boolean {
  const { tolerations = [], nodeSelector = {} } = pod.spec;
  return (
    !spec.unschedulable &&
    Object.entries(nodeSelector).every(([key, value]) => metadata.labels?.[key] === value) &&
    (spec.taints ?? []).every(
      ({ key, effect }) =>
        key === passingTaint ||
        effect === "PreferNoSchedule" ||
        tolerations.some((one) => one.key === key && (one.effect ?? effect) === effect),
    )
  );
}

/**
 * A node of its own for each DNS pod that waits for the first network. The scheduler would put them all on the first that is
 * Ready. Control planes come first: their kubelets have run long enough to probe a new pod at once.
 */
export function dnsPlaces(all: Pod[], nodes: KubeNode[]): { pod: Pod; nodeName: string }[] {
  const pods = all.filter(({ metadata }) => !metadata.deletionTimestamp);
  const isPlain = ({ spec }: Pod): boolean =>
    !spec.nodeName && !!spec.affinity?.podAntiAffinity && !spec.affinity.nodeAffinity;
  if (!pods.every(isPlain)) return [];
  const isControlPlane = ({ metadata }: KubeNode): number => Number(CONTROL_PLANE_LABEL in (metadata.labels ?? {}));
  const free = new Set(
    nodes.filter(({ spec }) => spec.podCIDR).toSorted((a, b) => isControlPlane(b) - isControlPlane(a)),
  );
  return pods.flatMap((pod) => {
    const node = [...free].find((one) => suits(one, pod, "node.kubernetes.io/not-ready"));
    return node && free.delete(node) ? { pod, nodeName: node.metadata.name } : [];
  });
}
