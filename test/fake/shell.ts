// The root shell of a fake host. It recognizes the provider's scripts, and runs none of them.
import { randomBytes } from "node:crypto";
import { AUTHORITIES } from "../../provider/stored/archive";
import { callEtcd } from "./etcd";
import { applyScript, erase, put } from "./files";
import { installKubeProxy, linkedKubelet, runJob, storeKubeadmConfig } from "./jobs";
import { clusterConfigurationIn, dryRun, imageList, KUBE_PROXY_CONFIG } from "./kubeadm";
import { callApi } from "./kubernetes";
import { catAll, look, passes, UNPACKED } from "./reads";
import { releasedFile } from "./released";
import { storedSecret } from "./secrets";
import { everyMatch, firstMatch, pattern } from "./words";
import { apiServes, failed, type FakeHost, hostOf, succeeded, unknownScript, type World } from "./world";

type Result = ReturnType<typeof succeeded>;

/** Called before each read. If it returns false, the read fails. */
export type MayRead = (host: FakeHost, script: string) => boolean;

const UNREADABLE = failed("Input/output error");

function batch(world: World, host: FakeHost, script: string, mayRead: MayRead): Result {
  const [separator = ""] = firstMatch(script, pattern`\) 2>/dev/null; printf %s §$`);
  const parts = script.slice("set +e".length).split(`\n) 2>/dev/null; printf %s '${separator}'`).slice(0, -1);
  const printed = parts
    .map((part) => part.slice("\n(set -e; ".length).trim())
    .map((part) => {
      if (part.startsWith("{ complaints=")) return catAll(host, part, (path) => mayRead(host, `cat '${path}'`));
      return mayRead(host, part) ? look(world, host, part) : "";
    });
  return succeeded(printed.map((text) => text + separator).join(""));
}

function kubernetes(world: World, host: FakeHost, script: string, mayRead: MayRead): Result {
  const [body = ""] = firstMatch(script, pattern`printf %s § \| curl`);
  const [verb = "", url = ""] = firstMatch(script, pattern`-X § .* §$`);
  const method = script.includes("apply-patch") ? "APPLY" : verb;
  if (method === "GET" && !mayRead(host, url)) return UNREADABLE;
  if (!apiServes(world, host)) return failed("curl: (7) Failed to connect", 7);
  const [status, answer] = callApi(world, method, url, body);
  const headers = `HTTP/2 ${status} \r\ncontent-type: application/json\r\ndate: ${new Date(world.now).toUTCString()}`;
  return succeeded(`${headers}\r\n\r\n${JSON.stringify(answer)}`);
}

function etcd(world: World, host: FakeHost, script: string, mayRead: MayRead): Result {
  const [ip = "", path = "", body = ""] = firstMatch(
    script,
    pattern`'https://([\d.]+):2379/v3/([\w/-]+)' (?:-H '[^']*' )?-d §`,
  );
  const isRead = !/remove|transfer/.test(path);
  const answer = (!isRead || mayRead(host, `${ip} ${path}`)) && callEtcd(world, hostOf(world, ip), path, body);
  return answer ? succeeded(JSON.stringify(answer)) : failed("curl: (28) Operation timed out", 28);
}

function launch(world: World, host: FakeHost, script: string): Result {
  const [body = ""] = firstMatch(script, pattern`printf '%s\\n' § >'[^']*'/private/script`);
  const name = /pulumi-kubeadm-job-(.+?)\.service/.exec(script)![1]!;
  if (body.includes("tar -xzf") && name === "restore") put(host.files, UNPACKED);
  if (name === "images") {
    const pulled = everyMatch(body, pattern`images pull .*? § >/dev/null`).map(([image]) => `${image}\n`);
    put(host.files, "images", (host.files.get("images")?.content ?? "") + pulled.join(""));
  }
  runJob(world, host, name, body);
  return succeeded();
}

/** What a short command prints, if it is one that only reads. */
function shortRead(world: World, host: FakeHost, script: string): (() => Result) | undefined {
  const [yaml = ""] = firstMatch(script, pattern`printf %s §`);
  const print = (text: () => string) => () => succeeded(text());
  const answers: Record<string, () => Result> = {
    "; attach_check_endpoint ": print(() => `/run/netns/test\n10.244.${host.name.slice(1)}.9\n`),
    "\nunreached ": print(() => ""),
    "^head -c 32 ": print(() => randomBytes(32).toString("base64")),
    "^for server in ": print(() => storedSecret(world)),
    "%\\{remote_ip\\}": () =>
      host.cannotReach && script.includes(host.cannotReach)
        ? failed("curl: (7) Failed to connect", 7)
        : succeeded("192.0.2.99 1"),
    "^grep -qsxF '[a-z-]+' /proc/": print(() => ""),
    "^ss -tnpH ": print(() => ""),
    "kubernetes.io~projected": print(() => ""),
    "--dry-run": print(() => dryRun(yaml, host.ip, host.name)),
    "config images 'list'": print(() => imageList(clusterConfigurationIn(yaml).kubernetesVersion).join("")),
    "'kubeconfig' 'user'": print(() => releasedFile("h1", "/etc/kubernetes/admin.conf")),
    "--print-manifest": print(() => JSON.stringify(KUBE_PROXY_CONFIG)),
    "^kubeadm version": print(() => `v${host.kubeletVersion}\n`),
    "^date ": print(() => `${Math.floor(world.now / 1000)}\n`),
    "^cat '/etc/kubernetes/pki'/": print(() => host.files.get(script.slice(4).replaceAll("'", ""))!.content),
    "^test -f |^df -B1|^du -sB1": print(() => (script.startsWith("df") ? "9999999999" : "1000")),
    '--cert "\\$dir/pem"': () => {
      const url = `https://api${firstMatch(script, pattern`§$`)[0]}`;
      const isServed = world.hosts.some((one) => apiServes(world, one));
      return isServed ? succeeded(JSON.stringify(callApi(world, "GET", url, "")[1])) : failed("curl: (7)", 7);
    },
    "^\\[ -[ed] '[^']*' \\]( && \\[ ! -e '[^']*' \\])?$|member_id\"'$|'200\\|401'$|ip neigh flush|# logins: \\.|= inactive \\]$|NRestarts":
      () => (passes(world, host, script) ? succeeded() : failed()),
  };
  return Object.entries(answers).find(([sign]) => new RegExp(sign).test(script))?.[1];
}

/** The changes that the fake knows, and that leave no file for it to keep. */
const WRITE_NO_FILE = [
  /'config' 'validate'|'phase' 'addon'|'upload-config'|'upload-certs'|DEACTIVATE/,
  /sed -i --follow-symlinks -E 's#\^\( \*server|kept-manifests|\.entry \| grep -vxF|mv -fT '\/opt\/pulumi-kubeadm\/v/,
  /^systemctl (stop|try-restart|restart|-q is-active) |^systemctl start containerd$|^remove_keepalived$|^remove_haproxy$/m,
  // Checks of ports, endpoints and files, which all pass.
  /ss -ltnH 'sport|--pinnedpubkey|\/version$|%\{time_connect\}|^wait$|echo 'the API server'$|grep -q 'PULUMI_KUBEADM_REVISION'/,
  /ip -o addr show to | ip -force -batch /,
  /^systemd-analyze calendar |^getent ahosts |^test -r .*; dd if=/,
];

function change(world: World, host: FakeHost, script: string): Result {
  if (script.includes("'upload-config'"))
    storeKubeadmConfig(world, clusterConfigurationIn(firstMatch(script, pattern`printf %s §`)[0]!));
  host.kubeletVersion = linkedKubelet(script) ?? host.kubeletVersion;
  if (script.includes("'addon' 'kube-proxy'")) installKubeProxy(world);
  if (script.includes("'addon' 'coredns'")) world.events.push("install CoreDNS");
  if (script.includes("'certs' 'front-proxy-ca'"))
    for (const path of AUTHORITIES.map((name) => `/etc/kubernetes/pki/${name}`))
      put(host.files, path, releasedFile("h1", path));
  if (script.includes("DEACTIVATE") && world.etcdSpace) {
    world.etcdSpace.hasAlarm = world.etcdSpace.large.length > 0;
    world.events.push("disarm");
  }
  if (/^remove_haproxy$/m.test(script) && host.files.has("/etc/pulumi-kubeadm/haproxy.cfg")) {
    erase(host.files, "/etc/pulumi-kubeadm/haproxy.cfg");
    world.events.push(`${host.name}: remove HAProxy`);
  }
  if (script.includes("/restore/work'")) erase(host.files, UNPACKED);
  const [, repair] = /(restart) containerd \|\| true; systemctl restart kubelet|(?:reboot\.target)/.exec(script) ?? [];
  if (repair || script.includes("reboot.target"))
    world.events.push(`${host.name}: ${repair ? "restart services" : "reboot"}`);
  if (/systemctl (re)?start kubelet|reboot\.target/.test(script)) host.isKubeletStopped = false;
  if (!applyScript(host.files, script) && !WRITE_NO_FILE.some((sign) => sign.test(script))) unknownScript(script);
  return succeeded();
}

/** The provider calls the API and etcd only after this check that the host is the control plane that it means. */
function guardedCall(world: World, host: FakeHost, script: string, mayRead: MayRead): Result | undefined {
  const [token, exitCode] = firstMatch(script, pattern`^grep -qsF § .* \|\| exit (\d+)`);
  if (!token) return undefined;
  const record = host.files.get("/var/lib/pulumi-kubeadm/record.json")?.content ?? "";
  const isMember =
    host.files.has("/etc/kubernetes/admin.conf") && !host.files.has("/var/lib/pulumi-kubeadm/incomplete");
  if (!record.includes(token) || !isMember) return failed("", Number(exitCode));
  if (script.includes("admin.pem")) return kubernetes(world, host, script, mayRead);
  if (script.includes(":2379/")) return etcd(world, host, script, mayRead);
  const line = /^ {2}"clusterId".*\n/m.exec(record)?.[0];
  return line ? succeeded(line + host.files.get("/etc/kubernetes/pki/ca.crt")!.content) : failed();
}

export function execute(world: World, host: FakeHost, given: string, mayRead: MayRead): Result {
  const script = given.trim();
  if (script.startsWith("set +e")) return batch(world, host, script, mayRead);
  if (script.includes("systemd-run --quiet")) return launch(world, host, script);
  if (script.includes("echo Job=running")) return succeeded(`Job=${host.lastJobFailed ? 1 : 0}\n`);
  if (script.includes("tail -c 16000")) return succeeded(host.lastJobFailed ? "The job failed.\n" : "");
  const called = guardedCall(world, host, script, mayRead);
  if (called) return called;
  const read = !script.includes(".draft'") && shortRead(world, host, script);
  if (!read) return change(world, host, script);
  return mayRead(host, script) ? read() : UNREADABLE;
}
