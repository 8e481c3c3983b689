// The settings and the objects behind `metrics`. The names are upstream's, so that this takes over from an Addon with its manifest.
import { type Layer } from "./layers";
import type { ClusterArgs } from "./schema/cluster";
import type { ClusterSettings } from "./settings";

export const METRICS_SERVER_IMAGE = "metrics-server/metrics-server:v0.8.1";
export const metricsAddonName = (clusterName: string): string => `${clusterName}-metrics-server`;

export const metricsLayers = ({ metrics }: ClusterArgs): Layer<ClusterArgs>[] =>
  metrics ? [{ name: "metrics", value: { certificates: { kubeletServing: metrics } } }] : [];

const [NAME, NAMESPACE, PORT] = ["metrics-server", "kube-system", 10250];
const LABELS = { "k8s-app": NAME };
const METADATA = { name: NAME, namespace: NAMESPACE, labels: LABELS };
const RBAC = "rbac.authorization.k8s.io";
const READ = ["get", "list", "watch"];

const clusterRole = (name: string, rules: object[], labels = {}): object => ({
  apiVersion: `${RBAC}/v1`,
  kind: "ClusterRole",
  metadata: { name, labels: { ...LABELS, ...labels } },
  rules,
});

const binding = (name: string, kind: "Role" | "ClusterRole", role: string): object => ({
  apiVersion: `${RBAC}/v1`,
  kind: `${kind}Binding`,
  metadata: { name, labels: LABELS, namespace: kind === "Role" ? NAMESPACE : undefined },
  roleRef: { apiGroup: RBAC, kind, name: role },
  subjects: [{ kind: "ServiceAccount", name: NAME, namespace: NAMESPACE }],
});

const ACCESS = [
  { apiVersion: "v1", kind: "ServiceAccount", metadata: METADATA },
  clusterRole(`system:${NAME}`, [
    { apiGroups: [""], resources: ["nodes", "pods"], verbs: READ },
    { apiGroups: [""], resources: ["nodes/metrics"], verbs: ["get"] },
  ]),
  clusterRole(
    "system:aggregated-metrics-reader",
    [{ apiGroups: ["metrics.k8s.io"], resources: ["nodes", "pods"], verbs: READ }],
    { [`${RBAC}/aggregate-to-view`]: "true" },
  ),
  binding(`system:${NAME}`, "ClusterRole", `system:${NAME}`),
  binding(`${NAME}:system:auth-delegator`, "ClusterRole", "system:auth-delegator"),
  binding(`${NAME}-auth-reader`, "Role", "extension-apiserver-authentication-reader"),
];

type MetricsSettings = Pick<ClusterSettings, "install" | "rotate">;

function deployment({ install, rotate }: MetricsSettings): object {
  const probe = (path: string): object => ({ path, port: "https", scheme: "HTTPS" });
  const container = {
    name: NAME,
    image: `${install.imageRepository}/${METRICS_SERVER_IMAGE}`,
    args: [
      "--cert-dir=/tmp",
      `--secure-port=${PORT}`,
      "--kubelet-preferred-address-types=InternalIP",
      "--kubelet-use-node-status-port",
      "--metric-resolution=15s",
    ],
    ports: [{ name: "https", containerPort: PORT, protocol: "TCP" }],
    readinessProbe: { httpGet: probe("/readyz"), periodSeconds: 3 },
    livenessProbe: { httpGet: probe("/livez"), initialDelaySeconds: 30 },
    resources: { requests: { cpu: "100m", memory: "200Mi" } },
    securityContext: {
      runAsNonRoot: true,
      runAsUser: 1000,
      readOnlyRootFilesystem: true,
      allowPrivilegeEscalation: false,
      capabilities: { drop: ["ALL"] },
      seccompProfile: { type: "RuntimeDefault" },
    },
    volumeMounts: [{ name: "tmp-dir", mountPath: "/tmp" }],
  };
  // metrics-server reads the CA of the kubelets only as it starts, so each stage of a rotation replaces its pod.
  const annotations = rotate?.ca && {
    "pulumi-kubeadm/rotation": `${rotate.ca}${rotate.keepOldCa ? ", with the old CA" : ""}`,
  };
  const spec = {
    serviceAccountName: NAME,
    priorityClassName: "system-cluster-critical",
    nodeSelector: { "kubernetes.io/os": "linux" },
    tolerations: [{ key: "node-role.kubernetes.io/control-plane", effect: "NoSchedule" }],
    containers: [container],
    volumes: [{ name: "tmp-dir", emptyDir: {} }],
  };
  return {
    apiVersion: "apps/v1",
    kind: "Deployment",
    metadata: METADATA,
    spec: { selector: { matchLabels: LABELS }, template: { metadata: { labels: LABELS, annotations }, spec } },
  };
}

const SERVING = [
  {
    apiVersion: "v1",
    kind: "Service",
    metadata: METADATA,
    spec: { selector: LABELS, ports: [{ name: "https", port: 443, targetPort: "https", protocol: "TCP" }] },
  },
  {
    apiVersion: "apiregistration.k8s.io/v1",
    kind: "APIService",
    metadata: { name: "v1beta1.metrics.k8s.io", labels: LABELS },
    spec: {
      group: "metrics.k8s.io",
      version: "v1beta1",
      service: { name: NAME, namespace: NAMESPACE },
      // metrics-server makes its own serving certificate at each start.
      insecureSkipTLSVerify: true,
      groupPriorityMinimum: 100,
      versionPriority: 100,
    },
  },
];

export const metricsManifest = (settings: MetricsSettings): string =>
  JSON.stringify({ apiVersion: "v1", kind: "List", items: [...ACCESS, deployment(settings), ...SERVING] });
