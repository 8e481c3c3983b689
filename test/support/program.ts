// Writes the programs that tests run, as a user would write them.
import { valid } from "semver";
import { mergeLayers } from "../../provider/config/layers";
import type { LabHost } from "../lab/host";
import { labSettings, privateKey } from "../lab/lab";
import { KUBERNETES } from "../lab/releases";

/** JavaScript to splice in as it is. */
export const code = (text: string) => `<code>${Buffer.from(text).toString("base64")}`;

const literal = (value: unknown) =>
  JSON.stringify(value).replace(/"<code>([^"]*)"/g, (_, text: string) => Buffer.from(text, "base64").toString());

export type NodeSpec = LabHost | (Record<string, unknown> & { host: LabHost | string; opts?: object });

export interface Spec {
  name?: string;
  /** Merged over the lab's settings. */
  cluster?: object;
  clusterOpts?: object;
  containerd?: 1 | 2;
  controlPlanes: Record<string, NodeSpec>;
  workers?: Record<string, NodeSpec>;
  /** Each pool's arguments. Its outputs are exported under its name. */
  pools?: Record<string, object>;
  cni?: object | false;
  before?: string;
  after?: string;
}

/** A pool's `nodes`, each under its host's name. */
export const poolNodes = (...hosts: LabHost[]) =>
  Object.fromEntries(hosts.map(({ name, address }) => [name, { host: address }]));

function nodes(kind: string, specs: Record<string, NodeSpec>) {
  return Object.entries(specs).map(([name, spec]) => {
    const { host, opts = {}, ...args } = "host" in spec ? spec : { host: spec };
    const address = typeof host === "string" ? host : host.address;
    return `nodes[${literal(name)}] = new ${kind}(${literal(name)}, { cluster, ...${literal({ ...args, host: address })} }, ${literal(opts)});`;
  });
}

export function program({
  name = "lab",
  cluster = {},
  clusterOpts = {},
  containerd,
  controlPlanes,
  workers = {},
  pools = {},
  cni = {},
  before = "",
  after = "",
}: Spec) {
  const version = valid((cluster as { version?: string }).version) ?? KUBERNETES;
  const base = { version, ssh: { user: "ops", privateKey: privateKey() }, ...labSettings(containerd, version) };
  // Flags go in whole, since their nulls are the provider's to read.
  const args = {
    ...mergeLayers<object>(base, cluster),
    ...Object.fromEntries(Object.entries(cluster).filter(([key]) => !(key in base))),
  };
  return [
    before,
    `const cluster = new Cluster(${literal(name)}, ${literal(args)}, ${literal(clusterOpts)});`,
    "const nodes = {};",
    ...nodes("ControlPlaneNode", controlPlanes),
    ...nodes("WorkerNode", workers),
    ...Object.entries(pools).map(
      ([pool, own]) =>
        `const ${pool} = new NodePool("${pool}", { cluster, ...${literal(own)} });
        exports.${pool} = { replicas: ${pool}.replicas, readyReplicas: ${pool}.readyReplicas, ready: ${pool}.ready, providerIds: ${pool}.providerIds };`,
    ),
    cni ? `new CniConfig("pods", { cluster, plugin: "bridge", ...${literal(cni)} });` : "",
    "exports.kubeconfig = cluster.kubeconfig;",
    "exports.id = cluster.id;",
    "exports.internalEndpoint = cluster.internalEndpoint;",
    after,
  ].join("\n");
}
