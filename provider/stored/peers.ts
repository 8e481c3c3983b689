// The pod network's list of peers: a ConfigMap that every node watches, and a copy of it on each.
// scripts/pod-network.sh reads the same columns. Nodes keep that script until they are next changed, so none can move.

/** The name of the ConfigMap in kube-system, and of the Role and RoleBinding that let nodes read it. */
export const PEERS_OBJECT = "pulumi-kubeadm-peers";
export const PEERS_KEY = "peers";

/** One line for each pod range of each node. */
export interface PeerRow {
  range: string;
  nodeIp: string;
  /** Of the node's end of the tunnel. */
  mac: string;
  /** The node's address of the range's family, or "-". */
  hop: string;
  /** Of the node's own link, or 0 if that is not known. */
  linkMtu: number;
  /** The range is not part of the pod subnet, and so needs firewall rules of its own. */
  isOutside: boolean;
}

export const peersText = (rows: PeerRow[]): string =>
  rows
    .map(
      ({ range, nodeIp, mac, hop, linkMtu, isOutside }) =>
        `${range} ${nodeIp} ${mac} ${hop} ${linkMtu} ${Number(isOutside)}\n`,
    )
    .sort()
    .join("");

/** By nodeIp. */
export const linkMtusIn = (text: string): Map<string, number> =>
  new Map([...text.matchAll(/^\S+ (\S+) \S+ \S+ (\d+) /gm)].map(([, nodeIp = "", mtu]) => [nodeIp, Number(mtu)]));
