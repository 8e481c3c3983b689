import type { HostSettings } from "../config/host";
import { versionIn } from "../config/values/versions";
import { type Facts, NEEDED_ROOM, neededPrograms } from "../plan/preflight";
import { gather, nonEmptyLines } from "../runtime/reads";
import type { Remote } from "../runtime/remote";
import { type Script, sh } from "../scripts/script";
import { CNI_CONFIG_DIR, MANIFESTS_DIR } from "../stored/paths";

export const presentPrograms = (names: string[]): Script =>
  sh`for name in ${names}; do ! command -v "$name" >/dev/null || echo "$name"; done`;

function firstRoute(printed: string): Facts["defaultRoutes"][4] {
  const route = nonEmptyLines(printed)[0] ?? "";
  const link = / dev (\S+)/.exec(route)?.[1];
  return link ? { link, source: / src (\S+)/.exec(route)?.[1] } : undefined;
}

export async function gatherFacts(remote: Remote, host: HostSettings): Promise<Facts> {
  const isPreinstalled = host.cluster.install.source === "preinstalled";
  const seen = await gather(remote, {
    machine: sh`uname -m`,
    systemd: sh`ls -d /run/systemd/system`,
    cpus: sh`nproc`,
    memory: sh`grep MemTotal /proc/meminfo`,
    disks: sh`for path in ${Object.keys(NEEDED_ROOM)}; do
      [ ! -d $path ] || echo $path $(df -m --output=avail $path | tail -n 1) $(findmnt -rno OPTIONS,TARGET -T $path | tail -n 1)
    done`,
    cgroup: sh`stat -fc %T /sys/fs/cgroup`,
    hostname: sh`uname -n`,
    addresses: sh`ip -o addr show scope global | grep -Ev ' (temporary|deprecated|dadfailed) '`,
    hostAddresses: sh`timeout 3 getent ahosts ${host.host}`,
    routes4: sh`ip -4 route show default`,
    routes6: sh`ip -6 route show default`,
    ports: sh`ss -ltnH`,
    resolver: sh`if systemctl -q is-active systemd-resolved; then cat /run/systemd/resolve/resolv.conf; else cat /etc/resolv.conf; fi`,
    containerdConfig: isPreinstalled ? sh`containerd config dump | grep -E 'disabled_plugins|SystemdCgroup'` : sh`:`,
    programs: presentPrograms([...neededPrograms(host), "ip", "apt-get", "dnf"]),
    containerd: sh`containerd --version`,
    kubeadm: isPreinstalled ? sh`kubeadm version -o short` : sh`:`,
    kubelet: isPreinstalled ? sh`kubelet --version` : sh`:`,
    clusterFiles: sh`ls -d /etc/kubernetes/kubelet.conf /etc/kubernetes/admin.conf ${MANIFESTS_DIR}/*.yaml`,
    etcdData: sh`ls -A /var/lib/etcd | grep -vx lost+found`,
    cniFiles: sh`ls -A ${CNI_CONFIG_DIR}`,
  });
  const number = (text: string): number => Number(/\d+/.exec(text)?.[0]);
  return {
    machine: seen.machine.trim(),
    hasSystemd: seen.systemd !== "",
    cpus: number(seen.cpus),
    memoryMiB: Math.floor(number(seen.memory) / 1024),
    disks: nonEmptyLines(seen.disks).map((line) => {
      const [path = "", free, options = "", mount = path] = line.split(" ");
      return { path, mount, freeMiB: Number(free), options: options.split(",") };
    }),
    nameServers: [...seen.resolver.matchAll(/^nameserver\s+(\S+)/gm)].map((match) => match[1]!),
    containerd: seen.containerdConfig
      ? {
          hasCri: !/disabled_plugins.*\bcri\b/.test(seen.containerdConfig),
          hasSystemdCgroup: seen.containerdConfig.includes("SystemdCgroup = true"),
        }
      : undefined,
    isCgroupV1: seen.cgroup.trim() !== "cgroup2fs",
    hostname: seen.hostname.trim().toLowerCase(),
    addresses: [...seen.addresses.matchAll(/^\d+: (\S+)\s+inet6? ([\da-f.:]+)/gm)].map((match) => ({
      link: match[1]!,
      address: match[2]!,
    })),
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
