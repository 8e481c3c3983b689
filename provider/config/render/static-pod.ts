// A control plane's static pods: what kubeadm renders, with our changes on top.
import { posix } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { DIFFERENCE, EMULATED, INPUTS, REVISION } from "../../stored/names";
import type { Owned, PodSettings } from "../../stored/pod-record";
import type { Container, StaticPod } from "../../stored/static-pod";
import { emulationFlag, withTag } from "../emulation";
import { isManaged } from "../flag-rules";
import { mergeLayers } from "../layers";
import { KUBEADM_PROBES, PROBE_TYPES } from "../probes";
import type { Component, Probes } from "../schema/component";
import { joinHostPort } from "../values/addresses";
import type { PodComponent } from "../values/components";
import { byName, flagName, type Flags, flagValue, mergeFlags, setFlags, withoutNamesOf } from "../values/flags";
import { meaningOf } from "../values/meaning";
import { asJson, pick, unique } from "../values/objects";

/** kubeadm mounts whichever of these folders the host has at the time. */
export const OPTIONAL_VOLUME = /^(etc-pki|.*ca-certificates$)/;

export const containerOf = (pod: StaticPod): Container => pod.spec.containers[0];
const variableOf = (pod: StaticPod | undefined, wanted: string): string | undefined =>
  pod && containerOf(pod).env?.find(({ name }) => name === wanted)?.value;
export const revisionOf = (pod: StaticPod | undefined): string | undefined => variableOf(pod, REVISION);

export function withRevision(pod: StaticPod, value: string): StaticPod {
  const revised = structuredClone(pod);
  const others = containerOf(revised).env?.filter(({ name }) => name !== REVISION) ?? [];
  containerOf(revised).env = [...others, { name: REVISION, value }];

  return revised;
}

export const emulatedBy = (pod: StaticPod | undefined): string | undefined => variableOf(pod, EMULATED);

/** kubeadm's pod for `version`, with the programs of `binaryVersion` acting as that release. */
export function emulating(pod: StaticPod, version: string, binaryVersion: string): StaticPod {
  const changed = structuredClone(pod);
  const container = containerOf(changed);
  container.image = withTag(container.image, binaryVersion);
  container.command.push(emulationFlag(version));
  container.env = [...(container.env ?? []), { name: EMULATED, value: version }];
  return changed;
}

/** People who edit a manifest also write a flag and its value as two words. */
export function flagsIn(words: string[]): Flags {
  const flags: Flags = [];
  for (const word of words) {
    const last = flags.at(-1);
    if (!word.startsWith("-") && last !== undefined && !last.includes("=")) flags[flags.length - 1] = `${last}=${word}`;
    else flags.push(word);
  }
  return flags;
}
export const flagsOf = (pod: StaticPod): Flags => flagsIn(containerOf(pod).command.slice(1));

function probesOf(container: Container, component: PodComponent, settings: Probes = {}): Partial<Container> {
  const entries = PROBE_TYPES.map((type): [string, Container["livenessProbe"]] => {
    const given =
      container[`${type}Probe`] ??
      (component !== "etcd" && { ...KUBEADM_PROBES[type], httpGet: container.livenessProbe!.httpGet });
    return [`${type}Probe`, given ? { ...given, ...settings[type] } : undefined];
  });
  return Object.fromEntries(entries);
}

export interface Rendering {
  pod: StaticPod;
  owned: Owned;
  foreignFlags: Flags;
}

/** Flags, mounts and environment variables that others have added to the `live` pod are kept. */
export function renderPod(
  component: PodComponent,
  base: StaticPod,
  settings: PodSettings,
  revision: string,
  live?: StaticPod,
  wasOwned?: Owned,
): Rendering {
  const container = containerOf(base);
  const kubeadms = withoutNamesOf(flagsOf(base), setFlags(settings.flags));
  const sources = {
    managed: kubeadms.filter((flag) => isManaged(component, flag)),
    defaults: kubeadms.filter((flag) => !isManaged(component, flag)),
    user: settings.flags,
  };
  const ownFlags = mergeFlags({ ...sources, foreign: [] });
  const foreignFlags = withoutNamesOf(live ? flagsOf(live) : [], [
    ...ownFlags,
    ...settings.flags,
    ...(wasOwned?.flags ?? []).map((name) => `--${name}`),
  ]);

  const adoptedFiles = base.spec.volumes.map(({ name }) => Number(/^pulumi-file-(\d+)$/.exec(name)?.[1] ?? -1));
  const files = settings.mounts
    .filter((path) => !container.volumeMounts.some(({ mountPath }) => mountPath === path))
    .map((path, index) => ({ name: `pulumi-file-${Math.max(-1, ...adoptedFiles) + 1 + index}`, path }));
  const volumes = [
    ...base.spec.volumes,
    ...(settings.volumes ?? []).map(({ name, hostPath, pathType }) => ({
      name,
      hostPath: { path: hostPath, type: pathType },
    })),
    ...files.map(({ name, path }) => ({ name, hostPath: { path, type: "File" as const } })),
  ];
  const mounts = [
    ...container.volumeMounts,
    ...(settings.volumes ?? []).map((volume) => pick(volume, ["name", "mountPath", "readOnly"])),
    ...files.map(({ name, path }) => ({ name, mountPath: path, readOnly: true })),
  ];
  const known = [...volumes.map(({ name }) => name), ...(wasOwned?.volumes ?? [])];
  const foreignMounts = (live ? containerOf(live).volumeMounts : []).filter(
    ({ name, mountPath }) => !known.includes(name) && !mounts.some((own) => own.mountPath === mountPath),
  );
  const foreignVolumes =
    live?.spec.volumes.filter(({ name }) => foreignMounts.some((mount) => mount.name === name)) ?? [];
  // The kubelet would expand $(NAME), and takes $$ for $.
  const named = Object.entries(settings.env ?? {}).map(([name, value]) => ({
    name,
    value: value.replaceAll("$", "$$$$"),
  }));
  const ownEnv = [
    ...(container.env ?? []).filter(({ name }) => !named.some((own) => own.name === name)),
    ...named,
    { name: INPUTS, value: settings.inputsHash },
    { name: REVISION, value: revision },
  ];
  const foreignEnv =
    (live && containerOf(live).env)?.filter(
      ({ name }) => name !== EMULATED && !ownEnv.some((own) => own.name === name) && !wasOwned?.env?.includes(name),
    ) ?? [];

  const changed: Container = {
    ...container,
    ...probesOf(container, component, settings.probes),
    command: [...container.command.slice(0, 1), ...mergeFlags({ ...sources, foreign: foreignFlags })],
    env: [...foreignEnv, ...ownEnv],
    resources: mergeLayers(container.resources, withinLimits(settings.resources)),
    volumeMounts: [...mounts, ...foreignMounts],
  };
  const containers: StaticPod["spec"]["containers"] = [changed, ...base.spec.containers.slice(1)];
  return {
    pod: asJson({ ...base, spec: { ...base.spec, containers, volumes: [...volumes, ...foreignVolumes] } }),
    owned: {
      flags: unique(ownFlags.map(flagName)),
      volumes: volumes.map(({ name }) => name),
      ...(named.length > 0 && { env: named.map(({ name }) => name) }),
    },
    foreignFlags,
  };
}

/** kubeadm's request may be above the user's limit, which is invalid. So a request defaults to its limit, as in any pod. */
function withinLimits(resources: Component["resources"] = {}): object {
  return { ...resources, requests: { ...resources.limits, ...resources.requests } };
}

/**
 * A patch that makes kubeadm's init, join and upgrade write the same pod. Before 1.36, kubeadm would sort the flags.
 */
export function patchFor(pod: StaticPod): object[] {
  const fields = pick(containerOf(pod), [
    "image",
    "command",
    "env",
    "resources",
    "volumeMounts",
    "livenessProbe",
    "readinessProbe",
    "startupProbe",
  ]);
  return [
    ...Object.entries(fields).map(([field, value]) => ({ op: "add", path: `/spec/containers/0/${field}`, value })),
    { op: "add", path: "/spec/volumes", value: pod.spec.volumes },
  ];
}

function mountsOf(pod: StaticPod): string[] {
  const source = (name: string): string | undefined =>
    pod.spec.volumes.find((volume) => volume.name === name)?.hostPath?.path;
  const mounts = containerOf(pod).volumeMounts.filter(({ name }) => !OPTIONAL_VOLUME.test(name));
  return mounts.map(({ name, mountPath, readOnly }) => JSON.stringify([source(name), mountPath, !!readOnly])).sort();
}

const variablesOf = (pod: StaticPod, names: string[] = []): string[] =>
  names.map((name) => containerOf(pod).env?.findLast((one) => one.name === name)?.value ?? "");

/** The differences that need a restart, in words. The position of a flag that someone else added does not count. */
export function podDifferences({ pod, owned, foreignFlags }: Rendering, live: StaticPod | undefined): string[] {
  if (!live) return ["its manifest is missing"];
  const wanted = withoutNamesOf(flagsOf(pod), foreignFlags);
  const found = withoutNamesOf(flagsOf(live), foreignFlags);
  const meanings = (flags: Flags = []): unknown[] => flags.map((flag) => [flagName(flag), meaningOf(flagValue(flag))]);
  const [wantedByName, foundByName] = [byName(wanted), byName(found)];
  const flags = unique([...wanted, ...found].map(flagName)).filter(
    (name) => !isDeepStrictEqual(meanings(wantedByName.get(name)), meanings(foundByName.get(name))),
  );
  const differs = (read: (one: StaticPod) => unknown): boolean => !isDeepStrictEqual(read(pod), read(live));
  const unstated = { initialDelaySeconds: 0, successThreshold: 1 };
  return [
    ...flags.map(DIFFERENCE.flag),
    flags.length === 0 && !isDeepStrictEqual(meanings(wanted), meanings(found)) && DIFFERENCE.order,
    differs((one) => containerOf(one).image) && `it runs ${containerOf(live).image}`,
    ...PROBE_TYPES.map(
      (type) => differs((one) => ({ ...unstated, ...containerOf(one)[`${type}Probe`] })) && DIFFERENCE.probe(type),
    ),
    differs(mountsOf) && "its volumes differ",
    differs((one) => variablesOf(one, [EMULATED, ...(owned.env ?? [])])) && "its environment differs",
    differs((one) => containerOf(one).env?.find(({ name }) => name === INPUTS)) && DIFFERENCE.inputs,
  ].filter((difference) => difference !== false);
}

export const flagValueIn = (pod: StaticPod, name: string): string | undefined =>
  byName(flagsOf(pod)).get(name)?.map(flagValue).at(-1);

/** The host path behind `path` in the pod's container. */
export function hostPathOf(pod: StaticPod, path: string): string | undefined {
  const [mount] = containerOf(pod)
    .volumeMounts.filter(({ mountPath }) => `${path}/`.startsWith(posix.join(mountPath, "/")))
    .sort((a, b) => b.mountPath.length - a.mountPath.length);
  if (!mount) return undefined;
  const source = pod.spec.volumes.find(({ name }) => name === mount.name)?.hostPath?.path;
  return source && posix.join(source, posix.relative(mount.mountPath, path));
}

const MADE_BY_KUBEADM =
  /^\/etc\/kubernetes\/([\w-]+\.conf|pki\/((etcd\/)?(ca|server|peer)|front-proxy-\w+|apiserver[\w-]*|sa)\.\w+)$/;

/** The host files that the pod's flags name, except those that kubeadm creates. */
export const filesNamedBy = (pod: StaticPod): string[] =>
  flagsOf(pod)
    .filter((flag) => /(?<!log)-(config|file)=\//.test(flag))
    .flatMap((flag) => hostPathOf(pod, flagValue(flag)) ?? [])
    .filter((path) => !MADE_BY_KUBEADM.test(path));

export function readinessUrl(pod: StaticPod): string {
  const { readinessProbe, livenessProbe, ports } = containerOf(pod);
  // kubeadm gives no host to a component that listens on every address.
  const { scheme = "HTTP", host, port, path = "/" } = (readinessProbe ?? livenessProbe)?.httpGet ?? {};
  const number = ports?.find(({ name }) => name === port)?.containerPort ?? Number(port);
  return `${scheme.toLowerCase()}://${joinHostPort({ host: host || "127.0.0.1", port: number })}${path}`;
}
