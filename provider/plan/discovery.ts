// The arguments that describe a running cluster.
import { isDeepStrictEqual } from "node:util";
import { effectiveFlags, ENCRYPTION_FLAG, ownDefaults } from "../config/flag-rules";
import { surplus } from "../config/inheritance";
import { AUDIT_POLICY_FILE, profileLayers, withAuditVolume } from "../config/profile";
import { configuredFlags, configuredVolumes } from "../config/render/control-plane-spec";
import { flagsOf, flagValueIn } from "../config/render/static-pod";
import { ALLOCATOR_OFF } from "../config/resource-inputs";
import { CONTROL_PLANE_LABEL, EXCLUSION_LABEL, type Role } from "../config/settings";
import { contains, DEFAULT_API_PORT, LOOPBACK_PORT, splitHostPort } from "../config/values/addresses";
import type { PodComponent } from "../config/values/components";
import { milliseconds } from "../config/values/duration";
import { byName, flagName, type Flags, withoutNamesOf } from "../config/values/flags";
import { type Bag, mapValues, pick, textAt, valueAt } from "../config/values/objects";
import type { Kept } from "../stored/adopted-settings";
import { type CredentialRecord, ENCRYPTION_FILE } from "../stored/credentials";
import type { StaticPod } from "../stored/static-pod";
import { fixedSettingsIn } from "./adoption";
import { mirrorsIn } from "./installed";
import { KUBESPRAY } from "./kubespray";
import { internalIp, isSilent, type KubeNode } from "./objects";

export interface Discovery {
  configuration: Bag;
  /** `server` is where the inspected machine's kubelet reaches the API. `address` is that of its own API server. */
  server: string;
  address: string;
  pods: Partial<Record<PodComponent, StaticPod>>;
  nodes: KubeNode[];
  hasKubeProxy: boolean;
  /** The inspected machine runs etcd as a service. */
  hasHostEtcd?: boolean;
  hasForeignDns?: boolean;
  /** Its kubelet has `failCgroupV1: false`. */
  allowsCgroupV1?: boolean;
  /**
   * This provider built the cluster. If so, `keepalived` is keepalived's configuration, and `network` is the
   * CniConfig's plugin.
   */
  isOurs: boolean;
  keepalived: string;
  network?: string;
  /** What `ip -o -4 addr show` prints on the inspected machine. */
  links?: string;
  /** Set if this provider has managed the inspected machine before. */
  managed?: ManagedSettings;
}

export interface ManagedSettings {
  installed: Kept;
  isPreinstalled: boolean;
  /** The paths in `files`, and the names of the settings in `kubelet` and of the flags in `kubeletExtraArgs`. */
  files: string[];
  kubelet: string[];
  kubeletFlags: string[];
  credentials?: CredentialRecord;
  hasRenewalTimer?: boolean;
}

/** A URL with a login or a query, or a flag that is named after a credential. */
const MAY_BE_SECRET = /:\/\/([^/\s]*@|\S*\?)|^--[\w-]*(secret|password|token)=/i;
const arePrintable = (texts: string[]): boolean => !texts.some((text) => MAY_BE_SECRET.test(text));

/** The flags that run as configured, and that a program would apply unchanged. Adoption inherits the other flags. */
function flagsFor(component: PodComponent, { configuration, pods }: Discovery): Flags {
  const running = byName(pods[component] ? flagsOf(pods[component]) : []);
  return [...byName(withoutNamesOf(configuredFlags(configuration, component), ownDefaults(component)))]
    .filter(
      ([name, flags]) =>
        name !== "anonymous-auth" &&
        !flags.includes(`--${ENCRYPTION_FLAG}=${ENCRYPTION_FILE}`) &&
        !flags.some((flag) => flag.includes(KUBESPRAY.certificatesDir)) &&
        arePrintable(flags) &&
        [running.get(name), effectiveFlags(component, flags)].every((one) => isDeepStrictEqual(one, flags)),
    )
    .flatMap(([, flags]) => flags);
}

/**
 * keepalived's interface, or undefined if the provider would choose it anyway: its name may differ between machines.
 */
function chosenInterface({ keepalived, links = "", address }: Discovery, virtualIp: string): string | undefined {
  const near = [...links.matchAll(/^\d+: (\S+)\s+inet (\S+)/gm)]
    .map(([, link, range = ""]) => ({ link, range }))
    .filter(({ range }) => range !== `${virtualIp}/32` && contains(range, virtualIp));
  const byDefault = (near.find(({ range }) => range.startsWith(`${address}/`)) ?? near[0])?.link;
  const used = /^\s*interface (\S+)/m.exec(keepalived)?.[1];
  return used === byDefault ? undefined : used;
}

function endpointOf(discovery: Discovery, endpoint: string): unknown {
  const { isOurs, keepalived } = discovery;
  if (!keepalived) return isOurs && endpoint === `127.0.0.1:${LOOPBACK_PORT}` ? undefined : endpoint;
  const virtualIp = splitHostPort(endpoint)!.host;
  return {
    virtualIp,
    interface: chosenInterface(discovery, virtualIp),
    routerId: Number(/virtual_router_id (\d+)/.exec(keepalived)?.[1]),
  };
}

/** The mirrors that can be printed, by registry. */
export function printableMirrors({ mirrors = {} }: Kept): Record<string, string[]> {
  const all = Object.entries(mapValues(mirrors, mirrorsIn));
  return Object.fromEntries(all.filter(([, urls]) => urls.length > 0 && arePrintable(urls)));
}

/** The installed settings that hold no secret and are the same on every machine. Adoption inherits the others. */
function installedArguments({ installed, isPreinstalled }: ManagedSettings): { install: Bag; backup?: Bag } {
  const { trustedCAs, backup } = installed;
  const registries = mapValues(printableMirrors(installed), (mirrors) => ({ mirrors }));
  return {
    install: { source: isPreinstalled ? "preinstalled" : undefined, registries, trustedCAs },
    backup: backup?.directory ? pick(backup, ["directory", "schedule", "keep", "encryptTo"]) : undefined,
  };
}

function certificatesOf(configuration: Bag): Bag {
  const validity = milliseconds(textAt(configuration, ["certificateValidityPeriod"]) ?? "365d");
  const caValidity = milliseconds(textAt(configuration, ["caCertificateValidityPeriod"]) ?? "3650d");
  // kubeadm allows a CA to expire before its certificates, but the `certificates` argument does not.
  return { validity: `${validity / 1000}s`, caValidity: `${Math.max(validity, caValidity) / 1000}s` };
}

/** Defaults and empty sections are left out. An external etcd's credentials are for the caller to add. */
export function clusterArguments(discovery: Discovery): Bag {
  const { configuration, server, hasKubeProxy, pods } = discovery;
  const apiPort = Number((pods.apiServer && flagValueIn(pods.apiServer, "secure-port")) ?? DEFAULT_API_PORT);
  const { version, endpoint, networking, imageRepository, etcdImageTag } = fixedSettingsIn(
    configuration,
    server,
    apiPort,
  );
  const { credentials = {}, hasRenewalTimer, files = [] } = discovery.managed ?? {};
  const profile = files.includes(AUDIT_POLICY_FILE) ? "cis" : undefined;
  const implied = withAuditVolume({ ...profileLayers({ profile })[0]?.value, profile });
  const component = (name: PodComponent, more: Flags = []): Bag => ({
    extraArgs: [...withoutNamesOf(flagsFor(name, discovery), more), ...more].filter(
      (flag) => !implied[name]?.extraArgs?.includes(flag),
    ),
    extraVolumes: configuredVolumes(configuration, name).filter(
      (volume) => !implied.apiServer?.extraVolumes?.some((own) => own.name === volume.name),
    ),
  });
  const unlessImplied = (isOn: boolean | undefined): boolean | undefined => (!!isOn === !!profile ? undefined : !!isOn);
  const installed = discovery.managed && installedArguments(discovery.managed);
  const found = {
    version,
    adopt: true,
    endpoint: endpointOf(discovery, endpoint),
    apiPort: apiPort === DEFAULT_API_PORT ? undefined : apiPort,
    certSANs: valueAt(configuration, ["apiServer", "certSANs"]),
    networking,
    install: { imageRepository, ...installed?.install },
    profile,
    encryptSecrets: flagsFor("apiServer", discovery).some((flag) => flagName(flag) === ENCRYPTION_FLAG)
      ? undefined
      : unlessImplied(credentials.isEncrypting),
    certificates: {
      ...certificatesOf(configuration),
      kubeletServing: unlessImplied(credentials.verifiesKubelets),
      autoRenew: hasRenewalTimer || undefined,
    },
    backup: installed?.backup,
    apiServer: component("apiServer"),
    controllerManager: component("controllerManager", networking.podSubnet.length > 0 ? [] : [ALLOCATOR_OFF]),
    scheduler: component("scheduler"),
    etcd: {
      imageTag: etcdImageTag,
      ...component("etcd"),
      ...(discovery.hasHostEtcd
        ? { hostService: true }
        : { external: { endpoints: valueAt(configuration, ["etcd", "external", "endpoints"]) } }),
    },
    kubeProxy: hasKubeProxy && undefined,
    coreDns: valueAt(configuration, ["dns", "disabled"]) || discovery.hasForeignDns ? false : undefined,
    // A Host refuses a machine with cgroup v1 before the node's own settings have been adopted.
    nodeDefaults: discovery.allowsCgroupV1 ? { kubelet: { failCgroupV1: false } } : undefined,
  };
  const defaults = { install: { imageRepository: "registry.k8s.io" }, certificates: certificatesOf({}) };
  const sections = { apiServer: {}, controllerManager: {}, scheduler: {}, networking: {}, etcd: { external: {} } };
  return surplus(found, { ...defaults, ...sections });
}

export interface DiscoveredNode {
  name: string;
  role: Role;
  isDown: boolean;
  args: Bag;
}

/** `host` is the address at which the inspected machine was reached. */
export function nodeArguments({ nodes, address, configuration }: Discovery, host: string): DiscoveredNode[] {
  const isControlPlane = ({ metadata }: KubeNode): boolean => CONTROL_PLANE_LABEL in (metadata.labels ?? {});
  return [...nodes.filter(isControlPlane), ...nodes.filter((node) => !isControlPlane(node))].map((node) => {
    const { metadata, spec, status } = node;
    const version = status.nodeInfo?.kubeletVersion;
    const ofControlPlane = {
      taints: spec.taints?.some(({ key }) => key === CONTROL_PLANE_LABEL) ? undefined : [],
      labels:
        metadata.labels?.[EXCLUSION_LABEL] === ""
          ? undefined
          : { [EXCLUSION_LABEL]: metadata.labels?.[EXCLUSION_LABEL] ?? null },
    };
    const ofWorker = { version: version === configuration.kubernetesVersion ? undefined : version?.slice(1) };
    return {
      name: metadata.name,
      role: isControlPlane(node) ? "controlPlane" : "worker",
      isDown: isSilent(node),
      args: {
        host: internalIp(node) === address ? host : (internalIp(node) ?? metadata.name),
        ...(isControlPlane(node) ? ofControlPlane : ofWorker),
      },
    };
  });
}
