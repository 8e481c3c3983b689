import { existsSync, mkdirSync, readdirSync, readFileSync } from "node:fs";
import { createServer, type Server } from "node:net";
import { join } from "node:path";
import { removeTree } from "./build/cache";
import { pushImages } from "./build/images";
import { publishHostSoftware, publishKubernetes, publishPinnedRuntime } from "./build/mirror";
import { buildRoots } from "./build/roots";
import { killContainer, runningContainers } from "./container";
import { HOSTS_DIR, LabHost, removeDisk } from "./host";
import { createNetwork, removeNetwork } from "./network";
import { LabUnavailable, meetRequirements } from "./requirements";
import { startServices } from "./services";
import { etcdTagFor, isBuiltFromSource, kubeletSettingsFor, KUBERNETES } from "./releases";
import { KEY_FILE, MIRROR_URL, REGISTRY, RUN_DIR } from "./settings";
import { killVirtualMachines } from "./virtual-machine";

let lock: Server | undefined;

/** An abstract socket: the kernel frees it however its holder ends. */
async function takeLock(): Promise<void> {
  if (lock) return;
  const server = createServer().unref();
  await new Promise<void>((resolve, reject) => {
    server.on("error", () => reject(new LabUnavailable("Another process is using the lab. Wait for it to end.")));
    server.listen("\0pulumi-kubeadm-lab", resolve);
  });
  lock = server;
}

/** Removes everything but the build cache, whoever left it. */
export async function stopLab(): Promise<void> {
  await meetRequirements();
  await takeLock();
  await Promise.all(runningContainers().map(killContainer));
  await killVirtualMachines();
  await removeNetwork();
  for (const name of existsSync(HOSTS_DIR) ? readdirSync(HOSTS_DIR) : []) await removeDisk(join(HOSTS_DIR, name));
  await removeTree(RUN_DIR);
}

/** Builds what is not cached, and starts the network and services afresh, with no hosts. */
export async function startLab(versions = [KUBERNETES]): Promise<void> {
  await stopLab();
  await buildRoots();
  await publishHostSoftware();
  if (versions.some(isBuiltFromSource)) await publishPinnedRuntime();
  mkdirSync(RUN_DIR, { recursive: true });
  await createNetwork();
  await startServices();
  for (const version of versions) {
    await publishKubernetes(version);
    await pushImages(version);
  }
}

export async function bootHosts(count: number): Promise<LabHost[]> {
  const hosts = await Promise.all(Array.from({ length: count }, (_, index) => new LabHost(index + 1).create()));
  await Promise.all(hosts.map((host) => host.booted()));
  return hosts;
}

export const privateKey = (): string => readFileSync(KEY_FILE, "utf8");

const PINNED_RUNTIME = {
  containerdUrl: `${MIRROR_URL}/containerd-{version}-linux-{arch}.tar.gz`,
  runcUrl: `${MIRROR_URL}/runc-{version}.{arch}`,
  cniPluginsUrl: `${MIRROR_URL}/cni-plugins-linux-{arch}-v{version}.tgz`,
};
const prebuiltRuntime = (containerd: 1 | 2 = 2) => ({
  containerdUrl: `${MIRROR_URL}/containerd-${containerd}-linux-{arch}.tar.gz`,
  runcUrl: `${MIRROR_URL}/runc.{arch}`,
  cniPluginsUrl: `${MIRROR_URL}/cni-plugins-linux-{arch}.tgz`,
});

/** The ordinary `Cluster` arguments that lab hosts need. `containerd` asks for Debian's build of that major version. */
export const labSettings = (containerd?: 1 | 2, version = KUBERNETES) => ({
  install: {
    source: {
      binariesUrl: `${MIRROR_URL}/release`,
      ...(isBuiltFromSource(version) && !containerd ? PINNED_RUNTIME : prebuiltRuntime(containerd)),
    },
    registries: { "registry.k8s.io": { mirrors: [`http://${REGISTRY}`] } },
    // The lab may lack CAP_SYS_RESOURCE.
    containerdConfig: `[plugins."${containerd === 1 ? "io.containerd.grpc.v1.cri" : "io.containerd.cri.v1.runtime"}"]\nrestrict_oom_score_adj = true\n`,
  },
  etcd: { imageTag: etcdTagFor(version) },
  ...(kubeletSettingsFor(version) && { nodeDefaults: { kubelet: kubeletSettingsFor(version) } }),
  // Debian's containerd is older than the prebuilt releases ask for.
  ...(!(isBuiltFromSource(version) && !containerd) && { acceptRisks: ["containerd"] }),
  // nf_conntrack_max is machine-wide.
  kubeProxy: { conntrack: { maxPerCore: 0 } },
});
