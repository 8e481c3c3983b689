import { z } from "zod";
import { isHost } from "../addresses";
import { list, object } from "./builders";
import { component, probes } from "./component";
import { flags } from "./flags";
import { installSchema } from "./install";
import { sshSchema } from "./ssh";
import {
  checked,
  componentConfiguration,
  dnsName,
  duration,
  hostPort,
  integer,
  ipv4Address,
  subnet,
  url,
  version,
  word,
} from "./values";

const subnets = (range: z.ZodType<string>): z.ZodType<string[]> =>
  z
    .union([z.string().transform((given) => given.split(",")), z.array(z.unknown())], {
      error: 'must be a range such as "10.244.0.0/16".',
    })
    .pipe(list(range).length(1, "must hold one range: dual stack is not supported yet."));

const pem = (label: string): z.ZodType<string> =>
  z
    .string()
    .refine(
      (given) => given.includes(`${label}-----`),
      `must be the text of a PEM ${label.toLowerCase()}, not a path or base64.`,
    )
    .transform((given) => `${given.replaceAll("\r\n", "\n").trim()}\n`);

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

const budget = z.union(
  [
    z
      .string()
      .trim()
      .regex(/^(100|[1-9]\d?)%$/, 'must be a count, or a percentage such as "25%".'),
    integer(1, 5000),
  ],
  {
    error: 'must be a count from 1, or a percentage such as "25%".',
  },
);

const etcd = object({
  imageTag: checked((tag) => /^\w[\w.-]{0,127}$/.test(tag), 'is not an image tag. Write one such as "3.5.16-0".'),
  extraArgs: flags,
  resourceServers: list(resourceServer),
  external: object(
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
    interface: checked((name) => /^\w[\w.@-]{0,14}$/.test(name), 'is not an interface name such as "eth0".'),
    routerId: integer(1, 255),
  },
  { virtualIp: ipv4Address },
);
export type VirtualIp = z.output<typeof virtualIp>;

const certificateName = z
  .string()
  .toLowerCase()
  .pipe(
    checked(
      (name) => isHost(name.replace(/^\*\./, "")),
      "is not an address or a DNS name. Give it with no scheme and no port.",
    ),
  );

export const clusterSchema = object(
  {
    ssh: sshSchema,
    install: installSchema,
    // kubeadm's limits, given that each node gets a /24.
    networking: object({
      podSubnet: subnets(subnet(8, 24)),
      serviceSubnet: subnets(subnet(12, 28)),
      dnsDomain: dnsName,
    }),
    apiServer: component,
    controllerManager: component,
    scheduler: component,
    probes,
    etcd,
    nodeDefaults: object({ maxUnavailable: budget }),
    certificates: object({ validity: duration, caValidity: duration, renewBefore: duration }),
    kubeProxy: z.union([z.literal(false), componentConfiguration], {
      error: "must be false, or part of a KubeProxyConfiguration.",
    }),
    endpoint: z.union([hostPort, virtualIp], { error: 'must be "name:port", or { virtualIp: "192.0.2.10" }.' }),
    certSANs: list(certificateName),
    kubeconfig: object({ server: hostPort, proxyUrl: url("http", "https", "socks5") }),
    timeouts: object({ connect: duration, retry: duration, command: duration }),
  },
  { version },
);
export type ClusterArgs = z.output<typeof clusterSchema>;
