// With --continue-on-error, a resource that has failed has no outputs, and an id only if its update failed. Older engines
// still check those that depend on it, and only then skip them.
import { type Bag, isBag } from "../config/values/objects";

const NEEDS_NO_CLUSTER = ["Host", "Cluster"];

export function dependsOnFailure(kind: string, raw: Bag): boolean {
  const machines = [raw.machine, raw.controlPlanes, raw.nodes].flat().filter(isBag);
  return (
    machines.some(({ hostId, identity }) => !hostId || !identity) ||
    (!NEEDS_NO_CLUSTER.includes(kind) && !raw.clusterId)
  );
}
