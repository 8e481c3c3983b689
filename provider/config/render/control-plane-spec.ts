// Reads a ControlPlaneSpec, and combines it with the settings that an adopted control plane inherited.
import type { ControlPlaneSpec, Inheritance } from "../../stored/pod-record";
import { underlay, unnamed } from "../inheritance";
import type { Volume } from "../schema/component";
import { POD_COMPONENTS, type PodComponent } from "../values/components";
import { flagName, type Flags, flagsFromEntries, overlayFlags, setFlags } from "../values/flags";
import { asJson, type Bag, entriesOf, textAt, valueAt } from "../values/objects";
import { withoutDefaultHttpEndpoints, withoutRemovedGates } from "./kubeadm-releases";
import { unnamedOverrides } from "./pod-overrides";

export const EXTERNAL_ETCD_FLAGS = ["--etcd-servers", "--etcd-cafile", "--etcd-certfile", "--etcd-keyfile"];

const sectionOf = (component: PodComponent): string[] => (component === "etcd" ? ["etcd", "local"] : [component]);

export const configuredFlags = (configuration: object, component: PodComponent): Flags =>
  flagsFromEntries((valueAt(configuration, [...sectionOf(component), "extraArgs"]) ?? []) as { name: string }[]);

/** The flags that an adopted control plane has beyond the program's and kubeadm's. */
export const inheritedFlags = (inheritance: Inheritance | undefined, component: PodComponent): Flags =>
  setFlags(
    overlayFlags(
      configuredFlags(inheritance?.configuration ?? {}, component),
      inheritance?.podOverrides?.[component]?.flags ?? [],
    ),
  );

export const configuredVolumes = (configuration: object, component: PodComponent): Volume[] =>
  (valueAt(configuration, [component, "extraVolumes"]) ?? []) as Volume[];

/**
 * Drops each inherited setting that the Pulumi program now sets, even to `null`, or that its release of kubeadm lacks. It
 * is never inherited again.
 */
export function stillInherited(
  inheritance: Inheritance,
  { configuration, podSettings }: ControlPlaneSpec,
): Inheritance {
  const hasDataDir = valueAt(configuration, ["etcd", "local", "dataDir"]) !== undefined;
  const flagsOf = (component: PodComponent): Flags => [
    ...configuredFlags(configuration, component),
    ...(podSettings[component]?.flags ?? []),
    ...(component === "apiServer" && valueAt(configuration, ["etcd", "external"]) ? EXTERNAL_ETCD_FLAGS : []),
    ...(component === "etcd" && hasDataDir ? ["--data-dir"] : []),
  ];
  const named = POD_COMPONENTS.map((component) =>
    sectionOf(component).reduceRight<Bag>((inner, key) => ({ [key]: inner }), {
      extraArgs: flagsOf(component).map((flag) => ({ name: flagName(flag) })),
    }),
  ).reduce(underlay, asJson({ ...configuration }));
  const podOverrides = Object.fromEntries(
    entriesOf(inheritance.podOverrides ?? {}).map(([component, overrides]) => {
      const { mounts = [], volumes = configuredVolumes(configuration, component) } = podSettings[component] ?? {};
      const taken = [...volumes.flatMap((one) => [one.name, one.mountPath]), ...mounts];
      if (component === "etcd" && hasDataDir) taken.push("etcd-data");
      return [component, unnamedOverrides(overrides, flagsOf(component), taken)];
    }),
  );
  const version = textAt(configuration, ["kubernetesVersion"]);
  const own = withoutDefaultHttpEndpoints(inheritance.configuration, configuration);
  return {
    ...inheritance,
    configuration: unnamed(version ? withoutRemovedGates(own, version) : own, named),
    podOverrides,
  };
}

export const fullConfiguration = (spec: ControlPlaneSpec, inheritance: Inheritance | undefined): Bag =>
  underlay(inheritance ? stillInherited(inheritance, spec).configuration : {}, { ...spec.configuration });
