// `featureGates`, as the settings of each component. A gate that a component's own settings name keeps that value.
import { mergeLayers } from "./layers";
import type { ClusterArgs } from "./schema/cluster";
import type { PoolSettingsArgs } from "./schema/node";
import { type Flags, overlayFlags, valuesOf } from "./values/flags";
import { hasUnknown, isUnknown, type MaybeUnknown, UNKNOWN } from "./values/unknown";

const FLAG = "feature-gates";
type Gates = MaybeUnknown<Record<string, MaybeUnknown<boolean>>> | undefined;

const isEmpty = (gates: Gates): boolean => Object.keys(gates ?? {}).length === 0;

function withGatesFlag(flags: MaybeUnknown<Flags> | undefined, gates: Gates): MaybeUnknown<Flags> {
  if (isUnknown(flags) || hasUnknown(gates)) return UNKNOWN;
  if (flags?.includes(`!${FLAG}`)) return flags;
  const own = valuesOf(flags, FLAG).flatMap((value) => value.split(",").flatMap((pair) => pair.trim() || []));
  const shared = Object.entries(gates ?? {})
    .filter(([name]) => !own.some((pair) => pair.startsWith(`${name}=`)))
    .map(([name, isOn]) => `${name}=${isOn}`);
  return overlayFlags(flags ?? [], [`--${FLAG}=${[...shared.sort(), ...own].join(",")}`]);
}

export function withFeatureGates<Settings extends ClusterArgs>(settings: Settings): Settings {
  const { featureGates, kubeProxy } = settings;
  if (isEmpty(featureGates)) return settings;
  const components = (["apiServer", "controllerManager", "scheduler"] as const).map((name): [string, unknown] => {
    const component = settings[name];
    return [
      name,
      isUnknown(component) ? component : { ...component, extraArgs: withGatesFlag(component?.extraArgs, featureGates) },
    ];
  });
  return {
    ...settings,
    ...Object.fromEntries(components),
    ...mergeLayers<ClusterArgs>({ kubeProxy: { featureGates } }, { kubeProxy }),
  };
}

/** The weakest of a node's layers. */
export const kubeletGates = (featureGates: Gates): PoolSettingsArgs =>
  isEmpty(featureGates) ? {} : { kubelet: { featureGates } };
