import { mergeLayers } from "./layers";
import type { Probe, Probes } from "./schema/component";
import { entriesOf, isBag, keysOf } from "./values/objects";

const timing = (initialDelaySeconds: number, periodSeconds: number, failureThreshold: number): Required<Probe> => ({
  initialDelaySeconds,
  timeoutSeconds: 15,
  periodSeconds,
  successThreshold: 1,
  failureThreshold,
});

export const KUBEADM_PROBES = { liveness: timing(10, 10, 8), readiness: timing(0, 1, 3), startup: timing(10, 10, 24) };
export const PROBE_TYPES = keysOf(KUBEADM_PROBES);

/**
 * Merges a component's probes over the cluster's, field by field. Values that equal kubeadm's defaults are dropped, so
 * that spelling one out is not a change.
 */
export function cascadeProbes(global: Probes | undefined, own: Probes | undefined): Probes {
  const { probes = {} } = mergeLayers({ probes: global }, { probes: own });
  if (!isBag(probes)) return probes;
  const changed = entriesOf<Probes>(probes).map(([type, probe]): [string, Probe] => {
    if (!isBag(probe)) return [type, probe];
    const fields = entriesOf<Probe>(probe).filter(([field, value]) => value !== KUBEADM_PROBES[type][field]);
    return [type, Object.fromEntries(fields)];
  });
  return Object.fromEntries(changed.filter(([, probe]) => Object.keys(probe).length > 0));
}
