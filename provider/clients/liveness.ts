import type { Machine } from "../config/machine";
import { HostError, UnreachableError } from "../errors";
import { isSilent, type KubeNode } from "../plan/objects";
import { pollUntil } from "../runtime/waiting";
import type { Api } from "./kubernetes";

/** The controller manager's grace period is 50 s, and starts again when another instance of it takes over. */
const GRACE_MS = 150_000;

const LEASES = "/apis/coordination.k8s.io/v1/namespaces";
/** How long a new leader takes to fill its caches and start its controllers. */
const WARM_UP_MS = 10_000;

interface Lease {
  spec?: { acquireTime?: string; renewTime?: string };
}

async function lastHeartbeat(api: Api, name: string): Promise<string | undefined> {
  return (await api.get<Lease>(`${LEASES}/kube-node-lease/leases/${name}`))?.spec?.renewTime;
}

/**
 * While the controller manager changes leader, as after a control plane's restart, an evicted pod stays in its Services.
 * This waits a minute at most: a cluster whose controllers are broken must still be able to lose a node.
 */
export async function awaitControllers(api: Api): Promise<void> {
  const read = async (): Promise<Lease["spec"]> =>
    (await api.get<Lease>(`${LEASES}/kube-system/leases/kube-controller-manager`))?.spec;
  const first = await read();
  if (!first) return;
  await pollUntil(60_000, async () => {
    const { acquireTime = "", renewTime = "" } = (await read()) ?? {};
    return renewTime !== first.renewTime && Date.parse(renewTime) - Date.parse(acquireTime) >= WARM_UP_MS
      ? undefined
      : "no leader";
  });
}

/** A machine that has just died still shows Ready. A new heartbeat settles the matter early. */
export async function isKubeletDead(api: Api, node: KubeNode): Promise<boolean> {
  if (isSilent(node)) return true;
  const { name } = node.metadata;
  await api.controlPlanes.access.task.report(`waiting to see whether the Node ${name} is down`);
  const before = await lastHeartbeat(api, name);
  let isDead = false;
  const undecided = async (): Promise<string | undefined> => {
    const now = await api.node(name);
    isDead = !now || isSilent(now);
    return isDead || (await lastHeartbeat(api, name)) !== before ? undefined : "no verdict";
  };
  await pollUntil(GRACE_MS, undecided, 1000);
  return isDead;
}

/** Returns if a declared machine that cannot be reached is down, so that its changes may wait for it. */
export async function checkIsDown(api: Api, { identity }: Machine, failure: HostError): Promise<void> {
  if (!(failure instanceof UnreachableError)) throw failure;
  const node = await api.node(identity.nodeName);
  if (!node || (await isKubeletDead(api, node))) return;
  throw new HostError(failure.where, {
    ...failure.explanation,
    problem: "its Node is running, and SSH does not answer",
  });
}
