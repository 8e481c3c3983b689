// What the checks before an install need to know of a machine.
import { z } from "zod";
import type { HostSettings } from "../config/host";
import { versionIn } from "../config/values/versions";
import { sectionsIn } from "../plan/installed";
import { type Facts, NEEDED_ROOM, neededPrograms } from "../plan/preflight";
import { look, nonEmptyLines } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { lines, type Script, sh, using } from "../scripts/script";
import { ETCD_DATA_DIR } from "../stored/paths";

export const presentPrograms = (names: string[]): Script =>
  sh`for name in ${names}; do ! command -v "$name" >/dev/null || echo "$name"; done`;

function firstRoute(printed: string): Facts["defaultRoutes"][4] {
  const route = nonEmptyLines(printed)[0] ?? "";
  const link = / dev (\S+)/.exec(route)?.[1];
  return link ? { link, source: / src (\S+)/.exec(route)?.[1] } : undefined;
}

const text = z.string();
const ifPreinstalled = text.default("");

/** What probe.sh prints, by the name of each fact. */
const printedSchema = z.object({
  machine: text,
  systemd: text,
  cpus: text,
  memory: text,
  disks: text,
  cgroup: text,
  hostname: text,
  addresses: text,
  hostAddresses: text,
  routes4: text,
  routes6: text,
  ports: text,
  resolver: text,
  programs: text,
  containerd: text,
  clusterFiles: text,
  etcdData: text,
  cniFiles: text,
  containerdConfig: ifPreinstalled,
  kubeadm: ifPreinstalled,
  kubelet: ifPreinstalled,
});

async function probe(remote: Remote, host: HostSettings): Promise<z.output<typeof printedSchema>> {
  const programs = [...neededPrograms(host), "ip", "apt-get", "dnf"];
  const calls = lines([
    host.cluster.install.source === "preinstalled" && sh`probe_preinstalled`,
    sh`probe ${host.host} ${Object.keys(NEEDED_ROOM).join(" ")} ${programs.join(" ")} ${host.cluster.etcdDataDir ?? ETCD_DATA_DIR}`,
  ]);
  const printed = printedSchema.safeParse(sectionsIn(await look(remote, using("probe", calls))));
  if (!printed.success) throw remote.error("cannot be inspected", "the probe ended before it had printed every fact");
  return printed.data;
}

export async function gatherFacts(remote: Remote, host: HostSettings): Promise<Facts> {
  const seen = await probe(remote, host);
  const number = (printed: string): number => Number(/\d+/.exec(printed)?.[0]);
  return {
    machine: seen.machine.trim(),
    hasSystemd: seen.systemd !== "",
    cpus: number(seen.cpus),
    memoryMiB: Math.floor(number(seen.memory) / 1024),
    disks: nonEmptyLines(seen.disks).map((line) => {
      const [path = "", free, options = "", mount = path] = line.split(" ");
      return { path, mount, freeMiB: Number(free), options: options.split(",") };
    }),
    nameServers: seen.resolver.match(/(?<=^nameserver\s+)\S+/gm) ?? [],
    containerd: seen.containerdConfig
      ? {
          hasCri: !/disabled_plugins.*\bcri\b/.test(seen.containerdConfig),
          hasSystemdCgroup: seen.containerdConfig.includes("SystemdCgroup = true"),
        }
      : undefined,
    isCgroupV1: seen.cgroup === "",
    hostname: seen.hostname.trim().toLowerCase(),
    addresses: [...seen.addresses.matchAll(/^\d+: (\S+)\s+inet6? ([\da-f.:]+)/gm)].map(
      ([, link = "", address = ""]) => ({ link, address }),
    ),
    hostAddresses: seen.hostAddresses.match(/^[\da-f.:]+/gm) ?? [],
    defaultRoutes: { 4: firstRoute(seen.routes4), 6: firstRoute(seen.routes6) },
    listeningPorts: [...seen.ports.matchAll(/:(\d+)\s/g)].map((match) => Number(match[1])),
    programs: nonEmptyLines(seen.programs),
    versions: {
      containerd: versionIn(seen.containerd),
      kubeadm: versionIn(seen.kubeadm),
      kubelet: versionIn(seen.kubelet),
    },
    clusterFiles: nonEmptyLines(seen.clusterFiles),
    hasEtcdData: seen.etcdData !== "",
    cniFiles: nonEmptyLines(seen.cniFiles),
  };
}
