// All that a control plane's static pods follow from.
import { POD_COMPONENTS, type PodComponent } from "../values/components";
import { type Flags, flagName, flagsFromEntries } from "../values/flags";
import { underlay, unnamed } from "../inheritance";
import { asJson, type Bag, mapValues, valueAt } from "../values/objects";
import type { Volume } from "../schema/component";
import { type PodOverrides, unnamedOverrides } from "./pod-overrides";
import type { PodSettings } from "./static-pod";

export interface ControlPlaneSpec {
  configuration: object;
  wishes: Partial<Record<PodComponent, PodSettings>>;
}

/** Differences of an adopted pod that do not count until it restarts, or the program changes it. */
export interface ToleratedDrift {
  wishes: PodSettings;
  revision?: string;
  differences: string[];
}

/** What an adopted control plane had beyond the program. */
export interface Inheritance {
  /** Of kubeadm's ClusterConfiguration. A control plane that joins later has only this. */
  configuration: Bag;
  deviations?: Partial<Record<PodComponent, PodOverrides>>;
  excuses?: Partial<Record<PodComponent, ToleratedDrift>>;
  /** In the API server's certificate. */
  names?: string[];
  /** While the program gives this configuration, kubeadm's ConfigMap is left as it was found. */
  adoptedWith?: object;
}

const EXTERNAL_ETCD_FLAGS = ["--etcd-servers", "--etcd-cafile", "--etcd-certfile", "--etcd-keyfile"];

const sectionOf = (component: PodComponent): string[] => (component === "etcd" ? ["etcd", "local"] : [component]);

export const configuredFlags = (configuration: object, component: PodComponent): Flags =>
  flagsFromEntries((valueAt(configuration, [...sectionOf(component), "extraArgs"]) ?? []) as { name: string }[]);

export const configuredVolumes = (configuration: object, component: PodComponent): Volume[] =>
  (valueAt(configuration, [component, "extraVolumes"]) ?? []) as Volume[];

/** Once the program names a setting, even with `null`, it is the program's for good. */
export function stillInherited(inheritance: Inheritance, { configuration, wishes }: ControlPlaneSpec): Inheritance {
  const flagsOf = (component: PodComponent): Flags => [
    ...configuredFlags(configuration, component),
    ...(wishes[component]?.flags ?? []),
    ...(component === "apiServer" && !wishes.etcd ? EXTERNAL_ETCD_FLAGS : []),
  ];
  const named = POD_COMPONENTS.map((component) =>
    sectionOf(component).reduceRight<Bag>((inner, key) => ({ [key]: inner }), {
      extraArgs: flagsOf(component).map((flag) => ({ name: flagName(flag) })),
    }),
  ).reduce(underlay, asJson(configuration) as Bag);
  const deviations = mapValues((inheritance.deviations ?? {}) as Record<string, PodOverrides>, (overrides, name) => {
    const component = name as PodComponent;
    const volumes = configuredVolumes(configuration, component).flatMap((one) => [one.name, one.mountPath]);
    return unnamedOverrides(overrides, flagsOf(component), [...volumes, ...(wishes[component]?.mounts ?? [])]);
  });
  return { ...inheritance, configuration: unnamed(inheritance.configuration, named), deviations };
}

export const fullConfiguration = (spec: ControlPlaneSpec, inheritance: Inheritance | undefined): Bag =>
  underlay(inheritance ? stillInherited(inheritance, spec).configuration : {}, spec.configuration as Bag);
