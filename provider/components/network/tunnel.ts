// Checks that VXLAN packets pass between the nodes.
import type { Api } from "../../clients/kubernetes";
import type { Machine } from "../../config/machine";
import { VXLAN_LINK } from "../../config/render/bridge";
import { networkAddress } from "../../config/values/addresses";
import { HostError, RERUN } from "../../errors";
import { remoteOf } from "../../runtime/access";
import { onEach } from "../../runtime/concurrency";
import { readUntil } from "../../runtime/waiting";
import { lines, sh } from "../../scripts/script";
import { connects } from "../reachability";

const PATIENCE_MS = 5000;
/** Nothing need listen there: a packet that arrives is counted before any firewall sees what is inside. */
const DISCARD_PORT = 9;

/**
 * With the VXLAN port closed, every node is Ready but no pod reaches another node. `anchor` exchanges packets with each
 * of `others`.
 */
export async function checkTunnel(api: Api, anchor: Machine, others: Machine[]): Promise<void> {
  if (others.length === 0) return;
  const { label, access } = api.controlPlanes;
  const ranges = new Map((await api.nodes()).map(({ metadata, spec }) => [metadata.name, spec.podCIDR]));
  const send = (from: Machine, to: Machine[]): Promise<unknown> => {
    const ends = to.flatMap(({ identity }) => ranges.get(identity.nodeName) ?? []).map(networkAddress);
    return remoteOf(access, from).attempt(
      lines([...ends.map((end) => sh`${connects(end, DISCARD_PORT, 1)} &`), sh`wait`]),
    );
  };
  const findUnreached = async (): Promise<string> => {
    await Promise.all([send(anchor, others), ...others.map((machine) => send(machine, [anchor]))]);
    const labels = await onEach([anchor, ...others], async (machine) => {
      const remote = remoteOf(access, machine);
      return (await remote.test(sh`grep -qvx 0 /sys/class/net/${VXLAN_LINK}/statistics/rx_packets`))
        ? []
        : [remote.label];
    });
    return labels.flat().join(", ");
  };
  const unreached = await readUntil(api.task, PATIENCE_MS, findUnreached, (labels) => !labels);
  if (unreached)
    throw new HostError(label, {
      problem: "pods cannot reach other nodes",
      because: `nothing arrives at UDP 8472 of ${unreached}`,
      next: `Open it between the nodes, in each machine's firewall and in the network, ${RERUN}`,
    });
}
