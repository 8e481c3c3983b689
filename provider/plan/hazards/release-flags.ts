// Flags and feature gates with which a release's program does not start.
import { EMULATING_PODS } from "../../config/emulation";
import { isManaged } from "../../config/flag-rules";
import { imageTagsOf } from "../../config/image-tags";
import {
  FLAGS,
  GATES,
  hasTableOfMinor,
  isTabled,
  LOCKED_GATES,
  type Names,
  releaseInTag,
} from "../../config/release-flags";
import type { ClusterForControlPlane, ClusterForWorker, MemberSettings } from "../../config/resource-inputs";
import { nearest } from "../../config/schema/builders";
import { hasEtcdPods } from "../../config/settings";
import { POD_NAMES, type PodComponent, type Program } from "../../config/values/components";
import { areKnownFlags, flagName, type Flags, overlayFlags, setFlags } from "../../config/values/flags";
import { isBag, unique, valueAt } from "../../config/values/objects";
import { hasUnknown, isUnknown } from "../../config/values/unknown";
import { minorOf } from "../../config/values/versions";
import { flagIn, isFalse, listOf } from "./setup";
import type { FlagsByProgram } from "../node-change";
import type { Risk } from "../risks/risk";

export interface Fault extends Risk {
  /** False for a release that is newer than its table. Its staged program is then asked. */
  isCertain: boolean;
}

const titleOf = (program: Program): string => (program === "kubelet" ? program : POD_NAMES[program]);

interface Subject {
  id: string;
  /** As a message names it. */
  what: string;
  remove: string;
}

function nameFault(names: Names, name: string, program: Program, release: string, subject: Subject): Fault[] {
  const [minor, minors] = [minorOf(release), names.get(name) ?? []];
  if (minors.includes(minor)) return [];
  const product = program === "etcd" ? "etcd 3" : "Kubernetes 1";
  const [earlier, later] = [minors.filter((one) => one < minor), minors.filter((one) => one > minor)];
  const { id, what, remove } = subject;
  if (earlier.length > 0)
    return [
      { id, problem: `${what} was removed in ${product}.${Math.max(...earlier) + 1}`, next: remove, isCertain: true },
    ];
  const isCertain = isTabled(program, release);
  if (later.length > 0)
    return [{ id, problem: `${what} comes only with ${product}.${Math.min(...later)}`, next: remove, isCertain }];
  const meant = nearest(
    name,
    [...names].flatMap(([one, has]) => (has.includes(minor) ? one : [])),
  );
  const next = meant ? `Did you mean "${meant}"?` : remove;
  return [{ id, problem: `${what} is not known to ${product}.${minor}`, next, isCertain }];
}

/** `gates` are pairs such as "ImageVolume=true". A program that emulates takes the locks of the release that it acts as. */
function gateFaults(gates: string[], where: string, release: string, { checksLocks = true } = {}): Fault[] {
  return gates.flatMap((pair) => {
    const [name = "", value] = pair
      .replace(/^kube:/, "")
      .split("=")
      .map((part) => part.trim());
    const subject = { id: `gate/${name}`, what: `the feature gate ${name} of ${where}`, remove: "Remove it." };
    const other = String(isFalse(value));
    return checksLocks && LOCKED_GATES.get(`${name}=${other}`)?.includes(minorOf(release))
      ? {
          id: subject.id,
          problem: `${subject.what} is locked to ${other} in Kubernetes 1.${minorOf(release)}`,
          next: subject.remove,
          isCertain: true,
        }
      : nameFault(GATES, name, "apiServer", release, subject);
  });
}

export const gatesIn = (configuration: unknown): string[] => {
  const gates = valueAt(configuration, ["featureGates"]);
  return Object.entries(isBag(gates) ? gates : {}).flatMap(([name, isOn]) =>
    typeof isOn === "boolean" ? `${name}=${isOn}` : [],
  );
};

/** `foreign` are the flags that others have put on the machine. */
function programFaults(
  program: Program,
  given: unknown,
  foreign: Flags = [],
  release: string | undefined,
  options: { checksLocks?: boolean } = {},
): Fault[] {
  if (!areKnownFlags(given) || !release || isUnknown(release) || !hasTableOfMinor(program, release)) return [];
  const flags = setFlags(overlayFlags(foreign, given)).filter((flag) => !isManaged(program, flag));
  const argument = program === "kubelet" ? "kubeletExtraArgs" : `${program}.extraArgs`;
  const faults = unique(flags.map(flagName)).flatMap((name) => {
    const isOwn = given.some((flag) => flagName(flag) === name);
    return nameFault(FLAGS[program], name, program, release, {
      id: `flag/${titleOf(program)}/${name}`,
      what: isOwn ? flagIn(program, name) : `--${name}, which ${titleOf(program)} has on the machine,`,
      remove: isOwn
        ? "Remove it."
        : `Take it away with { "${name}": null } in ${argument}, in a run before the upgrade.`,
    });
  });
  // etcd has gates of its own.
  const gates = program === "etcd" ? [] : listOf(flags, "feature-gates");
  return [...faults, ...gateFaults(gates, titleOf(program), release, options)];
}

type Kubelet = Pick<MemberSettings, "version" | "kubelet" | "kubeletExtraArgs">;

export const kubeletFaults = ({ version, kubelet, kubeletExtraArgs }: Kubelet, foreign?: Flags): Fault[] =>
  isUnknown(version)
    ? []
    : [
        ...programFaults("kubelet", kubeletExtraArgs, foreign, version),
        ...gateFaults(gatesIn(kubelet), "kubelet", version),
      ];

export function clusterFaults(cluster: ClusterForControlPlane, foreign: FlagsByProgram = {}): Fault[] {
  const { version, binaryVersion, etcd, kubeProxy } = cluster;
  if (hasUnknown([version, binaryVersion])) return [];
  const flagsOf = (component: PodComponent): unknown => valueAt(cluster, [component, "extraArgs"]);
  const etcdRelease =
    isBag(etcd) && hasEtcdPods(cluster) ? releaseInTag(etcd.imageTag ?? imageTagsOf(version).etcd) : undefined;
  return [
    ...programFaults("etcd", flagsOf("etcd"), foreign.etcd, etcdRelease),
    ...EMULATING_PODS.flatMap((component) => [
      ...programFaults(component, flagsOf(component), foreign[component], version),
      ...programFaults(component, flagsOf(component), foreign[component], binaryVersion, { checksLocks: false }),
    ]),
    ...gateFaults(gatesIn(kubeProxy), "kube-proxy", version),
  ];
}

export const nodeFaults = (node: Kubelet & { cluster: ClusterForWorker }, foreign: FlagsByProgram = {}): Fault[] => [
  ...("apiServer" in node.cluster ? clusterFaults(node.cluster as ClusterForControlPlane, foreign) : []),
  ...kubeletFaults(node, foreign.kubelet),
];
