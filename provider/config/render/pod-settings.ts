// What the program says about a control plane's static pods.
import { createHash } from "node:crypto";
import type { ControlPlaneSpec, PodSettings } from "../../stored/pod-record";
import type { Machine } from "../machine";
import type { ClusterForControlPlane, MemberSettings } from "../resource-inputs";
import { hasEtcdPods } from "../settings";
import { POD_COMPONENTS, type PodComponent } from "../values/components";
import { podsConfiguration } from "./kubeadm";
import { toYaml } from "./yaml";

interface ControlPlane {
  cluster: ClusterForControlPlane;
  settings: Pick<MemberSettings, "files">;
  machine: Machine;
}

const unlessEmpty = <T extends object>(value: T | undefined): T | undefined =>
  Object.keys(value ?? {}).length > 0 ? value : undefined;

export function podSettingsOf({ cluster, settings, machine }: ControlPlane, component: PodComponent): PodSettings {
  const { probes, resources, extraArgs } = cluster[component];
  const env = component === "etcd" ? undefined : unlessEmpty(cluster[component].env);
  const mounted = Object.entries(settings.files)
    .filter(([, { mountInto }]) => mountInto?.includes(component))
    .sort(([a], [b]) => (a < b ? -1 : 1));
  const { caCert, clientCert, clientKey } = (component === "apiServer" && cluster.etcd.external) || {};
  const hidden = [
    machine.identity.token,
    toYaml(resources ?? {})
      .split("\n")
      .sort(),
    mounted.map(([, { content }]) => content),
    caCert,
    clientCert,
    clientKey,
    ...Object.keys(env ?? {}).sort(),
  ];
  return {
    flags: extraArgs,
    probes,
    resources,
    env,
    volumes: component === "etcd" ? unlessEmpty(cluster.etcd.extraVolumes) : undefined,
    mounts: mounted.map(([path]) => path),
    binaryVersion: component === "etcd" ? undefined : cluster.binaryVersion,
    inputsHash: createHash("sha256").update(JSON.stringify(hidden)).digest("hex").slice(0, 16),
  };
}

export function controlPlaneSpecOf(node: ControlPlane): ControlPlaneSpec {
  const components = POD_COMPONENTS.filter((component) => component !== "etcd" || hasEtcdPods(node.cluster));
  return {
    configuration: podsConfiguration(node.cluster),
    podSettings: Object.fromEntries(components.map((component) => [component, podSettingsOf(node, component)])),
  };
}
