// Which flags the cluster depends on, and what else a user's flags imply.
import type { Program } from "./values/components";
import { flagName, type Flags, flagValue, isRemoval, setFlags } from "./values/flags";
import { isUnknown, type MaybeUnknown } from "./values/unknown";

const withoutArgument = (...names: string[]): Record<string, string> =>
  Object.fromEntries(names.map((name) => [name, ""]));
const CONTROLLER = withoutArgument(
  "kubeconfig",
  "authentication-kubeconfig",
  "authorization-kubeconfig",
  "secure-port",
);
const ETCD_TLS = ["cert-file", "key-file", "trusted-ca-file", "client-cert-auth"];

/** Flags that the user cannot override, each with the argument to use instead, or "" if there is none. */
const MANAGED: Record<Program, Record<string, string>> = {
  apiServer: {
    "secure-port": "apiPort",
    ...withoutArgument("client-ca-file", "tls-cert-file", "tls-private-key-file"),
    ...withoutArgument(
      "kubelet-client-certificate",
      "kubelet-client-key",
      "proxy-client-cert-file",
      "proxy-client-key-file",
    ),
    ...withoutArgument("requestheader-client-ca-file", "requestheader-allowed-names"),
    ...withoutArgument("service-account-key-file", "service-account-signing-key-file"),
    "advertise-address": "the node's nodeIp",
    "service-cluster-ip-range": "networking.serviceSubnet",
    "etcd-servers": "etcd.external",
    "etcd-cafile": "etcd.external",
    "etcd-certfile": "etcd.external",
    "etcd-keyfile": "etcd.external",
    "etcd-servers-overrides": "etcd.resourceServers",
  },
  controllerManager: {
    ...CONTROLLER,
    ...withoutArgument(
      "client-ca-file",
      "requestheader-client-ca-file",
      "root-ca-file",
      "service-account-private-key-file",
    ),
    ...withoutArgument("cluster-signing-cert-file", "cluster-signing-key-file"),
    "cluster-cidr": "networking.podSubnet",
    "service-cluster-ip-range": "networking.serviceSubnet",
  },
  scheduler: CONTROLLER,
  etcd: {
    ...withoutArgument("initial-cluster", "initial-cluster-state", "force-new-cluster", "enable-grpc-gateway"),
    ...withoutArgument(
      "listen-client-urls",
      "listen-peer-urls",
      ...ETCD_TLS,
      ...ETCD_TLS.map((name) => `peer-${name}`),
    ),
    "data-dir": "etcd.dataDir",
    name: "the node's nodeName",
    "advertise-client-urls": "the node's nodeIp",
    "initial-advertise-peer-urls": "the node's nodeIp",
  },
  kubelet: {
    ...withoutArgument(
      "config",
      "kubeconfig",
      "bootstrap-kubeconfig",
      "cert-dir",
      "container-runtime-endpoint",
      "pod-infra-container-image",
    ),
    "hostname-override": "nodeName",
    "node-ip": "nodeIp",
    "register-with-taints": "taints",
  },
};

export const ENCRYPTION_FLAG = "encryption-provider-config";

export const isManaged = (program: Program, flag: string): boolean => Object.hasOwn(MANAGED[program], flagName(flag));

/** Our defaults, in addition to kubeadm's. Without this flag, a stopping API server lingers for 30 s. */
export const ownDefaults = (program: Program): Flags =>
  program === "apiServer" ? ["--shutdown-watch-termination-grace-period=2s"] : [];

/** `argument` is where the user wrote the flags, such as "apiServer.extraArgs". */
export function ignoredFlagWarnings(
  program: Program,
  argument: string,
  flags: MaybeUnknown<Flags> | undefined,
): string[] {
  if (!Array.isArray(flags)) return [];
  return [...new Set(flags.filter((flag) => isManaged(program, flag)).map(flagName))].map((name) => {
    const instead = MANAGED[program][name];
    return `--${name} in ${argument} is ignored, since the cluster depends on it.${instead ? ` Use ${instead}.` : ""}`;
  });
}

const NODE_RESTRICTION = "NodeRestriction";
const ENABLE = "enable-admission-plugins";

function keepNodeRestriction(flags: Flags): Flags {
  const plugins = (name: string): string[] =>
    setFlags(flags).flatMap((flag) => (flagName(flag) === name ? flagValue(flag).split(",") : []));
  const first = flags.findIndex((flag) => flagName(flag) === ENABLE && !isRemoval(flag));
  // The API server refuses a plugin that is both enabled and disabled, and kubeadm enables NodeRestriction.
  if (plugins("disable-admission-plugins").includes(NODE_RESTRICTION))
    return first < 0 ? [...flags, `--${ENABLE}=`] : flags;
  if (first < 0 || plugins(ENABLE).includes(NODE_RESTRICTION)) return flags;
  return flags.map((flag, index) =>
    index === first ? `--${ENABLE}=${[NODE_RESTRICTION, flagValue(flag)].filter(Boolean).join(",")}` : flag,
  );
}

/** The user's flags as they take effect. */
export function effectiveFlags<Given extends MaybeUnknown<Flags> | undefined>(
  program: Program,
  flags: Given,
): Given | Flags {
  if (flags === undefined || isUnknown(flags)) return flags;
  const allowed = flags.filter((flag) => !isManaged(program, flag));
  return program === "apiServer" ? keepNodeRestriction(allowed) : allowed;
}

export function etcdOverrides(resourceServers: { resource: string; endpoints: string[] }[] = []): Flags {
  const overrides = resourceServers.map(({ resource, endpoints }) => `${resource}#${endpoints.join(";")}`);
  return overrides.length > 0 ? [`--etcd-servers-overrides=${overrides.join(",")}`] : [];
}
