// kubeadm's v1beta4 documents.
import type { Identity } from "../../stored/machine-record";
import { releaseOf } from "../values/versions";
import { CRI_SOCKET, ETCD_DATA_DIR, EXTERNAL_ETCD_FILES, PATCHES_DIR } from "../../stored/paths";
import { etcdOverrides, ownDefaults } from "../flag-rules";
import type { NodeSettings } from "../node-settings";
import type { KubeadmSettings } from "../resource-inputs";
import { internalEndpoint } from "../settings";
import { apiPortOf, ETCD_PORTS, firstAddress, httpsUrl, joinHostPort, splitHostPort } from "../values/addresses";
import type { PodComponent } from "../values/components";
import { seconds } from "../values/duration";
import { type Flags, flagValue, mergeFlags, setFlags, spelledName } from "../values/flags";
import { mapValues, textAt, unique, valueAt } from "../values/objects";

const apiVersion = "kubeadm.k8s.io/v1beta4";
export const TOKEN_LIFETIME_MINUTES = 15;

export type Registration = Pick<NodeSettings, "taints" | "kubelet"> &
  Pick<Identity, "nodeName" | "nodeIp" | "secondaryIp" | "apiPort">;

export const extraArgs = (flags: Flags): object[] =>
  setFlags(flags).map((flag) => ({ name: spelledName(flag), value: flagValue(flag) }));

/** The SANs that the Pulumi program asks for in an API server's certificate. Each server adds its own `host`. */
export function certificateNames({ certSANs, kubeconfig }: KubeadmSettings, host?: string): string[] {
  const server = kubeconfig.server ? [splitHostPort(kubeconfig.server)!.host] : [];
  const names = [...certSANs, ...server, ...(host ? [host] : [])].map((name) => name.replace(/\.$/, ""));
  // kubeadm refuses a whole configuration over one name that a certificate cannot hold.
  return unique(names.filter((name) => !name.includes("_")));
}

/** The SANs that kubeadm adds to an API server's certificate by itself. */
export function standardCertificateNames({ networking, endpoint }: KubeadmSettings, node: Identity): string[] {
  const service = ["kubernetes", "default", "svc", networking.dnsDomain];
  return [
    ...service.map((_, index) => service.slice(0, index + 1).join(".")),
    ...[node.nodeName, node.nodeIp, internalEndpoint(endpoint).host, ...networking.serviceSubnet.map(firstAddress)],
  ];
}

/** With `hostService`, this only keeps kubeadm's commands away from etcd. The pods get the adopted section: see `podsConfiguration`. */
function etcdSection({ external, hostService, imageTag, dataDir, extraArgs: flags }: KubeadmSettings["etcd"]): object {
  const endpoints = hostService ? [httpsUrl("127.0.0.1", ETCD_PORTS.client)] : external?.endpoints;
  return endpoints
    ? { external: { endpoints, ...EXTERNAL_ETCD_FILES } }
    : { local: { imageTag, dataDir, extraArgs: extraArgs(flags) } };
}

/** The configuration that the static pods are rendered from, over what an adopted cluster has inherited. */
export const podsConfiguration = (settings: KubeadmSettings): object => ({
  ...clusterConfiguration(settings),
  ...(settings.etcd.hostService && { etcd: undefined }),
});

export function clusterConfiguration(settings: KubeadmSettings): object {
  const { networking, etcd, certificates } = settings;
  const component = (name: Exclude<PodComponent, "etcd">, managed: Flags = []): object => ({
    extraArgs: extraArgs(
      mergeFlags({ managed, defaults: ownDefaults(name), foreign: [], user: settings[name].extraArgs }),
    ),
    extraVolumes: settings[name].extraVolumes,
  });
  return {
    ...bareConfiguration(settings.version),
    controlPlaneEndpoint: joinHostPort(internalEndpoint(settings.endpoint)),
    imageRepository: settings.imageRepository,
    networking: {
      podSubnet: networking.podSubnet.join(","),
      serviceSubnet: networking.serviceSubnet.join(","),
      dnsDomain: networking.dnsDomain,
    },
    certificateValidityPeriod: `${seconds(certificates.validity)}s`,
    caCertificateValidityPeriod: `${seconds(certificates.caValidity)}s`,
    apiServer: { ...component("apiServer", etcdOverrides(etcd.resourceServers)), certSANs: certificateNames(settings) },
    controllerManager: component("controllerManager"),
    scheduler: component("scheduler"),
    etcd: etcdSection(etcd),
    dns: settings.coreDns === false ? { disabled: true } : undefined,
    proxy: { disabled: settings.kubeProxy === false },
  };
}

export const bareConfiguration = (version: string): object => ({
  apiVersion,
  kind: "ClusterConfiguration",
  kubernetesVersion: `v${version}`,
});

/** Just enough for `kubeadm config images`. Without `etcd`, kubeadm leaves out the etcd image. */
export function imagesConfiguration(version: string, settings: object, etcd?: object): object {
  const elsewhere = { external: { endpoints: ["http://localhost:2379"] } };
  return { ...bareConfiguration(version), ...settings, etcd: etcd ? { local: etcd } : elsewhere };
}

export const kubeProxyConfiguration = (settings: object): object => ({
  apiVersion: "kubeproxy.config.k8s.io/v1alpha1",
  kind: "KubeProxyConfiguration",
  ...settings,
});

export const kubeletConfiguration = (settings: object): object => ({
  apiVersion: "kubelet.config.k8s.io/v1beta1",
  kind: "KubeletConfiguration",
  ...settings,
});

function nodeParts({ nodeName, nodeIp, secondaryIp, taints, kubelet }: Registration): object {
  return {
    nodeRegistration: {
      name: nodeName,
      criSocket: CRI_SOCKET,
      taints,
      kubeletExtraArgs: [{ name: "node-ip", value: [nodeIp, secondaryIp].filter(Boolean).join(",") }],
      ignorePreflightErrors: [
        ...(kubelet.failCgroupV1 === false ? ["SystemVerification"] : []),
        ...(kubelet.failSwapOn === false ? ["Swap"] : []),
        // A fresh file system at /var/lib/etcd holds lost+found. The Host's preflight checks for etcd data instead.
        "DirAvailable--var-lib-etcd",
        // The Host's preflight checks the kubelet's real port.
        "Port-10250",
        // The machine may have static pods of the user's own.
        "DirAvailable--etc-kubernetes-manifests",
      ],
    },
    patches: { directory: PATCHES_DIR },
  };
}

const localAPIEndpoint = (node: Registration): object => ({ advertiseAddress: node.nodeIp, bindPort: apiPortOf(node) });

/** For kubeadm's commands that need only the node's name and address. */
export const localConfiguration = (identity: Identity): object => ({
  ...initConfiguration({ ...identity, taints: [], kubelet: {} }),
  patches: undefined,
});

export function initConfiguration(node: Registration, token?: string): object {
  return {
    apiVersion,
    kind: "InitConfiguration",
    ...nodeParts(node),
    localAPIEndpoint: localAPIEndpoint(node),
    // Without a token here, kubeadm creates one that lasts a day.
    bootstrapTokens: token && [{ token, ttl: "1m" }],
  };
}

/** Our own checks replace three of kubeadm's preflight checks. The first two fail while there is no pod network. */
export function upgradeConfiguration(verb: "apply" | "node", version: string, skipped: string[]): object {
  const ignorePreflightErrors = ["CreateJob", "ControlPlaneNodesReady", "SystemVerification"];
  const skipPhases = releaseOf(version).hasApplyPhases ? skipped : [];
  if (skipped.includes("addon/coredns")) ignorePreflightErrors.push("CoreDNSUnsupportedPlugins", "CoreDNSMigration");
  const options = { patches: { directory: PATCHES_DIR }, ignorePreflightErrors, skipPhases };
  return {
    apiVersion,
    kind: "UpgradeConfiguration",
    [verb]:
      verb === "apply"
        ? { ...options, kubernetesVersion: `v${version}`, allowExperimentalUpgrades: version.includes("-") }
        : options,
  };
}

export interface JoinCredentials {
  token: string;
  /** Only for a control plane. */
  certificateKey?: string;
}

/** What a joining node trusts. With this file kubeadm needs no anonymous request, which a cluster may forbid. */
export const discoveryKubeconfig = (server: string, caCertificate: string, token: string): object => ({
  apiVersion: "v1",
  kind: "Config",
  clusters: [
    {
      name: "kubernetes",
      cluster: { server, "certificate-authority-data": Buffer.from(caCertificate).toString("base64") },
    },
  ],
  users: [{ name: "joining", user: { token } }],
  contexts: [{ name: "join", context: { cluster: "kubernetes", user: "joining" } }],
  "current-context": "join",
});

/** kubeadm must get the `discoveryKubeconfig` on its standard input. */
export function joinConfiguration(node: Registration, { token, certificateKey }: JoinCredentials): object {
  return {
    apiVersion,
    kind: "JoinConfiguration",
    ...nodeParts(node),
    discovery: { file: { kubeConfigPath: "/dev/stdin" }, tlsBootstrapToken: token },
    controlPlane: certificateKey && { localAPIEndpoint: localAPIEndpoint(node), certificateKey },
  };
}

/** kubeadm's own limits in minutes, by the kind of document that sets them. */
const SHARED_MINUTES = {
  controlPlaneComponentHealthCheck: 4,
  kubeletHealthCheck: 4,
  kubernetesAPICall: 1,
  etcdAPICall: 2,
};
const MINUTES: Record<string, Record<string, number>> = {
  InitConfiguration: SHARED_MINUTES,
  JoinConfiguration: { ...SHARED_MINUTES, tlsBootstrap: 5, discovery: 5 },
  UpgradeConfiguration: { ...SHARED_MINUTES, upgradeManifests: 5 },
};

/** Stretches kubeadm's own time limits, for a slow machine. */
export function withTimeouts(document: object, slowness: number): object {
  const minutes = slowness > 1 && MINUTES[textAt(document, ["kind"]) ?? ""];
  return minutes ? { ...document, timeouts: mapValues(minutes, (count) => `${count * slowness}m`) } : document;
}

/** Before 1.33, kubeadm does not always heed `disabled`. */
export const skippedAddons = (configuration: object): string[] => [
  ...(valueAt(configuration, ["proxy", "disabled"]) ? ["addon/kube-proxy"] : []),
  ...(valueAt(configuration, ["dns", "disabled"]) ? ["addon/coredns"] : []),
];

/** kubeadm wants etcd's folder empty, but a disk has lost+found there, and a restore its data. We check the folder ourselves. */
export function allowingDataDir(configuration: object): string[] {
  const dataDir = textAt(configuration, ["etcd", "local", "dataDir"]);
  return dataDir && dataDir !== ETCD_DATA_DIR
    ? [`--ignore-preflight-errors=DirAvailable-${dataDir.replaceAll("/", "-")}`]
    : [];
}
