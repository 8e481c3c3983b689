// The arguments that describe a running cluster.
import { isDeepStrictEqual } from "node:util";
import { LOOPBACK_PORT, splitHostPort } from "../config/addresses";
import type { PodComponent } from "../config/components";
import { milliseconds } from "../config/duration";
import { effectiveFlags, ownDefaults } from "../config/flag-rules";
import { byName, type Flags, withoutNamesOf } from "../config/flags";
import { surplus } from "../config/inheritance";
import { type Bag, valueAt } from "../config/objects";
import { configuredFlags, configuredVolumes } from "../config/render/recipe";
import { flagsOf, type StaticPod } from "../config/render/static-pod";
import { CONTROL_PLANE_LABEL, EXCLUSION_LABEL, type Role } from "../config/settings";
import { ALLOCATOR_OFF } from "../config/views";
import { fixedSettingsIn } from "./adoption";
import { internalIp, isSilent, type KubeNode } from "./objects";

export interface Discovery {
  configuration: Bag;
  /** Where the kubelet of the machine that was asked reaches the API, and the address of its own API server. */
  server: string;
  address: string;
  pods: Partial<Record<PodComponent, StaticPod>>;
  nodes: KubeNode[];
  hasKubeProxy: boolean;
  /** This provider built it. `keepalived` is then its configuration of that, and `network` its CniConfig's plugin. */
  isOurs: boolean;
  keepalived: string;
  network?: string;
}

/** Only those that run as configured, and that the program would apply unchanged. Adoption keeps the rest by itself. */
function flagsFor(component: PodComponent, { configuration, pods }: Discovery): Flags {
  const running = byName(pods[component] ? flagsOf(pods[component]) : []);
  return [...byName(withoutNamesOf(configuredFlags(configuration, component), ownDefaults(component)))]
    .filter(
      ([name, flags]) =>
        name !== "anonymous-auth" &&
        [running.get(name), effectiveFlags(component, flags)].every((one) => isDeepStrictEqual(one, flags)),
    )
    .flatMap(([, flags]) => flags);
}

function endpointOf({ isOurs, keepalived }: Discovery, endpoint: string): unknown {
  if (!keepalived) return isOurs && endpoint === `127.0.0.1:${LOOPBACK_PORT}` ? undefined : endpoint;
  return {
    virtualIp: splitHostPort(endpoint)!.host,
    routerId: Number(/virtual_router_id (\d+)/.exec(keepalived)?.[1]),
  };
}

/** Defaults and empty sections are left out. An external etcd's credentials are for the caller to add. */
export function clusterArguments(discovery: Discovery): Bag {
  const { configuration, server, hasKubeProxy } = discovery;
  const { version, endpoint, networking, imageRepository, etcdImageTag } = fixedSettingsIn(configuration, server);
  const component = (name: PodComponent, more: Flags = []): Bag => ({
    extraArgs: [...withoutNamesOf(flagsFor(name, discovery), more), ...more],
    extraVolumes: configuredVolumes(configuration, name),
  });
  const validity = `${milliseconds((configuration.certificateValidityPeriod as string | undefined) ?? "365d") / 1000}s`;
  const found = {
    version,
    adopt: true,
    endpoint: endpointOf(discovery, endpoint),
    certSANs: valueAt(configuration, ["apiServer", "certSANs"]),
    networking,
    install: { imageRepository },
    certificates: { validity },
    apiServer: component("apiServer"),
    controllerManager: component("controllerManager", networking.podSubnet.length > 0 ? [] : [ALLOCATOR_OFF]),
    scheduler: component("scheduler"),
    etcd: {
      imageTag: etcdImageTag,
      ...component("etcd"),
      external: { endpoints: valueAt(configuration, ["etcd", "external", "endpoints"]) },
    },
    kubeProxy: hasKubeProxy && undefined,
  };
  const defaults = { install: { imageRepository: "registry.k8s.io" }, certificates: { validity: "31536000s" } };
  const sections = { apiServer: {}, controllerManager: {}, scheduler: {}, networking: {}, etcd: { external: {} } };
  return surplus(found, { ...defaults, ...sections });
}

export interface DiscoveredNode {
  name: string;
  role: Role;
  isDown: boolean;
  args: Bag;
}

/** `host` is how the machine that was asked was reached. */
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
