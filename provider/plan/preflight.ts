// Whether a machine can become a node, judged from the facts that were gathered from it.
import type { HostSettings } from "../config/host";
import {
  apiPortOf,
  contains,
  ETCD_PORTS,
  type Family,
  familyOf,
  isDnsName,
  KUBELET_PORT,
  LOOPBACK_PORT,
} from "../config/values/addresses";
import { releaseOf } from "../config/values/versions";
import { CNI_CONFIG_DIR, ETCD_DATA_DIR } from "../stored/paths";

export interface Facts {
  machine: string;
  hasSystemd: boolean;
  cpus: number;
  memoryMiB: number;
  /** Those of `NEEDED_ROOM`'s folders that exist. */
  disks: { path: string; mount: string; freeMiB: number; options: string[] }[];
  isCgroupV1: boolean;
  hostname: string;
  addresses: { link: string; address: string }[];
  /** What the node's `host` resolves to on the machine itself. */
  hostAddresses: string[];
  defaultRoutes: Partial<Record<Family, { link: string; source?: string }>>;
  listeningPorts: number[];
  /** The name servers in the resolv.conf that kubeadm would give the kubelet. */
  nameServers: string[];
  /** What `containerd config dump` shows, where containerd is preinstalled. */
  containerd?: { hasCri: boolean; hasSystemdCgroup: boolean };
  /** The programs that were looked for and are installed. */
  programs: string[];
  versions: { containerd?: string; kubeadm?: string; kubelet?: string };
  /** Files that show an earlier `kubeadm init` or `join`. */
  clusterFiles: string[];
  hasEtcdData: boolean;
  cniFiles: string[];
}

export const ARCHITECTURES: Record<string, string> = { x86_64: "amd64", aarch64: "arm64" };
/** Free space in MiB, by directory. Each directory may be a separate file system. */
export const NEEDED_ROOM: Record<string, number> = {
  "/var/lib": 2048,
  "/var/lib/containerd": 2048,
  "/opt": 768,
  "/var/lib/kubelet": 256,
  "/var/lib/etcd": 256,
  "/usr/local": 128,
  "/var/log": 16,
  "/etc": 16,
};
const LONGEST_NODE_NAME = 63;
const PROGRAM_DIRS = ["/opt", "/usr/local"];
/** Network interfaces that other tools' pod networks create. */
const POD_LINK = /^(cni\d|flannel|tunl0|vxlan\.calico|cilium_|weave|kube-)/;
/** The kernel ignores a request to delete tunl0. */
const removalOf = (link: string): string => (link === "tunl0" ? "ip addr flush dev tunl0" : `ip link del ${link}`);
/** kubeadm's own limits. */
const CONTROL_PLANE_NEEDS = { cpus: 2, memoryMiB: 1700 };

export const endpointPrograms = ({ role, cluster }: HostSettings): string[] => [
  ...(cluster.endpoint === "loopback" ? ["haproxy"] : []),
  ...(role === "controlPlane" && cluster.endpoint === "virtualIp" ? ["keepalived"] : []),
];

/** Small programs, each from the system package of the same name. */
export const neededPrograms = (host: HostSettings): string[] => [
  ...["curl", "iptables", "conntrack"],
  ...(host.cluster.install.source === "preinstalled" ? [] : ["tar"]),
  ...endpointPrograms(host),
];

/** The address that the user reaches is the likeliest to be the one that other nodes reach. */
export function chooseNodeIp({ addresses, hostAddresses, defaultRoutes }: Facts, family: Family): string | undefined {
  const fit = addresses.filter(({ address }) => familyOf(address) === family);
  const onLink = (link: string | undefined): string | undefined => fit.find((one) => one.link === link)?.address;
  return (
    hostAddresses.find((reached) => fit.some(({ address }) => address === reached)) ??
    onLink(addresses.find(({ address }) => hostAddresses.includes(address))?.link) ??
    defaultRoutes[family]?.source ??
    onLink(defaultRoutes[family]?.link) ??
    (fit.length === 1 ? fit[0]?.address : undefined)
  );
}

/** An address of the other IP family, on the same interface as `nodeIp`. */
export function chooseSecondaryIp({ addresses }: Facts, nodeIp: string): string | undefined {
  const link = addresses.find(({ address }) => address === nodeIp)?.link;
  return addresses.find((other) => other.link === link && familyOf(other.address) !== familyOf(nodeIp))?.address;
}

function neededPorts(host: HostSettings, isClaimed: boolean): number[] {
  const { role, cluster, kubeletPort = KUBELET_PORT } = host;
  const etcd = cluster.hasExternalEtcd ? [] : Object.values(ETCD_PORTS);
  const loopback = cluster.endpoint === "loopback" && !isClaimed ? [LOOPBACK_PORT] : [];
  return [kubeletPort, ...loopback, ...(role === "controlPlane" ? [apiPortOf(host), 10257, 10259, ...etcd] : [])];
}

function diskProblems({ disks }: Facts, { cluster }: HostSettings): (string | false)[] {
  const used = disks.filter(({ path }) => cluster.install.source !== "preinstalled" || !PROGRAM_DIRS.includes(path));
  const perMount = (isUnfit: (disk: Facts["disks"][number]) => boolean): Facts["disks"] =>
    used.filter(isUnfit).filter(({ mount }, index, unfit) => unfit.findIndex((one) => one.mount === mount) === index);
  return [
    ...perMount(({ path, freeMiB }) => freeMiB < NEEDED_ROOM[path]!).map(
      ({ path, freeMiB }) => `${path} has ${freeMiB} MiB free. Make room for ${NEEDED_ROOM[path]}.`,
    ),
    ...perMount(({ options }) => options.includes("ro")).map(({ mount }) => `${mount} is read-only. Make it writable.`),
    ...perMount(({ path, options }) => PROGRAM_DIRS.includes(path) && options.includes("noexec")).map(
      ({ path, mount }) => `${mount} is mounted noexec, and programs go in ${path}. Mount it with exec.`,
    ),
  ];
}

/** Pods get the machine's name servers, and CoreDNS stops when its queries come back to it. */
function resolverProblem({ nameServers }: Facts, { hasOwnResolver }: HostSettings): string | false {
  const local = nameServers.find((address) => /^(127\.|::1$)/.test(address));
  const problem = local ? `Its name server ${local} is one that pods cannot reach` : "It has no name server";
  return (
    !hasOwnResolver &&
    (!!local || nameServers.length === 0) &&
    `${problem}, so CoreDNS would not start. Set kubelet.resolvConf to a file that lists others.`
  );
}

function softwareProblems({ programs, versions, containerd }: Facts, host: HostSettings): (string | false)[] {
  const { install, version } = host.cluster;
  const wanted = { kubeadm: version, kubelet: host.kubeletVersion };
  const missing = neededPrograms(host).filter((name) => !programs.includes(name));
  const isOld = /^1\.[0-5]\./.test(versions.containerd ?? "");
  const old =
    isOld && `containerd ${versions.containerd} is too old for Kubernetes. Upgrade it to 1.7 or later, or remove it.`;
  if (install.source !== "preinstalled") {
    const canInstall = programs.includes("apt-get") || programs.includes("dnf");
    return [
      old,
      missing.length > 0 && !canInstall && `It lacks ${missing.join(", ")}, and has neither apt nor dnf. Install them.`,
    ];
  }
  const absent = [...missing, ...(["containerd", "kubeadm", "kubelet"] as const).filter((name) => !versions[name])];
  return [
    old,
    // The user's containerdConfig may be what fixes these. The result is checked once it is applied.
    ...(containerd && !install.containerdConfig
      ? [
          !containerd.hasCri && "Its containerd has the CRI plugin off. Take it out of disabled_plugins.",
          !containerd.hasSystemdCgroup && "Its containerd does not use systemd's cgroups. Set SystemdCgroup = true.",
        ]
      : []),
    absent.length > 0 && `It lacks ${absent.join(", ")}. Install them, or change install.source from "preinstalled".`,
    ...(["kubeadm", "kubelet"] as const).map(
      (name) =>
        !!versions[name] &&
        versions[name] !== wanted[name] &&
        `Its ${name} is ${versions[name]}. Install ${wanted[name]}, or change version.`,
    ),
  ];
}

/** Checks that apply only before the machine joins. Afterwards the ports, addresses and data are the cluster's own. */
function joiningProblems(facts: Facts, host: HostSettings, isClaimed: boolean): (string | false)[] {
  const taken = neededPorts(host, isClaimed).filter((port) => facts.listeningPorts.includes(port));
  const isControlPlane = host.role === "controlPlane";
  const { cpus, memoryMiB } = CONTROL_PLANE_NEEDS;
  const inRange = (name: "podSubnet" | "serviceSubnet"): string[] =>
    host.cluster.networking[name].flatMap((range) =>
      facts.addresses
        .filter(({ address }) => contains(range, address))
        .map(({ link, address }) =>
          POD_LINK.test(link)
            ? `Its link ${link} is left from an earlier cluster. Remove it with \`${removalOf(link)}\`.`
            : `Its address ${address} on ${link} is inside ${range}. Choose another networking.${name}.`,
        ),
    );
  return [
    isControlPlane && facts.cpus < cpus && `It has ${facts.cpus} CPU. Give a control plane ${cpus} or more.`,
    isControlPlane &&
      facts.memoryMiB < memoryMiB &&
      `It has ${facts.memoryMiB} MiB of memory. Give a control plane ${memoryMiB} or more.`,
    ...diskProblems(facts, host),
    resolverProblem(facts, host),
    // The first pods would get their addresses from a leftover CNI configuration.
    ...(isClaimed ? [] : facts.cniFiles)
      .filter((name) => /^[^.].*\.(conf|conflist|json)$/.test(name))
      .map((name) => `${CNI_CONFIG_DIR}/${name} is left from another network. Move it away.`),
    ...taken.map((port) => `Port ${port} is in use. Stop what \`ss -ltnp 'sport = :${port}'\` shows.`),
    isControlPlane &&
      !host.cluster.hasExternalEtcd &&
      facts.hasEtcdData &&
      `${host.cluster.etcdDataDir ?? ETCD_DATA_DIR} holds etcd data. Move it away.`,
    ...inRange("podSubnet"),
    ...inRange("serviceSubnet"),
  ];
}

export interface NodeCandidate {
  /** This Pulumi program has prepared the machine before. */
  isClaimed: boolean;
  /** The machine has joined, or has begun to. */
  hasStarted: boolean;
  nodeName: string;
  nodeIp: string | undefined;
}

/** Every problem at once, each with its fix. */
export function preflightProblems(
  facts: Facts,
  host: HostSettings,
  { isClaimed, hasStarted, nodeName, nodeIp }: NodeCandidate,
): string[] {
  const own = facts.addresses.map(({ address }) => address);
  const hasIp = facts.programs.includes("ip");
  const family = familyOf(host.cluster.networking.podSubnet[0]!);
  const hasFamily = own.some((address) => familyOf(address) === family);
  const lacking = [nodeIp, host.nodeIp?.[1]].find((address) => address && !own.includes(address));
  return [
    !isClaimed &&
      facts.clusterFiles.length > 0 &&
      `It is already part of a cluster: ${facts.clusterFiles[0]} exists. Set adopt: true to take that cluster over. Or check the node's host, or run \`kubeadm reset\` there.`,
    !facts.hasSystemd && "It does not run systemd. Use a distribution that does.",
    !ARCHITECTURES[facts.machine] && `Its processor is ${facts.machine}. Use an amd64 or arm64 machine.`,
    facts.isCgroupV1 &&
      releaseOf(host.kubeletVersion).refusesCgroupV1 &&
      !host.allowsCgroupV1 &&
      `It uses cgroup v1, which Kubernetes ${host.kubeletVersion} refuses. Boot it with cgroup v2, or set kubelet.failCgroupV1 to false.`,
    !isDnsName(nodeName) && `Its name "${nodeName}" cannot name a Node. Set nodeName.`,
    nodeName.length > LONGEST_NODE_NAME &&
      !hasStarted &&
      `Its name has ${nodeName.length} characters, and the Node's hostname label holds ${LONGEST_NODE_NAME}. Set a shorter nodeName.`,
    !hasIp && "It lacks the ip command. Install iproute2.",
    hasIp && !hasFamily && `It has no IPv${family} address. Give it one, or list another family first in networking.`,
    hasIp &&
      hasFamily &&
      !nodeIp &&
      `It has no default route to choose an address by. Set nodeIp to one of: ${own.join(", ")}.`,
    hasIp && !!lacking && `It does not have the address ${lacking}. Set nodeIp to one of: ${own.join(", ")}.`,
    ...softwareProblems(facts, host),
    ...(hasStarted || facts.clusterFiles.length > 0 ? [] : joiningProblems(facts, host, isClaimed)),
  ].filter((problem) => problem !== false);
}
