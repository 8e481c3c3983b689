import { mergeLayers } from "./layers";
import type { Probe, Probes } from "./schema/component";
import { isBag, mapValues } from "./values/objects";

const timing = (initialDelaySeconds: number, periodSeconds: number, failureThreshold: number): Required<Probe> => ({
  initialDelaySeconds,
  timeoutSeconds: 15,
  periodSeconds,
  successThreshold: 1,
  failureThreshold,
});

export const KUBEADM_PROBES = { liveness: timing(10, 10, 8), readiness: timing(0, 1, 3), startup: timing(10, 10, 24) };
export const PROBE_TYPES = Object.keys(KUBEADM_PROBES) as (keyof Probes)[];

/**
 * Merges a component's probes over the cluster's, field by field. Values that equal kubeadm's defaults are dropped, so
 * that spelling one out is not a change.
 */
export function cascadeProbes(global: Probes | undefined, own: Probes | undefined): Probes {
  const { probes = {} } = mergeLayers({ probes: global }, { probes: own });
  if (!isBag(probes)) return probes;
  const changed = mapValues(probes as Record<string, Probe>, (probe, type) => {
    const defaults: Record<string, number> = KUBEADM_PROBES[type as keyof Probes];
    return isBag(probe)
      ? Object.fromEntries(Object.entries(probe).filter(([field, value]) => value !== defaults[field]))
      : probe;
  });
  return Object.fromEntries(Object.entries(changed).filter(([, probe]) => Object.keys(probe).length > 0));
}
