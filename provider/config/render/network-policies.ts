// The objects that enforce NetworkPolicies on the `bridge` network, and those that refuse them.
import type { KubeObject } from "../values/manifests";

export const POLICY_ENGINE_IMAGE = "networking/kube-network-policies:v0.8.0";
export const POLICY_OBJECT = "pulumi-kubeadm-network-policies";
const RBAC = "rbac.authorization.k8s.io";
const ADMISSION = "admissionregistration.k8s.io/v1";
const [metadata, namespaced] = [{ name: POLICY_OBJECT }, { name: POLICY_OBJECT, namespace: "kube-system" }];

function enginePod(imageRepository: string): object {
  const container = {
    name: "engine",
    image: `${imageRepository}/${POLICY_ENGINE_IMAGE}`,
    command: [
      "/bin/netpol",
      "--hostname-override=$(NODE_NAME)",
      "--nfqueue-id=98",
      "--metrics-bind-address=127.0.0.1:9080",
    ],
    env: [{ name: "NODE_NAME", valueFrom: { fieldRef: { fieldPath: "spec.nodeName" } } }],
    resources: { requests: { cpu: "50m", memory: "50Mi" } },
    securityContext: { privileged: true },
    // Through NRI it learns a pod's address from containerd, before the pod can send anything.
    volumeMounts: [
      { name: "nri", mountPath: "/var/run/nri" },
      { name: "netns", mountPath: "/var/run/netns", mountPropagation: "HostToContainer" },
    ],
  };
  return {
    serviceAccountName: POLICY_OBJECT,
    priorityClassName: "system-node-critical",
    hostNetwork: true,
    nodeSelector: { "kubernetes.io/os": "linux" },
    tolerations: [{ operator: "Exists" }],
    containers: [container],
    volumes: ["nri", "netns"].map((name) => ({
      name,
      hostPath: { path: `/var/run/${name}`, type: "DirectoryOrCreate" },
    })),
  };
}

export function engineObjects(imageRepository: string): KubeObject[] {
  const labels = { "k8s-app": POLICY_OBJECT };
  const verbs = ["list", "watch"];
  return [
    { apiVersion: "v1", kind: "ServiceAccount", metadata: namespaced },
    {
      apiVersion: `${RBAC}/v1`,
      kind: "ClusterRole",
      metadata,
      rules: [
        { apiGroups: [""], resources: ["namespaces", "pods"], verbs },
        { apiGroups: ["networking.k8s.io"], resources: ["networkpolicies"], verbs },
      ],
    },
    {
      apiVersion: `${RBAC}/v1`,
      kind: "ClusterRoleBinding",
      metadata,
      roleRef: { apiGroup: RBAC, kind: "ClusterRole", name: POLICY_OBJECT },
      subjects: [{ kind: "ServiceAccount", ...namespaced }],
    },
    {
      apiVersion: "apps/v1",
      kind: "DaemonSet",
      metadata: namespaced,
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: enginePod(imageRepository) } },
    },
  ];
}

export function refusalObjects(reason: string): KubeObject[] {
  const rule = {
    apiGroups: ["networking.k8s.io"],
    apiVersions: ["*"],
    resources: ["networkpolicies"],
    operations: ["CREATE"],
  };
  const message = `Nothing would enforce this NetworkPolicy, since ${reason}. Mend that and give the CniConfig networkPolicy: true, or bring an engine of your own and give it networkPolicy: false.`;
  return [
    {
      apiVersion: ADMISSION,
      kind: "ValidatingAdmissionPolicy",
      metadata,
      spec: {
        matchConstraints: { resourceRules: [rule] },
        validations: [{ expression: "false", message: message.replace(/\s+/g, " ") }],
      },
    },
    {
      apiVersion: ADMISSION,
      kind: "ValidatingAdmissionPolicyBinding",
      metadata,
      spec: { policyName: POLICY_OBJECT, validationActions: ["Deny"] },
    },
  ];
}
