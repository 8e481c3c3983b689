// A fake host's answers to the scripts that only read it.
import { callEtcd } from "./etcd";
import { below, differingPaths } from "./files";
import { clusterConfigurationIn, imageList } from "./kubeadm";
import { releasedFile, releasedListing, releasedPaths } from "./released";
import { everyMatch, firstMatch, pattern, wordsIn } from "./words";
import { apiServes, etcdServes, type FakeHost, unknownScript, type World } from "./world";

/** Stands for the files of an archive that has been unpacked. */
export const UNPACKED = "/var/lib/pulumi-kubeadm/restore/work/files/";

const asLines = (items: string[]) => items.map((item) => `${item}\n`).join("");

const PROGRAMS = asLines(["curl", "iptables", "conntrack", "tar", "haproxy", "keepalived", "ip"]);

/** Whether a test succeeds. What the fake does not model is in order. */
export function passes(world: World, host: FakeHost, test: string): boolean {
  const [path] = firstMatch(test.trim(), pattern`^\[ -e § \]$`);
  if (path) return host.files.has(path);
  const programs = everyMatch(test, pattern`test -x '(/opt/pulumi-kubeadm/[^']*)'`).flat();
  if (programs.length > 0) return programs.every((program) => host.files.has(program));
  const [, done] = firstMatch(test, pattern`^\[ -d § \] && \[ ! -e § \]`);
  if (done) return !host.files.has(done);
  if (test.includes("/etc/crictl.yaml")) return host.files.has("/etc/crictl.yaml");
  if (test.includes("member_id")) return etcdServes(world, host);
  if (test.includes(":6443/readyz")) return apiServes(world, host);
  if (test.includes(":10257/")) return host.controllerManager !== "backing off";
  if (test.includes("is-active kubelet")) return !!host.isKubeletStopped;
  return !/ip neigh flush|# logins|nft_queue/.test(test);
}

function probe({ name, ip, files, otherAddress }: FakeHost, script: string): string {
  const facts: Record<string, string> = {
    machine: "x86_64\n",
    systemd: "/run/systemd/system\n",
    cpus: "4\n",
    memory: "MemTotal: 8000000 kB\n",
    cgroup: "/sys/fs/cgroup/cgroup.controllers\n",
    hostname: `${name}\n`,
    addresses: `2: eth0    inet ${ip}/24\n2: eth0    inet6 fd00::${name.slice(1)}/64\n${otherAddress ? `3: eth1    inet ${otherAddress}/24\n` : ""}`,
    hostAddresses: `${ip}\n`,
    resolver: "nameserver 10.213.0.1\n",
    programs: PROGRAMS,
    containerd: "containerd v2.1.5\n",
    clusterFiles: asLines(below(files, "/etc/kubernetes/kubelet.conf")),
  };
  const printed = script.split("probe_preinstalled")[0]!.match(/(?<=^ {2}fact )\w+/gm)!;
  return printed.map((fact) => `\u001e${fact}\n${facts[fact] ?? ""}`).join("");
}

function archiveRead({ files }: FakeHost, script: string): string | undefined {
  const [file] = firstMatch(script, pattern`^head -c \d+ '[^']*'/§`);
  if (file) return releasedPaths("backup").includes(file) ? releasedFile("backup", file) : "";
  if (!script.startsWith("cat ") || !script.endsWith("/work/listing'")) return undefined;
  if (!files.has(UNPACKED)) return releasedListing("backup");
  const { sha256 } = JSON.parse(releasedFile("backup", "manifest.json")) as { sha256: Record<string, string> };
  return asLines(Object.entries(sha256).map(([path, sum]) => `${sum}  ./${path}`));
}

/** etcd's data is no file of a fake host. */
const hasEtcdData = ({ files, etcdData }: FakeHost, path: string) =>
  /^\/var\/lib\/etcd\/before-restore-/.test(path)
    ? !!etcdData
    : path.startsWith("/var/lib/etcd/member") && files.has("/etc/kubernetes/admin.conf");

/** One cat of several files, each followed by the first. `mayRead` is asked about each. */
export function catAll({ files }: FakeHost, script: string, mayRead: (path: string) => boolean): string {
  const separator = "00000000-0000-0000-0000-000000000000\n";
  const paths = wordsIn(script.split(" 2>&1")[0]!).filter((_, index) => index % 2 === 1);
  const failures = paths.map((path) =>
    !mayRead(path) ? "Input/output error" : !files.has(path) && "No such file or directory",
  );
  const contents = paths.map((path, index) => (failures[index] ? "" : files.get(path)!.content));
  const complaints = paths.flatMap((path, index) => (failures[index] ? `cat: ${path}: ${failures[index]}` : []));
  return ["", ...contents, `${complaints.join("\n")}\n`].join(separator);
}

function fileRead(host: FakeHost, script: string): string | undefined {
  const { files } = host;
  const missing = (path: string) => `${path}: No such file or directory`;
  const [orEmpty] = firstMatch(script, pattern`^if \[ -e § \]; then cat`);
  if (orEmpty) return files.get(orEmpty)?.content ?? "{}";
  if (/^ls -d .* 2>&1 \|\| true$/.test(script))
    return asLines(
      wordsIn(script).map((path) => (files.has(path) || hasEtcdData(host, path) ? path : `ls: ${missing(path)}`)),
    );
  const [verb, path = "", suffix] = firstMatch(script, pattern`^(cat|ls) §(?:/\*([\w.]*))?$`);
  if (!verb) return undefined;
  const paths = below(files, path).filter((one) => one.endsWith(suffix!));
  return verb === "ls" ? asLines(paths) : paths.map((one) => files.get(one)!.content).join("");
}

function comparison(host: FakeHost, script: string): string | undefined {
  const differing = differingPaths(host.files, script);
  if (!script.includes("was interrupted"))
    return script.includes("stat -Lc %a") ? asLines(differing.map(({ path }) => path)) : undefined;
  const [former = ""] = firstMatch(script, pattern`then echo §`);
  return asLines([
    ...differing.map(({ path, isFormer }) => (isFormer ? former : `${path} is missing or differs`)),
    ...(host.isKubeletStopped && script.includes("the kubelet is stopped") ? ["the kubelet is stopped"] : []),
    ...(script.includes("network-files") && !host.files.has("/etc/cni/net.d/10-pulumi-kubeadm.conflist")
      ? ["no CNI file"]
      : []),
  ]);
}

/** Reads of what a fake host does not have. */
const PRINT_NOTHING = [
  /^:$/,
  // Other programs, and files of the user's own.
  /head -c \d+ "\.\/\$file"|certs\.d'\/\*\/hosts\.toml|etcd\.env|etcd-events|^grep -q '\^imports'|apparmor|\/proc\/swaps/,
  /^for path in .*\[ -e "\$path" \] \|\||^cut -d ' ' -f 2- |^grep -Ehos 'unix:|^readlink -f |^getent ahosts /,
  /^ls '.*\/listing'\.bad$|^stat -c '%Y %n' |ctr -n k8s.io containers info/,
  // Units, and how their programs were started.
  /^systemctl (cat|list-units) |^for unit in |DropInPaths|-p MainPID|^command -v kubelet$|^runc --version$|resolve\/resolv\.conf/,
  /^cd '\/etc\/cni\/net\.d'; |^for name in .*opt\/cni|^grep -L | ip -force -batch /,
  /^ls \/etc\/kubernetes\/kubelet\.conf$/,
  // Whether a file is a plain snapshot, or a certificate is from the future.
  /^od -An |^find .* -newermt /,
  // The risks of an upgrade.
  /^stat -f -c %T |^df -B1M |apiserver_requested_deprecated_apis/,
  // Whether a scheduled backup has failed, or is overdue.
  /^systemctl -q is-failed 'pulumi-kubeadm-backup'|^last=\$\(stat /,
];

/** What one script of a batch prints. */
export function look(world: World, host: FakeHost, script: string): string {
  if (/^probe '/m.test(script)) return probe(host, script);
  if (script.includes("kubelet_failures")) return "";
  if (script.includes("/v3/maintenance/status"))
    return JSON.stringify(callEtcd(world, host, "maintenance/status", "{}") ?? "");
  const [test] = firstMatch(script, pattern`^\(([^]*)\n\) >/dev/null; echo yes$`);
  if (test) return passes(world, host, test) ? "yes\n" : "";
  const found = archiveRead(host, script) ?? fileRead(host, script) ?? comparison(host, script);
  if (found !== undefined) return found;
  const answers: Record<string, () => string> = {
    "BEGIN CERTIFICATE": () => releasedFile("h1", "/etc/kubernetes/pki/apiserver.crt"),
    "^kubelet --version": () => `Kubernetes v${host.kubeletVersion}\n`,
    "^containerd --version": () => "containerd v2.1.5\n",
    "is-enabled 'containerd' && echo yes": () => "yes\n",
    "ctr version": () => "Server:\n",
    "server: ": () => "https://127.0.0.1:6444\n",
    "pki'/ca.key": () => asLines(below(host.files, "/etc/kubernetes/pki/ca.key")),
    "images 'check'": () => host.files.get("images")?.content ?? "",
    'command -v "\\$name"': () => PROGRAMS,
    "^cat '/etc/cni/net.d'/": () => host.files.get("/etc/cni/net.d/10-pulumi-kubeadm.conflist")?.content ?? "",
    "config images 'list'": () =>
      imageList(clusterConfigurationIn(firstMatch(script, pattern`printf %s §`)[0]!).kubernetesVersion).join(""),
    "^uname -r": () => "6.12.0\n",
    "/mtu": () => "1500\n",
    "^ip -o -4 addr show": () => `2: eth0    inet ${host.ip}/24\n`,
  };
  const [, answer] = Object.entries(answers).find(([sign]) => new RegExp(sign).test(script)) ?? [];
  return answer ? answer() : PRINT_NOTHING.some((sign) => sign.test(script)) ? "" : unknownScript(script);
}
