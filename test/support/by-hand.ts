// kubeadm's documented procedure as an expert would script it: control planes in turn, workers together, no idle wait.
import { PINNED } from "../../provider/config/container-runtime";
import { exec } from "../lab/exec";
import type { LabHost } from "../lab/host";
import { etcdTagFor, isBuiltFromSource, kubeletSettingsFor } from "../lab/releases";
import { BUSYBOX_IMAGE, KEY_FILE, MIRROR_URL, REGISTRY, RUN_DIR } from "../lab/settings";

const SSH = [
  ...["ssh", "-F", "/dev/null", "-i", KEY_FILE, "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null"],
  ...[
    "-o",
    "LogLevel=error",
    "-o",
    "ControlMaster=auto",
    "-o",
    "ControlPersist=60",
    "-o",
    `ControlPath=${RUN_DIR}/ssh-%h`,
  ],
];
export const asRoot = async ({ address }: LabHost, script: string) =>
  (await exec([...SSH, `root@${address}`, "bash -e"], { input: `main() {\n${script}\n}\nmain </dev/null` })).trim();
const KUBECTL = "kubectl --kubeconfig /etc/kubernetes/admin.conf";
const kubectl = (host: LabHost, args: string) => asRoot(host, `${KUBECTL} ${args}`);
const persist = (host: LabHost, command: string) =>
  asRoot(host, `until ${command}; do ((SECONDS < 300)); sleep 0.5; done`);
const each = (hosts: LabHost[], action: (host: LabHost) => Promise<unknown>) => Promise.all(hosts.map(action));

export interface Layout {
  version: string;
  controlPlanes: LabHost[];
  workers: LabHost[];
}

/** Programs go where packages put them. A new file replaces one that is running. */
const fetchKubernetes = (version: string, names: string) =>
  `for name in ${names}; do curl -fsS ${MIRROR_URL}/release/v${version}/bin/linux/amd64/$name >/usr/bin/.$name; chmod +x /usr/bin/.$name; mv /usr/bin/{.,}$name; done`;

const pullImages = (version: string, isControlPlane: boolean) => `
  images=$(kubeadm config images list --kubernetes-version ${version} | sed -E 's/etcd:(.*)/etcd:${etcdTagFor(version) ?? "\\1"}/' | grep -E '${isControlPlane ? "." : "pause|proxy|coredns"}')
  for image in $images ${BUSYBOX_IMAGE}; do ctr -n k8s.io images pull --hosts-dir /etc/containerd/certs.d $image >/dev/null & done; wait`;

/** As an image builder would: packages, containerd with a file of format 2, binaries, a unit and images. */
export const prepareHost = (host: LabHost, version: string, isControlPlane: boolean, morePackages = "") =>
  asRoot(
    host,
    `apt-get update -q; apt-get install -qy --no-install-recommends curl iptables conntrack ${morePackages}
    ${fetchKubernetes(version, isControlPlane ? "kubeadm kubelet kubectl" : "kubeadm kubelet")}
    get() { curl -fsS ${MIRROR_URL}/$1; }
    get runc.amd64 >/usr/bin/runc; chmod +x /usr/bin/runc; mkdir -p /opt/cni/bin /etc/cni/net.d /etc/containerd/certs.d/registry.k8s.io
    get containerd-${isBuiltFromSource(version) ? PINNED.containerd : 1}-linux-amd64.tar.gz | tar -xz -C /usr; get cni-plugins-linux-amd64.tgz | tar -xz -C /opt/cni/bin
    echo '[host."http://${REGISTRY}"]' >/etc/containerd/certs.d/registry.k8s.io/hosts.toml
    cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$(kubeadm config images list --kubernetes-version ${version} | grep pause)"
  restrict_oom_score_adj = true
  cni.bin_dir = "/opt/cni/bin"
  registry.config_path = "/etc/containerd/certs.d"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options.SystemdCgroup = true
END
    unit() { printf '[Service]\\n%b\\nRestart=always\\nRestartSec=2\\n[Install]\\nWantedBy=multi-user.target\\n' "$2" >/etc/systemd/system/$1.service; }
    unit containerd 'Type=notify\\nDelegate=yes\\nKillMode=process\\nExecStart=/usr/bin/containerd'
    unit kubelet 'EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env\\nExecStart=/usr/bin/kubelet --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml $KUBELET_KUBEADM_ARGS --v=1'
    systemctl enable -q --now containerd; systemctl enable -q kubelet
    sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
    ${pullImages(version, isControlPlane)}`,
  );

export const prepareHosts = ({ version, controlPlanes, workers }: Layout, morePackages?: string) =>
  each([...controlPlanes, ...workers], (host) =>
    prepareHost(host, version, controlPlanes.includes(host), morePackages),
  );

/** A bridge on each of `hosts`, and routes between them. It is done when DNS runs. */
export async function connectPods(hosts: LabHost[]): Promise<void> {
  const first = hosts[0]!;
  // A join can end before its Node is registered. With one name repeated, kubectl prints a list even for a single host.
  const list = `${KUBECTL} get nodes ${first.name} ${hosts.map(({ name }) => name).join(" ")} -o jsonpath='{range .items[*]}{.metadata.name} {.spec.podCIDR}{"\\n"}{end}'`;
  const listed = await persist(first, `listed=$(${list}) && ! grep -q ' $' <<<"$listed" && echo "$listed"`);
  // A DNS pod that starts before its node's kube-proxy loses 25 s to a connection that is never answered.
  const service = await kubectl(first, "get service kubernetes -o jsonpath={.spec.clusterIP}");
  const awaitKubeProxy = `for try in $(seq 100); do curl -sk -m 0.3 -o /dev/null https://${service} && break; sleep 0.1; done`;
  const ranges = new Map(listed.split("\n").map((line) => line.split(" ") as [string, string]));
  await each(hosts, (host) => {
    const ipam = { type: "host-local", subnet: ranges.get(host.name) };
    const file = {
      cniVersion: "1.0.0",
      name: "pods",
      plugins: [{ type: "bridge", isDefaultGateway: true, hairpinMode: true, ipam }],
    };
    const routes = hosts
      .filter((other) => other !== host)
      .map(({ name, address }) => `ip route replace ${ranges.get(name)} via ${address}`);
    return asRoot(
      host,
      [
        ...routes,
        awaitKubeProxy,
        `mkdir -p /etc/cni/net.d; echo '${JSON.stringify(file)}' >/etc/cni/net.d/10-pods.conflist`,
      ].join("\n"),
    );
  });
  await kubectl(first, `wait nodes ${hosts.map(({ name }) => name).join(" ")} --for=condition=Ready --timeout=120s`);
  await kubectl(first, "-n kube-system wait deploy/coredns --for=jsonpath='{.status.readyReplicas}' --timeout=120s");
}

/** `more` are further lines of the ClusterConfiguration. Several control planes get the first's address as their endpoint. */
export function initDocuments({ version, controlPlanes }: Layout, more = ""): string {
  const kubelet = kubeletSettingsFor(version);
  return `apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: v${version}
${controlPlanes.length > 1 ? `controlPlaneEndpoint: ${controlPlanes[0]!.address}:6443` : ""}
networking: {podSubnet: 10.244.0.0/16}
etcd: {local: {imageTag: "${etcdTagFor(version) ?? ""}"}}
${more}
---
apiVersion: kubeproxy.config.k8s.io/v1alpha1
kind: KubeProxyConfiguration
conntrack: {maxPerCore: 0}
${kubelet ? `---\n${JSON.stringify({ apiVersion: "kubelet.config.k8s.io/v1beta1", kind: "KubeletConfiguration", ...kubelet })}` : ""}`;
}

export const leniencyFor = (version: string) =>
  kubeletSettingsFor(version) ? "--ignore-preflight-errors=SystemVerification" : "";

export async function buildCluster(layout: Layout, more = ""): Promise<void> {
  const { version, controlPlanes, workers } = layout;
  const [first, ...others] = controlPlanes as [LabHost, ...LabHost[]];
  const lenient = leniencyFor(version);
  const printed = await asRoot(
    first,
    `cat >init.yaml <<END\n${initDocuments(layout, more)}\nEND
    kubeadm init --config init.yaml ${lenient} ${others.length > 0 ? "--upload-certs" : ""}`,
  );
  const join = /kubeadm join (.*\\\n)*.*/.exec(printed)![0].replace(/\\\n/g, "").replace(" join ", ` join ${lenient} `);
  for (const host of others) await asRoot(host, join);
  await each(workers, (host) => asRoot(host, join.split("--control-plane")[0]!));
  await connectPods([...controlPlanes, ...workers]);
}

/** One node at a time, each drained. All machines download first, together. */
export async function upgradeCluster({ version, controlPlanes, workers }: Layout): Promise<void> {
  const [first] = controlPlanes as [LabHost];
  const hosts = [...controlPlanes, ...workers];
  await each(hosts, (host) =>
    asRoot(host, `${fetchKubernetes(version, "kubeadm")}\n${pullImages(version, controlPlanes.includes(host))}`),
  );
  // The endpoint's API server can go away some seconds after its kubelet restarts, and fail any later command.
  const admin = (args: string) => persist(first, `${KUBECTL} ${args}`);
  for (const host of hosts) {
    await persist(host, `kubeadm upgrade ${host === first ? `apply -y v${version}` : "node"}`);
    await admin(`drain ${host.name} --ignore-daemonsets --delete-emptydir-data`);
    await asRoot(
      host,
      `${fetchKubernetes(version, controlPlanes.includes(host) ? "kubelet kubectl" : "kubelet")}\nsystemctl restart kubelet`,
    );
    await admin(`wait node ${host.name} --for=jsonpath='{.status.nodeInfo.kubeletVersion}'=v${version}`);
    await admin(`wait node ${host.name} --for=condition=Ready --timeout=120s`);
    await admin(`uncordon ${host.name}`);
  }
}
