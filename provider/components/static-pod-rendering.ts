// Renders a control plane's static pods with its own kubeadm, and keeps what they were last made from.
import { randomBytes } from "node:crypto";
import { fullConfiguration, inheritedFlags, stillInherited } from "../config/render/control-plane-spec";
import { dataDirOf, withDataDir } from "../config/render/etcd-data";
import { localConfiguration } from "../config/render/kubeadm";
import { overridesPatch, withOverrides } from "../config/render/pod-overrides";
import {
  containerOf,
  emulating,
  flagsOf,
  hostPathOf,
  patchFor,
  type Rendering,
  renderPod,
  revisionOf,
} from "../config/render/static-pod";
import { readConfig, toYaml } from "../config/render/yaml";
import { POD_COMPONENTS, POD_NAMES, type PodComponent } from "../config/values/components";
import { flagName, type Flags, overlayFlags, setFlags, withoutNamesOf } from "../config/values/flags";
import { entryOf, textAt } from "../config/values/objects";
import { versionIn } from "../config/values/versions";
import { together } from "../runtime/concurrency";
import { readIfExists, readJsonFile } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { perRun } from "../runtime/run";
import type { HostFile } from "../scripts/files";
import { lines, PRIVATE_DIR, type Script, sh } from "../scripts/script";
import type { CredentialRecord } from "../stored/credentials";
import type { Identity } from "../stored/machine-record";
import { MANIFESTS_DIR, PATCHES_DIR, PKI_DIR, POD_RECORD_FILE } from "../stored/paths";
import {
  type ControlPlaneSpec,
  type PodOverrides,
  type PodRecord,
  podRecordSchema,
  podRecordText,
} from "../stored/pod-record";
import { type StaticPod, staticPodSchema } from "../stored/static-pod";
import { readCredentialRecord, recordedFlags, withoutEncryptionFlag } from "./credential-record";

const ETCD_JOIN_FLAGS = ["initial-cluster", "initial-cluster-state"];

export const manifestPath = (component: PodComponent): string => `${MANIFESTS_DIR}/${POD_NAMES[component]}.yaml`;
export const newRevision = (): string => randomBytes(8).toString("hex");

export interface RenderedPod extends Rendering {
  component: PodComponent;
  live?: StaticPod;
  /** kubeadm's manifest with our changes, and nothing merged from the live pod. */
  base: StaticPod;
  overrides?: PodOverrides;
  /** For etcd: the folder that the configuration names, if its data is still in another. */
  dueDataDir?: string;
  /** Flags of the cluster as it was adopted, which the program does not name. */
  inheritedFlags: Flags;
}

/** By their text. Parsing YAML is slow, and several steps read the same manifests. */
const parsedPods = perRun(() => new Map<string, StaticPod | undefined>());

/** A manifest that cannot be parsed counts as missing. */
const readPod = ({ task }: Remote, text: string): StaticPod | undefined =>
  structuredClone(entryOf(parsedPods(task.run), text, () => staticPodSchema.safeParse(readConfig(text)).data));

export interface PodState {
  record?: PodRecord;
  live: Partial<Record<PodComponent, StaticPod>>;
}

/**
 * Reads the manifests and their record. `otherPath` says where to look for a manifest that is not in its usual place.
 */
export async function readPods(remote: Remote, otherPath?: (component: PodComponent) => string): Promise<PodState> {
  const read = async (component: PodComponent): Promise<[PodComponent, StaticPod | undefined]> => {
    const text =
      (await readIfExists(remote, manifestPath(component))) ??
      (otherPath && (await readIfExists(remote, otherPath(component))));
    return [component, readPod(remote, text ?? "")];
  };
  const [record, live] = await Promise.all([
    readJsonFile(remote, POD_RECORD_FILE, podRecordSchema),
    Promise.all(POD_COMPONENTS.map(read)),
  ]);
  return { record, live: Object.fromEntries(live) };
}

/** What each dry run printed, by machine and script. A run asks again after a join, and before and after a drain. */
const dryRuns = perRun(() => new Map<string, string>());

/** A dry run writes only to the folder that it is given, or in older releases to one inside it. */
async function kubeadmPods<T extends { component: PodComponent }>(
  remote: Remote,
  kubeadm: string,
  identity: Identity,
  configuration: object,
  wanted: T[],
): Promise<(T & { kubeadmPod: StaticPod })[]> {
  const components = wanted.map(({ component }) => component);
  const phase = (...words: string[]): Script =>
    sh`env -i PATH="$PATH" KUBEADM_INIT_DRYRUN_DIR="$dir" ${kubeadm} init phase ${words} --dry-run --config "$dir/config" >/dev/null`;
  const script = lines([
    sh`${PRIVATE_DIR}; printf %s ${toYaml(localConfiguration(identity), configuration)} >"$dir/config"`,
    phase("control-plane", "all"),
    components.includes("etcd") && phase("etcd", "local"),
    ...components.map((component) => sh`echo ---; cat "$(find "$dir" -name ${POD_NAMES[component]}.yaml)"`),
  ]);
  const [known, key] = [dryRuns(remote.task.run), identity.token + script.text];
  const printed = known.get(key) ?? (await remote.run("render its static pods", script));
  known.set(key, printed);
  const pods = printed.split(/^---$/m).flatMap((text) => readPod(remote, text) ?? []);
  return wanted.map((entry, index) => {
    const kubeadmPod = pods[index];
    if (!kubeadmPod) throw remote.error("cannot render its static pods", "kubeadm wrote something else");
    return { ...entry, kubeadmPod };
  });
}

export interface Carried extends Partial<Pick<PodRecord, "owned" | "etcdJoinFlags" | "inherited">> {
  live?: PodState["live"];
  /** By default, the machine's own. */
  credentials?: CredentialRecord;
}

export const podRecordFile = (record: PodRecord): HostFile => ({
  path: POD_RECORD_FILE,
  content: podRecordText(record),
  mode: "600",
});

/** The flags name files in the PKI folder, which a pod of Kubespray's has only under another path. */
function withRecordedFlags(pod: StaticPod, recorded: Flags): StaticPod {
  if (recorded.length === 0) return pod;
  const container = containerOf(pod);
  container.command = [...container.command.slice(0, 1), ...setFlags(overlayFlags(flagsOf(pod), recorded))];
  if (!hostPathOf(pod, PKI_DIR)) {
    container.volumeMounts.push({ name: "pulumi-pki", mountPath: PKI_DIR, readOnly: true });
    pod.spec.volumes.push({ name: "pulumi-pki", hostPath: { path: PKI_DIR, type: "Directory" } });
  }
  return pod;
}

/** Each pod keeps the revision that it runs with, so that rendering alone restarts nothing. */
export async function renderPods(
  remote: Remote,
  kubeadm: string,
  identity: Identity,
  spec: ControlPlaneSpec,
  { live = {}, owned, etcdJoinFlags = [], inherited: given, credentials: givenCredentials }: Carried,
): Promise<{ pods: RenderedPod[]; record: PodRecord }> {
  const inherited = given && stillInherited(given, spec);
  const wanted = POD_COMPONENTS.flatMap((component) => {
    const settings = spec.podSettings[component];
    return settings ? { component, settings } : [];
  });
  const [bases, credentials] = await together(
    kubeadmPods(remote, kubeadm, identity, fullConfiguration(spec, inherited), wanted),
    givenCredentials ?? readCredentialRecord(remote),
  );
  const version = versionIn(textAt(spec.configuration, ["kubernetesVersion"]) ?? "")!;
  const liveJoinFlags = live.etcd && flagsOf(live.etcd).filter((flag) => ETCD_JOIN_FLAGS.includes(flagName(flag)));
  const pods = bases.map(({ component, settings: named, kubeadmPod }) => {
    const settings = credentials.isEncrypting ? withoutEncryptionFlag(named) : named;
    const overrides = inherited?.podOverrides?.[component];
    const inheriting = overrides ? withOverrides(kubeadmPod, overrides) : kubeadmPod;
    const configured = withRecordedFlags(
      settings.binaryVersion ? emulating(inheriting, version, settings.binaryVersion) : inheriting,
      recordedFlags(component, credentials),
    );
    const joinFlags = liveJoinFlags ?? etcdJoinFlags;
    if (component === "etcd")
      containerOf(configured).command = [...withoutNamesOf(containerOf(configured).command, joinFlags), ...joinFlags];
    // A restart must never leave etcd's data behind. Only `moveEtcdData` changes its folder.
    const [wantedDir, liveDir] = component === "etcd" ? [configured, live.etcd].map(dataDirOf) : [];
    const isElsewhere = !!liveDir && !!wantedDir && liveDir !== wantedDir;
    const base = isElsewhere ? withDataDir(configured, liveDir) : configured;
    const revision = revisionOf(live[component]) ?? newRevision();
    return {
      component,
      live: live[component],
      base: renderPod(component, configured, settings, revision).pod,
      overrides,
      dueDataDir: isElsewhere ? wantedDir : undefined,
      inheritedFlags: inheritedFlags(inherited, component),
      ...renderPod(component, base, settings, revision, live[component], owned?.[component]),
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
