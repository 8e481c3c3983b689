// Flannel's and Calico's own manifests, set to the cluster's pod subnet.
import type { CniArgs, Encapsulation } from "../schema/cni";
import type { KubeObject } from "../values/manifests";
import { isBag, valueAt } from "../values/objects";

export type UpstreamPlugin = "flannel" | "calico";

interface Container {
  name: string;
  args?: string[];
  env?: { name: string; value?: string; valueFrom?: object }[];
  livenessProbe?: { exec?: { command: string[] } };
  readinessProbe?: { exec?: { command: string[] } };
}

const containerNamed = (objects: KubeObject[], wanted: string): Container | undefined =>
  objects
    .filter(({ kind }) => kind === "DaemonSet")
    .flatMap((object) => (valueAt(object, ["spec", "template", "spec", "containers"]) ?? []) as Container[])
    .find(({ name }) => name === wanted);

export const manifestUrlOf = (plugin: UpstreamPlugin, version?: string): string =>
  plugin === "flannel"
    ? `https://github.com/flannel-io/flannel/releases/download/v${version ?? "0.28.11"}/kube-flannel.yml`
    : `https://raw.githubusercontent.com/projectcalico/calico/v${version ?? "3.32.2"}/manifests/calico.yaml`;

function setFlannel(objects: KubeObject[], podSubnet: string): void {
  const file = "net-conf.json";
  const data = objects.find((object) => object.kind === "ConfigMap" && valueAt(object, ["data", file]))?.data as
    Record<string, string> | undefined;
  if (!data) throw new Error(`has no ConfigMap with ${file}, as kube-flannel.yml has.`);
  data[file] = JSON.stringify({ ...(JSON.parse(data[file]!) as object), Network: podSubnet }, null, 2);
  // Left to itself, Flannel takes the link of the default route, which need not be that of the node's address.
  const flannel = containerNamed(objects, "kube-flannel");
  if (!flannel || flannel.args?.some((flag) => /^--?iface/.test(flag))) return;
  flannel.args = [...(flannel.args ?? []), "--iface=$(NODE_ADDRESS)"];
  flannel.env = [
    ...(flannel.env ?? []),
    { name: "NODE_ADDRESS", valueFrom: { fieldRef: { fieldPath: "status.hostIP" } } },
  ];
}

function setCalico(objects: KubeObject[], podSubnet: string): void {
  const node = containerNamed(objects, "calico-node");
  if (!node) throw new Error("has no DaemonSet with the container calico-node, as calico.yaml has.");
  const pool = { name: "CALICO_IPV4POOL_CIDR", value: podSubnet };
  // Left to itself, Calico takes the first address that it finds, which need not be the node's.
  const detection = { name: "IP_AUTODETECTION_METHOD", value: "kubernetes-internal-ip" };
  const others = (node.env ?? []).filter(({ name }) => name !== pool.name);
  node.env = [...others, pool, ...(others.some(({ name }) => name === detection.name) ? [] : [detection])];
}

/** Errors are worded to follow the manifest's name. */
export function withPodSubnet(plugin: UpstreamPlugin, objects: KubeObject[], podSubnet: string): KubeObject[] {
  const changed = structuredClone(objects);
  (plugin === "flannel" ? setFlannel : setCalico)(changed, podSubnet);
  return changed;
}

/** Flannel's objects without the node's address, as a running cluster may have them. A refresh accepts those, and so restarts nothing. */
export function withoutNodeAddress(objects: KubeObject[]): KubeObject[] {
  const former = structuredClone(objects);
  const flannel = containerNamed(former, "kube-flannel");
  if (flannel?.env?.at(-1)?.name !== "NODE_ADDRESS") return former;
  flannel.env.pop();
  flannel.args?.pop();
  return former;
}

export const needsBird = (encapsulation: Encapsulation = "IPIP"): boolean => !encapsulation.startsWith("VXLAN");

/** As an IPPool has them. */
export function calicoModes(encapsulation: Encapsulation): Record<"ipipMode" | "vxlanMode", string> {
  const modeOf = (tunnel: string): string =>
    encapsulation.startsWith(tunnel) ? encapsulation.slice(tunnel.length) || "Always" : "Never";
  return { ipipMode: modeOf("IPIP"), vxlanMode: modeOf("VXLAN") };
}

/** Errors are worded to follow the manifest's name. */
export function withCalicoSettings(
  given: KubeObject[],
  { mtu, encapsulation }: Pick<CniArgs<"calico">, "mtu" | "encapsulation">,
): KubeObject[] {
  if (mtu === undefined && encapsulation === undefined) return given;
  const objects = structuredClone(given);
  const config = objects.find(({ kind, metadata }) => kind === "ConfigMap" && metadata.name === "calico-config")?.data;
  const node = containerNamed(objects, "calico-node");
  if (!isBag(config) || !node) throw new Error("has no ConfigMap calico-config, as calico.yaml has.");
  const variables: Record<string, string> = {};
  if (mtu !== undefined) {
    config.veth_mtu = String(mtu);
    // The manifest takes these from the ConfigMap, whose change alone would restart no pod.
    for (const tunnel of ["IPINIP", "VXLAN", "WIREGUARD"]) variables[`FELIX_${tunnel}MTU`] = String(mtu);
  }
  if (encapsulation) {
    const { ipipMode, vxlanMode } = calicoModes(encapsulation);
    Object.assign(variables, { CALICO_IPV4POOL_IPIP: ipipMode, CALICO_IPV4POOL_VXLAN: vxlanMode });
    config.calico_backend = needsBird(encapsulation) ? "bird" : "vxlan";
  }
  node.env = [
    ...(node.env ?? []).filter(({ name }) => !(name in variables)),
    ...Object.entries(variables).map(([name, value]) => ({ name, value })),
  ];
  return needsBird(encapsulation) ? objects : withoutBirdProbes(objects);
}

export function withoutBirdProbes(given: KubeObject[]): KubeObject[] {
  const objects = structuredClone(given);
  const { livenessProbe, readinessProbe } = containerNamed(objects, "calico-node") ?? {};
  for (const probe of [livenessProbe, readinessProbe])
    if (probe?.exec) probe.exec.command = probe.exec.command.filter((word) => !word.startsWith("-bird-"));
  return objects;
}
