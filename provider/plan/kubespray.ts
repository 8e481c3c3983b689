// What sets a cluster that Kubespray has built apart from one of plain kubeadm.
import { posix } from "node:path";
import { underlay } from "../config/inheritance";
import { EXTERNAL_ETCD_FLAGS } from "../config/render/control-plane-spec";
import { ETCD_PORTS, httpsUrl } from "../config/values/addresses";
import type { PodComponent } from "../config/values/components";
import { withoutNamesOf } from "../config/values/flags";
import { mapValues, omit, pick } from "../config/values/objects";
import { ETCD_DATA_DIR, PKI_DIR } from "../stored/paths";
import type { Inheritance } from "../stored/pod-record";

export const KUBESPRAY = {
  /** /etc/kubernetes/pki is a link to it. */
  certificatesDir: "/etc/kubernetes/ssl",
  kubeletConfig: "/etc/kubernetes/kubelet-config.yaml",
  etcdEnvironment: "/etc/etcd.env",
  etcdCertificatesDir: "/etc/ssl/etcd/ssl",
  /** Where kube-proxy reaches the API. On a worker, one of `proxyManifests` listens there. */
  server: "https://127.0.0.1:6443",
  proxyManifests: ["nginx-proxy.yml", "haproxy.yml"],
};

/** By the name of the flag that each variable stands for. Those of etcdctl start with "etcdctl-". */
export const etcdSettingsIn = (environment: string): Partial<Record<string, string>> =>
  Object.fromEntries(
    [...environment.matchAll(/^\s*ETCD(CTL)?_(\w+)=(.*)$/gm)].map(([, isClient, name = "", value = ""]) => [
      (isClient ? "etcdctl-" : "") + name.toLowerCase().replaceAll("_", "-"),
      value.trim().replace(/^(["'])(.*)\1$/, "$2"),
    ]),
  );

/** The settings that a static pod takes over. The others are kubeadm's to choose, or are gone in later releases of etcd. */
const CARRIED = [
  ...[
    "quota-backend-bytes",
    "max-request-bytes",
    "max-txn-ops",
    "election-timeout",
    "heartbeat-interval",
    "snapshot-count",
  ],
  ...["auto-compaction-mode", "auto-compaction-retention", "cipher-suites", "tls-min-version", "metrics", "log-level"],
];

/** Why we could not work with a control plane's etcd.service, if we could not. */
export function hostEtcdProblems(settings: Partial<Record<string, string>>, nodeIp: string): string[] {
  const isAt = (name: string, port: number): boolean => !!settings[name]?.split(",").includes(httpsUrl(nodeIp, port));
  return [
    (!isAt("advertise-client-urls", ETCD_PORTS.client) || !isAt("initial-advertise-peer-urls", ETCD_PORTS.peer)) &&
      `${KUBESPRAY.etcdEnvironment} does not put etcd on ports ${ETCD_PORTS.client} and ${ETCD_PORTS.peer} of ${nodeIp}, the API server's address.`,
    ["data-dir", "trusted-ca-file", "cert-file", "key-file"].some((name) => !settings[name]?.startsWith("/")) &&
      `${KUBESPRAY.etcdEnvironment} does not name etcd's folder and certificates.`,
    !!settings["wal-dir"] && `${KUBESPRAY.etcdEnvironment} has ETCD_WAL_DIR. Move the log into etcd's data folder.`,
  ].filter((problem) => problem !== false);
}

const inPkiDir = <T>(value: T): T =>
  JSON.parse(JSON.stringify(value).replaceAll(`${KUBESPRAY.certificatesDir}/`, `${PKI_DIR}/`)) as T;

/**
 * What a control plane inherits once its etcd is a static pod: the service's settings, and kubeadm's usual folder for
 * certificates. A pod in `keepingOldDir` has a flag of the user's own that names the former folder.
 */
export function stackedInheritance(
  { configuration, podOverrides = {}, toleratedDrift = {}, names }: Inheritance,
  settings: Partial<Record<string, string>>,
  keepingOldDir: PodComponent[],
): Inheritance {
  const extraArgs = CARRIED.flatMap((name) => (settings[name] ? { name, value: settings[name] } : []));
  const dataDir = posix.join(settings["data-dir"] ?? ETCD_DATA_DIR, ".");
  const path = KUBESPRAY.certificatesDir;
  const volume = {
    name: "former-certs",
    hostPath: path,
    mountPath: path,
    readOnly: true,
    pathType: "DirectoryOrCreate",
  };
  const own = Object.fromEntries(keepingOldDir.map((component) => [component, { extraVolumes: [volume] }]));
  const etcd = { local: { extraArgs, ...(dataDir !== ETCD_DATA_DIR && { dataDir }) } };
  return {
    configuration: underlay(inPkiDir(omit(configuration, ["certificatesDir", "etcd"])), { ...own, etcd }),
    podOverrides: mapValues(inPkiDir(podOverrides), (one) => ({
      ...one,
      flags: withoutNamesOf(one.flags, EXTERNAL_ETCD_FLAGS),
    })),
    toleratedDrift: pick(toleratedDrift, ["scheduler"]),
    names,
  };
}

/** A member changes how it runs or which release it runs, and never both at once, so that it can always go back. */
export function imageRefusal(running: string | undefined, imageTag: string | undefined): string | undefined {
  const series = (version: string | undefined): string | undefined => /^v?(3\.\d+)\./.exec(version ?? "")?.[1];
  return running && series(running) === series(imageTag)
    ? undefined
    : `Set etcd.imageTag to "${running}-0", or another ${series(running)} release. You can take that out in a later edit.`;
}
