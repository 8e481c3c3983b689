// What kubeadm prints and writes, as far as the provider reads it.
import { parse, parseAllDocuments, stringify } from "yaml";
import { POD_NAMES, type PodComponent } from "../../provider/config/values/components";
import type { StaticPod } from "../../provider/stored/static-pod";
import { releasedFile } from "./released";

export interface ClusterConfiguration extends Record<string, unknown> {
  kind: string;
  kubernetesVersion: string;
}
interface Section {
  extraArgs?: { name: string; value: string }[];
}

export const clusterConfigurationIn = (yaml: string) =>
  parseAllDocuments(yaml)
    .map((document) => document.toJS() as ClusterConfiguration)
    .find(({ kind }) => kind === "ClusterConfiguration")!;

export const imageList = (version: string) =>
  [
    ...["apiserver", "controller-manager", "scheduler", "proxy"].map((name) => `kube-${name}:${version}`),
    ...["coredns:v1", "pause:3.10", "etcd:3.6.5-0"],
  ].map((image) => `registry.k8s.io/${image}\n`);

const released = new Map<string, StaticPod>();

function stockPod(name: string, ip: string, nodeName: string): StaticPod {
  const manifest = releasedFile("h1", `/etc/kubernetes/manifests/${name}.yaml`);
  if (!released.has(name)) released.set(name, parse(manifest) as StaticPod);
  const pod = JSON.parse(
    JSON.stringify(released.get(name)).replaceAll("10.213.0.11", ip).replaceAll("=h1", `=${nodeName}`),
  ) as StaticPod;
  const isStock = ({ name }: { name: string }) => !name.startsWith("pulumi-");
  const [container] = pod.spec.containers;
  pod.spec.volumes = pod.spec.volumes.filter(isStock);
  container.volumeMounts = container.volumeMounts.filter(isStock);
  container.command = container.command.filter((flag) => !/signing-duration|shutdown-watch/.test(flag));
  delete container.env;
  return pod;
}

/** The static pods of a dry run, as one stream of documents. */
export function dryRun(yaml: string, ip: string, nodeName: string): string {
  const configuration = clusterConfigurationIn(yaml);
  const pods = (Object.keys(POD_NAMES) as PodComponent[]).map((component) => {
    const pod = stockPod(POD_NAMES[component], ip, nodeName);
    const [container] = pod.spec.containers;
    const section = configuration[component] as Section & { local?: Section };
    const extra = (section.local ?? section).extraArgs ?? [];
    container.command.push(...extra.map(({ name, value }) => `--${name}=${value}`));
    if (component !== "etcd")
      container.image = container.image.replace(/:[^:]*$/, `:${configuration.kubernetesVersion}`);
    return `---\n${JSON.stringify(pod)}\n`;
  });
  return pods.join("");
}

/** The manifest that kubeadm writes from one of the provider's patches. */
export function patchedPod(name: string, patch: string, ip: string, nodeName: string): string {
  const pod = stockPod(name, ip, nodeName);
  for (const { path, value } of JSON.parse(patch) as { path: string; value: unknown }[]) {
    const keys = path.split("/").slice(1);
    const parent = keys.slice(0, -1).reduce<object>((inner, key) => (inner as Record<string, object>)[key]!, pod);
    Object.assign(parent, { [keys.at(-1)!]: value });
  }
  return JSON.stringify(pod);
}

export const KUBE_PROXY_CONFIG = { kind: "ConfigMap", data: { "config.conf": stringify({ mode: "" }) } };
