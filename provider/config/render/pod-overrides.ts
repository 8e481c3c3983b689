// How an adopted static pod differs from what kubeadm renders from its configuration: hand edits and kubeadm patches.
import { isDeepStrictEqual } from "node:util";
import { DIFFERENCE } from "../../stored/names";
import type { PodOverrides, PodSettings } from "../../stored/pod-record";
import type { StaticPod } from "../../stored/static-pod";
import { ownDefaults } from "../flag-rules";
import { surplus, underlay } from "../inheritance";
import { PROBE_TYPES } from "../probes";
import { ALLOCATOR_OFF } from "../resource-inputs";
import type { PodComponent } from "../values/components";
import { byName, flagName, type Flags, overlayFlags, setFlags, withoutNamesOf } from "../values/flags";
import { type Bag, omit, pick, valueAt } from "../values/objects";
import { containerOf, flagsOf, OPTIONAL_VOLUME } from "./static-pod";

const containerFields = (pod: StaticPod): Bag => omit(containerOf(pod), ["command", "image", "env", "volumeMounts"]);
const podFields = ({ metadata = {}, spec }: StaticPod): Bag => ({
  metadata: pick(metadata, ["labels", "annotations"]),
  spec: omit(spec, ["containers", "volumes"]),
});

export function overridesOf(live: StaticPod, rendered: StaticPod): PodOverrides {
  const found = byName(flagsOf(live));
  const beyond = <T extends { name: string }>(items: T[], known: T[]): T[] =>
    items.filter((item) => !OPTIONAL_VOLUME.test(item.name) && !known.some((one) => isDeepStrictEqual(one, item)));
  return {
    flags: [...byName(flagsOf(rendered))].flatMap(([name, flags]) =>
      isDeepStrictEqual(found.get(name), flags) ? [] : (found.get(name) ?? [`!${name}`]),
    ),
    volumes: beyond(live.spec.volumes, rendered.spec.volumes),
    mounts: beyond(containerOf(live).volumeMounts, containerOf(rendered).volumeMounts),
    container: surplus(containerFields(live), containerFields(rendered)),
    sidecars: live.spec.containers.slice(1),
    pod: surplus(podFields(live), podFields(rendered)),
  };
}

/** `overrides`, without the flags and volumes that the Pulumi program sets. `volumes` holds names and mount paths. */
export function unnamedOverrides(overrides: PodOverrides, flags: Flags, volumes: string[]): PodOverrides {
  const taken = overrides.mounts.filter(({ mountPath }) => volumes.includes(mountPath)).map(({ name }) => name);
  const isKept = ({ name }: { name: string }): boolean => !volumes.includes(name) && !taken.includes(name);
  return {
    ...overrides,
    flags: withoutNamesOf(overrides.flags, flags),
    volumes: overrides.volumes.filter(isKept),
    mounts: overrides.mounts.filter(isKept),
  };
}

export function withOverrides(base: StaticPod, overrides: PodOverrides): StaticPod {
  const replaced = <T>(items: T[], others: T[], key: keyof T): T[] => [
    ...items.filter((item) => !others.some((other) => other[key] === item[key])),
    ...others,
  ];
  const own = containerOf(base);
  const container = {
    ...underlay({ ...own }, overrides.container),
    command: [...own.command.slice(0, 1), ...setFlags(overlayFlags(flagsOf(base), overrides.flags))],
    volumeMounts: replaced(own.volumeMounts, overrides.mounts, "mountPath"),
  };
  const spec = {
    containers: [container, ...overrides.sidecars],
    volumes: replaced(base.spec.volumes, overrides.volumes, "name"),
  };
  return underlay(underlay({ ...base }, overrides.pod), { spec }) as unknown as StaticPod;
}

/** A kubeadm patch for the overridden fields that `patchFor` does not cover. */
export function overridesPatch(pod: StaticPod, { container, sidecars, pod: fields }: PodOverrides): object[] {
  const paths = [
    ...Object.keys(container).map((key) => ["spec", "containers", "0", key]),
    ...Object.entries(fields).flatMap(([section, values]) => Object.keys(values as Bag).map((key) => [section, key])),
  ];
  return [
    ...paths.map((path) => ({ op: "add", path: `/${path.join("/")}`, value: valueAt(pod, path) })),
    ...sidecars.map((value) => ({ op: "add", path: "/spec/containers/-", value })),
  ];
}

/** Differences that only our own defaults would cause. They are no reason to restart an adopted pod. */
export function ownDifferences(
  component: PodComponent,
  { flags, probes = {} }: PodSettings,
  [pod, live]: [StaticPod, StaticPod],
  hasSameFiles: boolean,
): string[] {
  const implied = [...withoutNamesOf(ownDefaults(component), flags), ...flags.filter((flag) => flag === ALLOCATOR_OFF)];
  const hasSameResources = isDeepStrictEqual(containerOf(pod).resources, containerOf(live).resources);
  return [
    ...withoutNamesOf(implied, flagsOf(live)).map((flag) => DIFFERENCE.flag(flagName(flag))),
    DIFFERENCE.order,
    ...PROBE_TYPES.filter((type) => !probes[type]).map(DIFFERENCE.probe),
    ...(hasSameFiles && hasSameResources ? [DIFFERENCE.inputs] : []),
  ];
}
