import { addressBytes } from "../addresses";

export const BRIDGE_LINK = "kubeadm0";
export const VXLAN_LINK = "kubeadm-vx";
export const VXLAN_OVERHEAD = 50;

/** Follows from the address, so that no node has to ask another for it. */
export const vxlanMac = (nodeIp: string): string =>
  [0x02, 0x6b, ...addressBytes(nodeIp)].map((byte) => byte.toString(16).padStart(2, "0")).join(":");

export function bridgeConflist(podCidr: string, mtu: number): string {
  const ipam = { type: "host-local", ranges: [[{ subnet: podCidr }]] };
  const plugins = [
    { type: "bridge", bridge: BRIDGE_LINK, mtu, isDefaultGateway: true, hairpinMode: true, ipam },
    { type: "portmap", capabilities: { portMappings: true } },
  ];
  return `${JSON.stringify({ cniVersion: "1.0.0", name: "pulumi-kubeadm", plugins }, null, 2)}\n`;
}
