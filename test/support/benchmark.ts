// The scored controls of the CIS Kubernetes Benchmark 1.12, checked on a host's processes and files.
import { parse } from "yaml";
import { valueAt } from "../../provider/config/values/objects";
import type { LabHost } from "../lab/host";
import { commandLine } from "./scenario";

type Value = string | undefined;
const MANIFESTS = "/etc/kubernetes/manifests";

async function flagsOf(host: LabHost, program: string) {
  const words = await commandLine(host, program);
  return (name: string): Value =>
    words
      .filter((word) => word.startsWith(`--${name}=`))
      .at(-1)
      ?.slice(name.length + 3);
}

/** Whether each of the files has this owner, and no permission beyond `mode`. */
async function areKept(host: LabHost, paths: string, mode: number, owner = "root:root") {
  const found = (await host.run(`stat -c '%a %U:%G' ${paths}`)).split("\n").map((line) => line.split(" "));
  return found.every(([bits, who]) => (parseInt(bits!, 8) & ~mode) === 0 && who === owner);
}

async function ofControlPlane(host: LabHost): Promise<Record<string, unknown>> {
  const [api, manager, scheduler, etcd] = [
    await flagsOf(host, "kube-apiserver"),
    await flagsOf(host, "kube-controller-manager"),
    await flagsOf(host, "kube-scheduler"),
    await flagsOf(host, "etcd"),
  ];
  const lists = (value: Value, item: string) => !!value?.split(",").includes(item);
  return {
    "1.1.1 to 1.1.8": await areKept(host, `${MANIFESTS}/*.yaml`, 0o600),
    "1.1.11 and 1.1.12": await areKept(host, etcd("data-dir")!, 0o700, "etcd:etcd"),
    "1.1.13 to 1.1.18": await areKept(host, "/etc/kubernetes/*.conf", 0o600),
    "1.1.19": await areKept(host, "$(find /etc/kubernetes/pki)", 0o777),
    "1.2.2": !api("token-auth-file"),
    "1.2.4": api("kubelet-client-certificate") && api("kubelet-client-key"),
    "1.2.5": api("kubelet-certificate-authority"),
    "1.2.6 to 1.2.8": api("authorization-mode") === "Node,RBAC",
    "1.2.10": !lists(api("enable-admission-plugins"), "AlwaysAdmit"),
    "1.2.12 and 1.2.13": !api("disable-admission-plugins"),
    "1.2.14": lists(api("enable-admission-plugins"), "NodeRestriction"),
    "1.2.15": api("profiling") === "false",
    "1.2.16": api("audit-log-path"),
    "1.2.17": Number(api("audit-log-maxage")) >= 30,
    "1.2.18": Number(api("audit-log-maxbackup")) >= 10,
    "1.2.19": Number(api("audit-log-maxsize")) >= 100,
    "1.2.21": api("service-account-lookup") !== "false",
    "1.2.22 to 1.2.26": [
      "service-account-key-file",
      "etcd-certfile",
      "etcd-keyfile",
      "tls-cert-file",
      "tls-private-key-file",
      "client-ca-file",
      "etcd-cafile",
    ].every(api),
    "1.2.30": api("service-account-extend-token-expiration") === "false",
    "1.3.2": manager("profiling") === "false",
    "1.3.3": manager("use-service-account-credentials") === "true",
    "1.3.4 and 1.3.5": manager("service-account-private-key-file") && manager("root-ca-file"),
    "1.3.6": !lists(manager("feature-gates"), "RotateKubeletServerCertificate=false"),
    "1.3.7": manager("bind-address") === "127.0.0.1",
    "1.4.1": scheduler("profiling") === "false",
    "1.4.2": scheduler("bind-address") === "127.0.0.1",
    "2.1 and 2.4": ["cert-file", "key-file", "peer-cert-file", "peer-key-file"].every(etcd),
    "2.2 and 2.5": etcd("client-cert-auth") === "true" && etcd("peer-client-cert-auth") === "true",
    "2.3 and 2.6": !etcd("auto-tls") && !etcd("peer-auto-tls"),
  };
}

async function ofNode(host: LabHost): Promise<Record<string, unknown>> {
  const config: unknown = parse(await host.run("cat /var/lib/kubelet/config.yaml"));
  const field = (path: string) => valueAt(config, path.split("."));
  return {
    "4.1.1 and 4.1.2": await areKept(host, "/etc/systemd/system/kubelet.service{,.d/*}", 0o600),
    "4.1.5 and 4.1.6": await areKept(host, "/etc/kubernetes/kubelet.conf", 0o600),
    "4.1.9 and 4.1.10": await areKept(host, "/var/lib/kubelet/config.yaml", 0o600),
    "4.2.1": field("authentication.anonymous.enabled") === false,
    "4.2.2": field("authorization.mode") === "Webhook",
    "4.2.3": field("authentication.x509.clientCAFile"),
    "4.2.6": field("makeIPTablesUtilChains") !== false,
    "4.2.10": field("rotateCertificates") !== false,
    "4.3.1": await host.succeeds("! ss -ltnH 'sport = :10249' | grep -v 127.0.0.1"),
  };
}

/** Such as ["h1: 1.2.5"]. */
export async function failedControls(controlPlanes: LabHost[], workers: LabHost[] = []): Promise<string[]> {
  const failed = [...controlPlanes, ...workers].map(async (host) => {
    const results = { ...(controlPlanes.includes(host) && (await ofControlPlane(host))), ...(await ofNode(host)) };
    return Object.keys(results)
      .filter((control) => !results[control])
      .map((control) => `${host.name}: ${control}`);
  });
  return (await Promise.all(failed)).flat();
}
