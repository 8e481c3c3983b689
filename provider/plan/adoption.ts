// Whether a running cluster is the one that the program describes.
import { isIP } from "node:net";
import { posix } from "node:path";
import { configuredFlags } from "../config/render/control-plane-spec";
import { containerOf, flagValueIn } from "../config/render/static-pod";
import { ALLOCATOR_OFF } from "../config/resource-inputs";
import { type ClusterSettings, internalEndpoint } from "../config/settings";
import { ETCD_PORTS, joinHostPort, LOOPBACK_PORT, splitHostPort } from "../config/values/addresses";
import { POD_COMPONENTS, POD_NAMES, type PodComponent } from "../config/values/components";
import { flagName, type Flags, flagValue, valueOf } from "../config/values/flags";
import { type Bag, textAt, valueAt } from "../config/values/objects";
import { type Explanation, listed, RERUN } from "../errors";
import { KUBELET_CERTIFICATE, KUBELET_CONFIG, PKI_DIR } from "../stored/paths";
import type { StaticPod } from "../stored/static-pod";
import { KUBESPRAY } from "./kubespray";

/** What cannot change once a cluster exists, or must not by adopting it. */
export interface FixedSettings extends Pick<ClusterSettings, "version" | "endpoint" | "networking"> {
  imageRepository: string;
  hasExternalEtcd: boolean;
  hasKubesprayEtcd?: boolean;
  etcdImageTag?: string;
}

/** `server` is where the cluster's nodes reach the API. It is used if controlPlaneEndpoint is unset, and `apiPort` if that has no port. */
export function fixedSettingsIn(
  configuration: Bag,
  server: string,
  apiPort?: number,
): FixedSettings & { endpoint: string } {
  const text = (...path: string[]): string => textAt(configuration, path) ?? "";
  const ranges = (name: string): string[] => text("networking", name).match(/[^, ]+/g) ?? [];
  const endpoint = text("controlPlaneEndpoint") || server;
  const parsed = splitHostPort(endpoint, apiPort);
  return {
    version: text("kubernetesVersion").replace(/^v/, ""),
    endpoint: parsed ? joinHostPort(parsed) : endpoint,
    networking: {
      podSubnet: ranges("podSubnet"),
      serviceSubnet: ranges("serviceSubnet"),
      dnsDomain: text("networking", "dnsDomain"),
    },
    imageRepository: text("imageRepository"),
    hasExternalEtcd: valueAt(configuration, ["etcd", "external"]) !== undefined,
    hasKubesprayEtcd: text("etcd", "external", "caFile").startsWith(KUBESPRAY.etcdCertificatesDir) || undefined,
    etcdImageTag: text("etcd", "local", "imageTag") || undefined,
  };
}

/** Each argument that must change, with its live value. */
export function mismatches(live: FixedSettings, wanted: FixedSettings, allocatesRanges: boolean): string[] {
  const hasPodSubnet = live.networking.podSubnet.length > 0;
  const values = ({ version, endpoint, networking, imageRepository }: FixedSettings): Record<string, string> => ({
    version,
    endpoint: joinHostPort(internalEndpoint(endpoint)),
    ...(hasPodSubnet && { "networking.podSubnet": networking.podSubnet.join() }),
    "networking.serviceSubnet": networking.serviceSubnet.join(),
    "networking.dnsDomain": networking.dnsDomain,
    "install.imageRepository": imageRepository,
  });
  return [
    ...Object.entries(values(live))
      .filter(([argument, value]) => values(wanted)[argument] !== value)
      .map(([argument, value]) => `${argument} is "${value}"`),
    !hasPodSubnet &&
      allocatesRanges &&
      `networking.podSubnet is unset: give the range that the pod network uses, and put "${ALLOCATOR_OFF}" in controllerManager.extraArgs`,
    live.hasExternalEtcd !== wanted.hasExternalEtcd &&
      (live.hasKubesprayEtcd
        ? "etcd.hostService is true, or etcd.external is set if etcd has machines of its own"
        : `etcd.external is ${live.hasExternalEtcd ? "set" : "unset"}`),
    !!live.etcdImageTag && !wanted.etcdImageTag && `etcd.imageTag is "${live.etcdImageTag}"`,
  ].filter((mismatch) => mismatch !== false);
}

/** HAProxy or keepalived would start beside whatever serves the endpoint of a cluster that was built elsewhere. */
export const endpointMismatch = (live: FixedSettings & { endpoint: string }, { endpoint }: FixedSettings): string[] =>
  typeof endpoint === "object" || (endpoint === undefined && live.endpoint === `127.0.0.1:${LOOPBACK_PORT}`)
    ? [`endpoint is "${live.endpoint}"`]
    : [];

/** Settings that prevent adoption, since no argument can express them. `pkiTarget` is where the PKI folder links to. */
export function unsupported(configuration: Bag, pkiTarget = PKI_DIR): string[] {
  const { certificatesDir = PKI_DIR } = configuration as { certificatesDir?: string };
  return [
    ![PKI_DIR, pkiTarget].includes(certificatesDir) &&
      `Its certificates are in ${certificatesDir}. Only a cluster that has them in ${PKI_DIR} can be adopted.`,
  ].filter((problem) => problem !== false);
}

const KUBELET_PATHS: Record<string, string> = {
  config: KUBELET_CONFIG,
  "cert-dir": posix.dirname(KUBELET_CERTIFICATE),
};

export const movedKubeletPaths = (flags: Flags): string[] =>
  Object.entries(KUBELET_PATHS).flatMap(([name, path]) => {
    const given = valueOf(flags, name);
    return given && ![path, KUBESPRAY.kubeletConfig].includes(posix.join(given, "."))
      ? `Its kubelet has --${name}=${given}. Have it use ${path}, as kubeadm does.`
      : [];
  });

/** What the checks of flags would not see, or our calls to etcd not reach. */
export function unsupportedPods(pods: Partial<Record<PodComponent, StaticPod>>): string[] {
  const etcd = (name: string): string | undefined => pods.etcd && flagValueIn(pods.etcd, name);
  const lacksPort = (name: string, port: number): boolean => !(etcd(name) ?? `:${port}`).includes(`:${port}`);
  return [
    ...POD_COMPONENTS.filter((name) => pods[name] && valueAt(containerOf(pods[name]), ["args", "0"])).map(
      (name) => `The manifest of ${POD_NAMES[name]} has args. Move them to the end of its command.`,
    ),
    ...(lacksPort("advertise-client-urls", ETCD_PORTS.client) ||
    lacksPort("initial-advertise-peer-urls", ETCD_PORTS.peer)
      ? [`Its etcd is on other ports. Only one on ${ETCD_PORTS.client} and ${ETCD_PORTS.peer} can be adopted.`]
      : []),
  ];
}

export const mismatchOf = (found: string[]): Explanation => ({
  problem: "the cluster is not as the program says",
  because: listed(found),
  next: `Set those values in the program, ${RERUN}`,
});

/** The flags with which a component listens on an address, or tells others of it. */
const OWN_ADDRESS_FLAGS = /^(bind-address|advertise-address|listen-.*-urls|.*advertise-.*-urls)$/;

/** Such as ["etcd", "listen-metrics-urls"]: the first flag of a configuration that fits only the machine at one of `ips`. */
export function flagOfOneMachine(configuration: Bag, ips: string[]): [PodComponent, string] | undefined {
  const isOfOne = (flag: string): boolean =>
    OWN_ADDRESS_FLAGS.test(flagName(flag)) &&
    flagValue(flag)
      .split(",")
      .some((value) => ips.includes(isIP(value) ? value : (splitHostPort(value.replace(/^\w+:\/\//, ""))?.host ?? "")));
  return POD_COMPONENTS.flatMap((component) =>
    configuredFlags(configuration, component)
      .filter(isOfOne)
      .map((flag): [PodComponent, string] => [component, flagName(flag)]),
  )[0];
}
