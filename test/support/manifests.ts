// Networks that run as pods, on the one image that the lab has.
import { stringify } from "yaml";
import { BUSYBOX_IMAGE } from "../lab/settings";

export const yamlOf = (...objects: object[]) =>
  objects.map((object) => stringify(object, { version: "1.1" })).join("---\n");

export const namespace = (name: string) => ({ apiVersion: "v1", kind: "Namespace", metadata: { name } });

export const configMap = (inNamespace: string, name: string, data: object = {}) => ({
  apiVersion: "v1",
  kind: "ConfigMap",
  metadata: { name, namespace: inNamespace },
  data,
});

/** JavaScript for a program's `after`. */
export const addon = (name: string, objects: object[], more = "", opts = "{}") =>
  `const ${name} = new Addon("${name}", { cluster, manifests: [${JSON.stringify(yamlOf(...objects))}], ${more} }, ${opts});`;

export const withMetadata = <T extends { metadata: object }>(object: T, more: object): T => ({
  ...object,
  metadata: { ...object.metadata, ...more },
});

interface Parts {
  spec?: object;
  pod?: object;
  container?: object;
}

/** Of one busybox, in the namespace shop. */
export function workload(kind: string, name: string, { spec, pod, container }: Parts = {}) {
  const labels = { app: name };
  const containers = [{ name, image: BUSYBOX_IMAGE, command: ["sleep", "inf"], ...container }];
  const template = { metadata: { labels }, spec: { terminationGracePeriodSeconds: 1, containers, ...pod } };
  return {
    apiVersion: kind === "Job" ? "batch/v1" : "apps/v1",
    kind,
    metadata: { name, namespace: "shop" },
    spec: { ...(kind !== "Job" && { selector: { matchLabels: labels } }), template, ...spec },
  };
}

/** Its script may write to /host, which is /root/jobs on its node. */
export const job = (name: string, script: string, spec: object = {}) =>
  workload("Job", name, {
    spec: { backoffLimit: 0, ...spec },
    pod: {
      restartPolicy: "Never",
      volumes: [{ name: "host", hostPath: { path: "/root/jobs", type: "DirectoryOrCreate" } }],
    },
    container: { command: ["sh", "-c", script], volumeMounts: [{ name: "host", mountPath: "/host" }] },
  });

export const definition = (kind: string, version = "v1") => ({
  apiVersion: "apiextensions.k8s.io/v1",
  kind: "CustomResourceDefinition",
  metadata: { name: `${kind.toLowerCase()}s.lab.test` },
  spec: {
    group: "lab.test",
    scope: "Namespaced",
    names: { kind, plural: `${kind.toLowerCase()}s` },
    versions: [
      {
        name: version,
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: "object", "x-kubernetes-preserve-unknown-fields": true } },
      },
    ],
  },
});

export const service = (name: string, spec: object = {}) => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: { name, namespace: "shop" },
  spec: { selector: { app: name }, ports: [{ port: 443, targetPort: 8443 }], ...spec },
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
