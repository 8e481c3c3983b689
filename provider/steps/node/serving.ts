import { requestOn } from "../cluster/api";
import { ControlPlanes } from "../cluster/control-planes";
import { Etcd } from "../cluster/etcd";
import { hasEtcdMember, isControlPlane, type MemberContext } from "./context";

/** Waits until a control plane's own etcd member and API server are well, so that the next may be disturbed. */
export async function awaitServing(context: MemberContext): Promise<void> {
  const { api, remote, machine, cluster } = context;
  if (!isControlPlane(context)) return;
  if (hasEtcdMember(context)) await new Etcd(api.controlPlanes).awaitHealthy(remote.label, machine.identity.nodeIp);
  const itself = new ControlPlanes(api.controlPlanes.access, cluster.name, [machine]);
  await itself.any("reach the API server", (vantage) => requestOn(vantage, { method: "GET", path: "/readyz" }));
}
