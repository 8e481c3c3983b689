import { z } from "zod";
import { isHost } from "../values/addresses";
import { backup, restore } from "./backup";
import { dict, list, mergedObject, object, oneOf } from "./builders";
import { absolutePath, component, probes, resources, volumes } from "./component";
import { componentConfiguration } from "./component-configuration";
import { coreDns } from "./core-dns";
import { flags } from "./flags";
import { installSchema } from "./install";
import { nodeSettingsSchema, poolSettingsSchema } from "./node";
import { authority, oidc, podSecurity, profileExceptions } from "./security";
import { sshSchema } from "./ssh";
import {
  checked,
  dnsName,
  duration,
  flag,
  hostPort,
  integer,
  ipv4Address,
  pem,
  scalar,
  subnets,
  url,
  version,
  word,
} from "./values";
import { window } from "./window";

const resourceServer = object(
  {},
  {
    resource: checked(
      (name) => /^([a-z0-9.-]*\/)?[a-z0-9]+$/.test(name),
      'is not a resource. Write "events", or "group/resource".',
    ).transform((name) => (name.includes("/") ? name : `/${name}`)),
    endpoints: list(
      word
        .transform((given) => (given.includes("://") ? given : `https://${given}`))
        .pipe(url("https", "http").refine((given) => !/[#;,]/.test(given), "must be one URL.")),
    ).min(1, "is empty. List the client URL of each member."),
  },
);

const etcd = object({
  imageTag: checked((tag) => /^\w[\w.-]{0,127}$/.test(tag), 'is not an image tag. Write one such as "3.5.16-0".'),
  extraArgs: flags,
  dataDir: absolutePath.refine(
    (path) => /^(\/[\w.@+-]+)+$/.test(path) && !/^\/(dev|etc|proc|run|sys|tmp)(\/|$)/.test(path),
    "must be a folder that lasts, outside /etc, with only letters, digits and . _ - @ + in its names.",
  ),
  resources,
  probes,
  extraVolumes: volumes,
  hostService: flag,
  resourceServers: list(resourceServer),
  external: mergedObject(
    {},
    {
      endpoints: list(url("https")).min(1, "is empty. List the client URL of each etcd member."),
      caCert: pem("CERTIFICATE"),
      clientCert: pem("CERTIFICATE"),
      clientKey: pem("PRIVATE KEY"),
    },
  ),
});

const virtualIp = object(
  {
    interface: checked((name) => /^\w[\w.@+-]{0,14}$/.test(name), 'is not an interface name such as "eth0".'),
    routerId: integer(1, 255),
  },
  { virtualIp: ipv4Address },
);

const certificateName = z
  .string()
  .toLowerCase()
  .pipe(
    checked(
      (name) => isHost(name.replace(/^\*\./, "")),
      "is not an address or a DNS name. Give it with no scheme and no port.",
    ),
  );

/** Those of etcd, HAProxy, the kubelet, kube-proxy, the controller manager and the scheduler. */
const NODE_PORTS = [2379, 2380, 2381, 6444, 10248, 10249, 10250, 10256, 10257, 10259];

const rotation = scalar.pipe(word);
const rotate = object({
  ca: rotation,
  serviceAccountKey: rotation,
  encryptionKey: rotation,
  kubeconfig: rotation,
  keepOldCa: flag,
});
export type Rotate = z.output<typeof rotate>;

const emulate = z
  .string({ error: 'must be in quotes, such as "1.36", since YAML reads an unquoted 1.40 as 1.4.' })
  .pipe(checked((given) => /^v?1\.\d+(\.\d+)?$/i.test(given), 'is not a release such as "1.36" or "1.36.3".'))
  .transform((given) => given.replace(/^v/i, ""));

const classSettings = {
  version,
  window,
  ssh: sshSchema,
  install: installSchema,
  networking: object({
    podSubnet: subnets({ 4: [8, 30], 6: [32, 126] }),
    serviceSubnet: subnets({ 4: [12, 28], 6: [108, 124] }),
    dnsDomain: dnsName,
  }),
  apiServer: component,
  controllerManager: component,
  scheduler: component,
  probes,
  etcd,
  kubeProxy: z.union([z.literal(false), componentConfiguration], {
    error: "must be false, or part of a KubeProxyConfiguration.",
  }),
  coreDns,
  featureGates: dict(
    checked((name) => /^[A-Z][A-Za-z0-9]*$/.test(name), 'is not the name of a feature gate, such as "ImageVolume".'),
    flag,
  ),
  cloudProvider: oneOf(["external"]),
  nodeDefaults: poolSettingsSchema,
  controlPlane: nodeSettingsSchema,
  poolClasses: dict(word, poolSettingsSchema),
  certificates: object({
    validity: duration,
    caValidity: duration,
    renewBefore: duration,
    kubeletServing: flag,
    autoRenew: flag,
    authority,
  }),
  profile: oneOf(["cis"]),
  profileExceptions,
  podSecurity,
  oidc,
  metrics: flag,
  encryptSecrets: flag,
  backup,
  timeouts: object({ connect: duration, retry: duration, command: duration }),
};
export const classSchema = object(classSettings);

export const clusterSchema = object({
  ...classSettings,
  clusterClass: z.union([classSchema, list(classSchema.nullish())], {
    error: "must be a class, or a list of them. To read one from a file, use loadClusterClass.",
  }),
  endpoint: z.union([hostPort, virtualIp], { error: 'must be "name:port", or { virtualIp: "192.0.2.10" }.' }),
  apiPort: integer(1, 65535).refine(
    (port) => !NODE_PORTS.includes(port),
    "is a port that another part of the cluster uses. Choose another.",
  ),
  certSANs: list(certificateName),
  kubeconfig: object({ server: hostPort, proxyUrl: url("http", "https", "socks5") }),
  paused: flag,
  adopt: flag,
  restore,
  rotate,
  upgradeVia: list(version),
  emulate,
  acceptRisks: list(word),
});
export type ClusterArgs = z.output<typeof clusterSchema>;
