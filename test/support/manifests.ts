// Networks that run as pods, on the one image that the lab has.
import { stringify } from "yaml";
import { BUSYBOX_IMAGE } from "../lab/settings";

export const yamlOf = (...objects: object[]) => objects.map((object) => stringify(object)).join("---\n");

export const namespace = (name: string) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name } });

export const configMap = (inNamespace: string, name: string, data: object = {}) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  metadata: { name, namespace: inNamespace },
  data,
});

/** On every node, in its network, with its CNI folder at /cni. */
export function daemonSet(inNamespace: string, name: string, container: object = {}, script = "true") {
  const labels = { app: name };
  const spec = {
    hostNetwork: true,
    tolerations: [{ operator: "Exists" }],
    terminationGracePeriodSeconds: 1,
    volumes: [{ name: "cni", hostPath: { path: "/etc/cni/net.d", type: "DirectoryOrCreate" } }],
    containers: [
      {
        name,
        image: BUSYBOX_IMAGE,
        command: ["sh", "-ec", `${script}\nexec sleep inf`],
        securityContext: { capabilities: { add: ["NET_ADMIN"] } },
        volumeMounts: [{ name: "cni", mountPath: "/cni" }],
        ...container,
      },
    ],
  };
  return {
    apiVersion: "apps/v1",
    kind: "DaemonSet",
    metadata: { name, namespace: inNamespace },
    spec: { selector: { matchLabels: labels }, template: { metadata: { labels }, spec } },
  };
}

/** With the parts of the makers' manifests that hold the pod subnet. */
export const STAND_INS = {
  flannel: yamlOf(
    namespace("kube-flannel"),
    configMap("kube-flannel", "kube-flannel-cfg", {
      "net-conf.json": '{ "Network": "10.244.0.0/16", "Backend": { "Type": "vxlan" } }',
    }),
    daemonSet("kube-flannel", "kube-flannel-ds", { image: "registry.k8s.io/flannel:absent" }),
  ),
  calico: yamlOf(
    daemonSet("kube-system", "calico-node", {
      image: "registry.k8s.io/calico:absent",
      env: [{ name: "IP", value: "autodetect" }],
    }),
  ),
};
