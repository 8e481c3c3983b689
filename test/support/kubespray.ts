// Builds a cluster in the layout that Kubespray leaves: etcd as a service with a CA of its own, the PKI in /etc/kubernetes/ssl,
// a kubelet with its own unit and configuration, and a proxy on each worker's loopback.
import { stringify } from "yaml";
import { haproxyConfig } from "../../provider/config/render/endpoint";
import { bareConfiguration, kubeletConfiguration, kubeProxyConfiguration } from "../../provider/config/render/kubeadm";
import { unitFile } from "../../provider/config/render/units";
import { toYaml } from "../../provider/config/render/yaml";
import { bash } from "../lab/exec";
import { LabHost } from "../lab/host";
import { BUSYBOX_IMAGE, MIRROR_DIR, MIRROR_URL, PARTS_ROOT } from "../lab/settings";
import { eventually } from "../lab/wait";
import { asRoot, connectPods, type Layout, prepareHost } from "./by-hand";

const ETCD_SSL = "/etc/ssl/etcd/ssl";
const KUBESPRAY_DNS = "10.233.0.3";

/** Its etcd and the certificates, as an archive on the mirror. Kubespray gives each control plane all of them. */
async function publishEtcd(controlPlanes: LabHost[]) {
  const names = [
    "DNS:localhost",
    "IP:127.0.0.1",
    ...controlPlanes.flatMap(({ name, address }) => [`DNS:${name}`, `IP:${address}`]),
  ];
  await bash(
    `work=$(mktemp -d); trap 'rm -rf "$work"' EXIT; mkdir -p "$work${ETCD_SSL}" "$work/usr/local/bin"; cd "$work${ETCD_SSL}"
    new() { name=$1; shift; openssl req -x509 -newkey rsa:2048 -nodes -days 3650 -subj /CN=etcd-$name -keyout $name-key.pem -out $name.pem "$@" 2>/dev/null; }
    new ca
    for name in $3; do new $name -CA ca.pem -CAkey ca-key.pem -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=clientAuth,serverAuth -addext subjectAltName=$4; done
    cp "$2"/usr/bin/etcd{,ctl,utl} "$work/usr/local/bin"; cd "$work"; tar -cf "$1/kubespray-etcd.tar" .${ETCD_SSL} usr/local/bin/*`,
    MIRROR_DIR,
    PARTS_ROOT,
    controlPlanes.flatMap(({ name }) => ["member", "admin", "node"].map((kind) => `${kind}-${name}`)).join(" "),
    names.join(","),
  );
}

async function startEtcdService(host: LabHost, all: LabHost[]) {
  const { name, address } = host;
  const member = (one: LabHost) => `etcd${all.indexOf(one) + 1}`;
  const tls = (prefix: string) => ({
    [`${prefix}TRUSTED_CA_FILE`]: `${ETCD_SSL}/ca.pem`,
    [`${prefix}CERT_FILE`]: `${ETCD_SSL}/member-${name}.pem`,
    [`${prefix}KEY_FILE`]: `${ETCD_SSL}/member-${name}-key.pem`,
    [`${prefix}CLIENT_CERT_AUTH`]: "true",
  });
  const variables = {
    ETCD_NAME: member(host),
    ETCD_DATA_DIR: "/var/lib/etcd",
    ETCD_ADVERTISE_CLIENT_URLS: `https://${address}:2379`,
    ETCD_LISTEN_CLIENT_URLS: `https://${address}:2379,https://127.0.0.1:2379`,
    ETCD_INITIAL_ADVERTISE_PEER_URLS: `https://${address}:2380`,
    ETCD_LISTEN_PEER_URLS: `https://${address}:2380`,
    ETCD_INITIAL_CLUSTER: all.map((one) => `${member(one)}=https://${one.address}:2380`).join(","),
    ETCD_INITIAL_CLUSTER_STATE: "new",
    ETCD_INITIAL_CLUSTER_TOKEN: "k8s_etcd",
    ETCD_ELECTION_TIMEOUT: "5000",
    ETCD_HEARTBEAT_INTERVAL: "250",
    ETCD_QUOTA_BACKEND_BYTES: "4294967296",
    ...tls("ETCD_"),
    ...tls("ETCD_PEER_"),
    ETCDCTL_CERT: `${ETCD_SSL}/admin-${name}.pem`,
    ETCDCTL_KEY: `${ETCD_SSL}/admin-${name}-key.pem`,
  };
  await host.write(
    "/etc/etcd.env",
    Object.entries(variables)
      .map((pair) => `${pair.join("=")}\n`)
      .join(""),
    "640",
  );
  const Service = {
    Type: "notify",
    EnvironmentFile: "/etc/etcd.env",
    ExecStart: "/usr/local/bin/etcd",
    Restart: "always",
    RestartSec: "10s",
  };
  await host.write(
    "/etc/systemd/system/etcd.service",
    unitFile({ Service, Install: { WantedBy: "multi-user.target" } }),
  );
  await host.run(
    `curl -fsS ${MIRROR_URL}/kubespray-etcd.tar | tar -x -C / --no-overwrite-dir; systemctl enable -q --now etcd`,
  );
}

const SHARED_KUBELET = { clusterDNS: [KUBESPRAY_DNS], clusterDomain: "cluster.local" };

async function prepareKubelet(host: LabHost) {
  const settings = kubeletConfiguration({
    ...SHARED_KUBELET,
    authentication: {
      anonymous: { enabled: false },
      webhook: { enabled: true },
      x509: { clientCAFile: "/etc/kubernetes/ssl/ca.crt" },
    },
    staticPodPath: "/etc/kubernetes/manifests",
    cgroupDriver: "systemd",
    address: host.address,
    rotateCertificates: true,
    kubeReserved: { cpu: "100m", memory: "256Mi" },
    systemReserved: { cpu: "200m", memory: "512Mi" },
  });
  await host.write("/etc/kubernetes/kubelet-config.yaml", stringify(settings), "600");
  await host.write(
    "/etc/kubernetes/kubelet.env",
    `KUBELET_ADDRESS="--node-ip=${host.address}"
KUBELET_HOSTNAME="--hostname-override=${host.name}"
KUBELET_ARGS="--v=2 --bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf \\
--config=/etc/kubernetes/kubelet-config.yaml \\
--kubeconfig=/etc/kubernetes/kubelet.conf"
`,
  );
  const Service = {
    EnvironmentFile: "-/etc/kubernetes/kubelet.env",
    ExecStart: "/usr/local/bin/kubelet \\\n\t$KUBELET_ADDRESS \\\n\t$KUBELET_HOSTNAME \\\n\t$KUBELET_ARGS",
    Restart: "always",
    RestartSec: "2s",
  };
  await host.write(
    "/etc/systemd/system/kubelet.service",
    unitFile({ Service, Install: { WantedBy: "multi-user.target" } }),
  );
  await host.run(
    "mv /usr/bin/kube{adm,let} $(ls /usr/bin/kubectl 2>/dev/null) /usr/local/bin; mkdir -p /etc/kubernetes/{ssl,manifests}; ln -s /etc/kubernetes/ssl /etc/kubernetes/pki; systemctl daemon-reload",
  );
}

const SCHEDULER_FILE = "/etc/kubernetes/kubescheduler-config.yaml";
export const SCHEDULER_CONFIG = {
  [SCHEDULER_FILE]: {
    content: stringify({
      apiVersion: "kubescheduler.config.k8s.io/v1",
      kind: "KubeSchedulerConfiguration",
      clientConnection: { kubeconfig: "/etc/kubernetes/scheduler.conf" },
    }),
    mode: "0644",
  },
};

function kubeadmConfiguration({ version, controlPlanes }: Layout) {
  const [first] = controlPlanes as [LabHost];
  const flags = (given: Record<string, string>) =>
    Object.entries({ "bind-address": "::", profiling: "False", ...given }).map(([name, value]) => ({ name, value }));
  return toYaml(
    {
      ...bareConfiguration(version),
      clusterName: "cluster.local",
      controlPlaneEndpoint: `${first.address}:6443`,
      certificatesDir: "/etc/kubernetes/ssl",
      networking: { serviceSubnet: "10.233.0.0/18", podSubnet: "10.233.64.0/18" },
      dns: { disabled: true },
      etcd: {
        external: {
          endpoints: controlPlanes.map(({ address }) => `https://${address}:2379`),
          caFile: `${ETCD_SSL}/ca.pem`,
          certFile: `${ETCD_SSL}/node-${first.name}.pem`,
          keyFile: `${ETCD_SSL}/node-${first.name}-key.pem`,
        },
      },
      apiServer: {
        certSANs: [
          "localhost",
          "127.0.0.1",
          "lb-apiserver.kubernetes.local",
          ...controlPlanes.flatMap(({ name, address }) => [name, address]),
        ],
        extraArgs: flags({
          "anonymous-auth": "True",
          "authorization-mode": "Node,RBAC",
          "service-cluster-ip-range": "10.233.0.0/18",
          "kubelet-preferred-address-types": "InternalDNS,InternalIP,Hostname,ExternalDNS,ExternalIP",
          "enable-aggregator-routing": "False",
          "event-ttl": "1h0m0s",
        }),
        extraVolumes: [
          {
            name: "usr-share-ca-certificates",
            hostPath: "/usr/share/ca-certificates",
            mountPath: "/usr/share/ca-certificates",
            readOnly: true,
          },
        ],
      },
      controllerManager: {
        extraArgs: flags({
          "cluster-cidr": "10.233.64.0/18",
          "node-cidr-mask-size": "24",
          "configure-cloud-routes": "false",
        }),
      },
      scheduler: {
        extraArgs: flags({ config: SCHEDULER_FILE }),
        extraVolumes: [
          { name: "kubescheduler-config", hostPath: SCHEDULER_FILE, mountPath: SCHEDULER_FILE, readOnly: true },
        ],
      },
    },
    kubeProxyConfiguration({ conntrack: { maxPerCore: 0 } }),
    kubeletConfiguration(SHARED_KUBELET),
  );
}

/** The lab has no nginx image, so this static pod runs the machine's HAProxy. */
async function startWorkerProxy(worker: LabHost, controlPlanes: LabHost[]) {
  await worker.write(
    "/etc/nginx/nginx.conf",
    haproxyConfig(
      controlPlanes.map(({ address }) => ({ nodeIp: address })),
      6443,
    ),
  );
  const container = {
    name: "nginx-proxy",
    image: BUSYBOX_IMAGE,
    command: ["chroot", "/host", "/usr/sbin/haproxy", "-W", "-db", "-f", "/etc/nginx/nginx.conf"],
    volumeMounts: [{ name: "host", mountPath: "/host" }],
  };
  const spec = {
    hostNetwork: true,
    terminationGracePeriodSeconds: 2,
    containers: [container],
    volumes: [{ name: "host", hostPath: { path: "/" } }],
  };
  await worker.write(
    "/etc/kubernetes/manifests/nginx-proxy.yml",
    stringify({
      apiVersion: "v1",
      kind: "Pod",
      metadata: { name: "nginx-proxy", namespace: "kube-system", labels: { "k8s-app": "kube-nginx" } },
      spec,
    }),
  );
  await eventually("the worker's proxy", () => worker.succeeds("curl -fsk https://localhost:6443/readyz"));
  await worker.run(
    "sed -i 's#server: .*#server: https://localhost:6443#' /etc/kubernetes/kubelet.conf; systemctl restart kubelet",
  );
}

export async function buildKubesprayCluster(layout: Layout) {
  const { version, controlPlanes, workers } = layout;
  const [first, ...others] = controlPlanes as [LabHost, ...LabHost[]];
  const all = [...controlPlanes, ...workers];
  await Promise.all([
    publishEtcd(controlPlanes),
    ...all.map((host) =>
      prepareHost(host, version, controlPlanes.includes(host), workers.includes(host) ? "haproxy" : "").then(() =>
        prepareKubelet(host),
      ),
    ),
  ]);
  await Promise.all(controlPlanes.map((host) => startEtcdService(host, controlPlanes)));
  for (const host of controlPlanes) await host.write(SCHEDULER_FILE, SCHEDULER_CONFIG[SCHEDULER_FILE].content);
  await first.write("/etc/kubernetes/kubeadm-config.yaml", kubeadmConfiguration(layout));
  const config = "--config /etc/kubernetes/kubeadm-config.yaml";
  const printed = await asRoot(
    first,
    `kubeadm init ${config} --upload-certs --skip-phases addon/coredns --ignore-preflight-errors all`,
  );
  const join = `${/kubeadm join (.*\\\n)*.*/.exec(printed)![0].replace(/\\\n/g, "").replace("join", "join --ignore-preflight-errors all")}`;
  await Promise.all([
    ...others.map((host) => asRoot(host, join)),
    ...workers.map((host) => asRoot(host, join.split("--control-plane")[0]!)),
  ]);
  await Promise.all([
    ...workers.map((worker) => startWorkerProxy(worker, controlPlanes)),
    ...controlPlanes.map((host) =>
      host.run(
        "cd /etc/kubernetes; sed -i 's#server: .*#server: https://127.0.0.1:6443#' admin.conf kubelet.conf scheduler.conf controller-manager.conf",
      ),
    ),
  ]);
  await asRoot(
    first,
    `export KUBECONFIG=/etc/kubernetes/admin.conf
    kubectl -n kube-system get configmap kube-proxy -o yaml | sed 's#server: .*#server: https://127.0.0.1:6443#' | kubectl replace -f -
    kubectl -n kube-system delete pods -l k8s-app=kube-proxy
    kubectl -n kube-system create configmap kubernetes-services-endpoint --from-literal KUBERNETES_SERVICE_HOST=localhost --from-literal KUBERNETES_SERVICE_PORT=6443
    grep -v disabled: /etc/kubernetes/kubeadm-config.yaml >dns.yaml
    kubeadm init phase addon coredns --config dns.yaml --print-manifest | sed -E '/^kind: Service$/,/^---/s/^  name: kube-dns/  name: coredns/; s/10.233.0.10/${KUBESPRAY_DNS}/' | kubectl apply -f -`,
  );
  await connectPods(all);
}
