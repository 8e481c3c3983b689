// Renders a control plane's static pods with its own kubeadm, and keeps what they were last made from.
import { randomBytes } from "node:crypto";
import { parseAllDocuments, parseDocument } from "yaml";
import { POD_COMPONENTS, POD_NAMES, type PodComponent } from "../config/values/components";
import { flagName, type Flags, overlayFlags, setFlags, withoutNamesOf } from "../config/values/flags";
import type { Identity } from "../config/machine";
import { valueAt } from "../config/values/objects";
import { MANIFESTS_DIR, PATCHES_DIR, RECORD_DIR } from "../stored/paths";
import { type PodOverrides, overridesPatch, withOverrides } from "../config/render/pod-overrides";
import { clusterConfiguration, localConfiguration } from "../config/render/kubeadm";
import {
  configuredFlags,
  fullConfiguration,
  type Inheritance,
  type ControlPlaneSpec,
  stillInherited,
} from "../config/render/control-plane-spec";
import {
  containerOf,
  flagsOf,
  type Owned,
  patchFor,
  type PodSettings,
  type Rendering,
  renderPod,
  revisionOf,
  type StaticPod,
} from "../config/render/static-pod";
import { toYaml } from "../config/render/yaml";
import type { ClusterForControlPlane } from "../config/resource-inputs";
import { type HostFile, readIfExists, sha256 } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { lines, PRIVATE_DIR, type Script, sh } from "../scripts/script";
import type { NodeContext } from "../clients/node-context";

export const POD_RECORD_FILE = `${RECORD_DIR}/pods.json`;
const ETCD_JOIN_FLAGS = ["initial-cluster", "initial-cluster-state"];

export const manifestPath = (component: PodComponent): string => `${MANIFESTS_DIR}/${POD_NAMES[component]}.yaml`;
export const newRevision = (): string => randomBytes(8).toString("hex");

export interface PodRecord extends ControlPlaneSpec {
  owned: Partial<Record<PodComponent, Owned>>;
  /** As it joined. kubeadm would cut them to the member itself, which on an empty disk founds a second cluster. */
  etcdJoinFlags: Flags;
  inherited?: Inheritance;
}

export interface RenderedPod extends Rendering {
  component: PodComponent;
  live?: StaticPod;
  /** As kubeadm gives it, with our changes and nothing of the live pod. */
  base: StaticPod;
  overrides?: PodOverrides;
  /** Flags of the cluster as it was adopted, which the program does not name. */
  inheritedFlags: Flags;
}

export function controlPlaneSpecOf({
  cluster,
  settings,
  machine,
}: NodeContext<ClusterForControlPlane>): ControlPlaneSpec {
  const wishesFor = (component: PodComponent): PodSettings => {
    const { probes, resources } =
      component === "etcd" ? { probes: undefined, resources: undefined } : cluster[component];
    const mounted = Object.entries(settings.files)
      .filter(([, { mountInto }]) => mountInto?.includes(component))
      .sort(([a], [b]) => (a < b ? -1 : 1));
    const { caCert, clientCert, clientKey } = (component === "apiServer" && cluster.etcd.external) || {};
    const hidden = [
      machine.identity.token,
      toYaml(resources ?? {})
        .split("\n")
        .sort(),
      mounted.map(([, { content }]) => content),
      caCert,
      clientCert,
      clientKey,
    ];
    return {
      flags: cluster[component].extraArgs,
      probes,
      resources,
      mounts: mounted.map(([path]) => path),
      inputsHash: sha256(JSON.stringify(hidden)).slice(0, 16),
    };
  };
  const components = POD_COMPONENTS.filter((component) => component !== "etcd" || !cluster.etcd.external);
  return {
    configuration: clusterConfiguration(cluster),
    wishes: Object.fromEntries(components.map((component) => [component, wishesFor(component)])),
  };
}

/** A manifest that cannot be parsed counts as missing. */
function readPod(text: string): StaticPod | undefined {
  const document = parseDocument(text);
  const pod: unknown = document.errors.length === 0 ? document.toJS() : undefined;
  const hasList = (...path: string[]): boolean => Array.isArray(valueAt(pod, ["spec", ...path]));
  return hasList("volumes") && hasList("containers", "0", "command") && hasList("containers", "0", "volumeMounts")
    ? (pod as StaticPod)
    : undefined;
}

export interface PodState {
  record?: PodRecord;
  live: Partial<Record<PodComponent, StaticPod>>;
}

/** `otherPath` gives where else a manifest may be. */
export async function readPods(remote: Remote, otherPath?: (component: PodComponent) => string): Promise<PodState> {
  const read = async (component: PodComponent): Promise<[PodComponent, StaticPod | undefined]> => {
    const text =
      (await readIfExists(remote, manifestPath(component))) ??
      (otherPath && (await readIfExists(remote, otherPath(component))));
    return [component, readPod(text ?? "")];
  };
  const [record, live] = await Promise.all([
    readIfExists(remote, POD_RECORD_FILE),
    Promise.all(POD_COMPONENTS.map(read)),
  ]);
  return { record: record ? (JSON.parse(record) as PodRecord) : undefined, live: Object.fromEntries(live) };
}

/** A dry run writes only to the folder that it is given, or in older releases to one inside it. */
async function kubeadmPods(
  remote: Remote,
  kubeadm: string,
  identity: Identity,
  configuration: object,
  components: PodComponent[],
): Promise<StaticPod[]> {
  const phase = (...words: string[]): Script =>
    sh`env -i PATH="$PATH" KUBEADM_INIT_DRYRUN_DIR="$dir" ${kubeadm} init phase ${words} --dry-run --config "$dir/config" >/dev/null`;
  const printed = await remote.run(
    "render its static pods",
    lines([
      sh`${PRIVATE_DIR}; printf %s ${toYaml(localConfiguration(identity), configuration)} >"$dir/config"`,
      phase("control-plane", "all"),
      components.includes("etcd") && phase("etcd", "local"),
      ...components.map((component) => sh`echo ---; cat "$(find "$dir" -name ${POD_NAMES[component]}.yaml)"`),
    ]),
  );
  return parseAllDocuments(printed).map((document) => document.toJS() as StaticPod);
}

export interface Carried extends Partial<Pick<PodRecord, "owned" | "etcdJoinFlags" | "inherited">> {
  live?: PodState["live"];
}

export const podRecordFile = (record: PodRecord): HostFile => ({
  path: POD_RECORD_FILE,
  content: JSON.stringify(record),
  mode: "600",
});

/** Each keeps the revision that it runs with, so that rendering alone changes nothing. */
export async function renderPods(
  remote: Remote,
  kubeadm: string,
  identity: Identity,
  spec: ControlPlaneSpec,
  { live = {}, owned, etcdJoinFlags = [], inherited: given }: Carried,
): Promise<{ pods: RenderedPod[]; record: PodRecord }> {
  const inherited = given && stillInherited(given, spec);
  const components = POD_COMPONENTS.filter((component) => spec.wishes[component]);
  const bases = await kubeadmPods(remote, kubeadm, identity, fullConfiguration(spec, inherited), components);
  const liveJoinFlags = live.etcd && flagsOf(live.etcd).filter((flag) => ETCD_JOIN_FLAGS.includes(flagName(flag)));
  const pods = components.map((component, index) => {
    const overrides = inherited?.deviations?.[component];
    const base = overrides ? withOverrides(bases[index]!, overrides) : bases[index]!;
    const joinFlags = liveJoinFlags ?? etcdJoinFlags;
    if (component === "etcd")
      containerOf(base).command = [...withoutNamesOf(containerOf(base).command, joinFlags), ...joinFlags];
    const revision = revisionOf(live[component]) ?? newRevision();
    return {
      component,
      live: live[component],
      base: renderPod(component, base, spec.wishes[component]!, revision).pod,
      overrides,
      inheritedFlags: setFlags(
        overlayFlags(configuredFlags(inherited?.configuration ?? {}, component), overrides?.flags ?? []),
      ),
      ...renderPod(component, base, spec.wishes[component]!, revision, live[component], owned?.[component]),
    };
  });
  const nowOwned = Object.fromEntries(pods.map((one) => [one.component, one.owned]));
  return { pods, record: { ...spec, owned: nowOwned, etcdJoinFlags, inherited } };
}

export const patchFile = ({
  component,
  pod,
  overrides,
}: Pick<RenderedPod, "component" | "pod" | "overrides">): HostFile => ({
  path: `${PATCHES_DIR}/${POD_NAMES[component]}+json.json`,
  content: JSON.stringify([...patchFor(pod), ...(overrides ? overridesPatch(pod, overrides) : [])]),
  mode: "600",
});
