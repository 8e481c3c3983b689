// A fake Kubernetes API, with the little that kubelets and controllers would do in it.
import { type Bag, isBag } from "../../provider/config/values/objects";
import { rewriteSecret, SECRET_PATH } from "./secrets";
import { type ApiObject, type FakeHost, hostOf, type World } from "./world";

const NODES = "/api/v1/nodes";
export const CONFIG_MAPS = "/api/v1/namespaces/kube-system/configmaps";
const PODS = "/api/v1/namespaces/default/pods";
export const SYSTEM_PODS = "/api/v1/namespaces/kube-system/pods";
const ADMISSION_RESOURCES = [
  { kind: "ValidatingAdmissionPolicy", name: "validatingadmissionpolicies", namespaced: false },
  { kind: "ValidatingAdmissionPolicyBinding", name: "validatingadmissionpolicybindings", namespaced: false },
];
const LONG_AGO = "2020-01-01T00:00:00Z";

export function store(world: World, collection: string, object: ApiObject): void {
  const metadata = { uid: `uid-${world.nextUid++}`, resourceVersion: "1", creationTimestamp: LONG_AGO };
  world.objects.set(`${collection}/${object.metadata.name}`, {
    ...object,
    metadata: { ...metadata, ...object.metadata },
  });
}

/** Each worker gets one pod, for a drain to evict. */
export function registerNode(world: World, { name, files }: FakeHost): void {
  const podCIDR = `10.244.${name.slice(1)}.0/24`;
  store(world, NODES, { kind: "Node", metadata: { name }, spec: { podCIDR, podCIDRs: [podCIDR] } });
  if (files.has("/etc/kubernetes/admin.conf")) return;
  const spec = { nodeName: name, containers: [] };
  const ownerReferences = [{ kind: "ReplicaSet", name: "app", controller: true }];
  const metadata = { name: `app-${name}`, namespace: "default", ownerReferences };
  store(world, PODS, { metadata, spec, status: {} });
}

/** Makes the workers' pods the ready replicas of one StatefulSet, whose pods take `startMs` to come back. */
export function runSlowWorkload(world: World, startMs: number): void {
  const pods = listOf(world, PODS);
  const metadata = { name: "db", namespace: "default", uid: "db" };
  store(world, "/apis/apps/v1/namespaces/default/statefulsets", {
    kind: "StatefulSet",
    metadata,
    spec: { replicas: pods.length },
  });
  for (const pod of pods) {
    pod.metadata.ownerReferences = [{ kind: "StatefulSet", name: "db", uid: "db", controller: true }];
    pod.spec!.restartPolicy = "Always";
    pod.status = { conditions: [{ type: "Ready", status: "True" }] };
  }
  Object.assign(world, { startMs, restartsAt: [] });
}

function withStatus(world: World, object: ApiObject): ApiObject {
  if (object.kind === "StatefulSet") {
    const starting = world.restartsAt?.filter((time) => time > world.now) ?? [];
    return { ...object, status: { availableReplicas: Number(object.spec!.replicas) - starting.length } };
  }
  if (object.kind !== "Node") return object;
  const { isUp, isKubeletStopped, ip, kubeletVersion, files } = hostOf(world, object.metadata.name);
  const isReporting = isUp && !isKubeletStopped && files.has("/etc/kubernetes/kubelet.conf");
  const times = { lastHeartbeatTime: new Date(world.now).toISOString(), lastTransitionTime: "2021-01-01T00:00:00Z" };
  const reported = world.withoutPodNetwork?.includes(object.metadata.name)
    ? { status: "False", message: "container runtime network not ready: reason:NetworkPluginNotReady" }
    : { status: "True" };
  const status = {
    conditions: [{ type: "Ready", ...(isReporting ? reported : { status: "Unknown" }), ...times }],
    addresses: [{ type: "InternalIP", address: ip }],
    nodeInfo: { kubeletVersion: `v${kubeletVersion}` },
  };
  return { ...object, status };
}

function merged(target: unknown, patch: unknown): unknown {
  if (!isBag(patch)) return patch;
  const result = { ...(isBag(target) ? target : {}) };
  for (const [key, value] of Object.entries(patch)) {
    if (value === null) delete result[key];
    else result[key] = merged(result[key], value);
  }
  return result;
}

const listOf = (world: World, collection: string) =>
  [...world.objects].filter(([path]) => path.startsWith(`${collection}/`)).map(([, one]) => withStatus(world, one));

function read(world: World, path: string, query: URLSearchParams): object | undefined {
  if (["/readyz", "/version"].includes(path)) return {};
  if (path.includes("/clusterroles/")) return {};
  if (path === "/apis/admissionregistration.k8s.io/v1") return { resources: ADMISSION_RESOURCES };
  if (path.endsWith("rolebindings") || path === CONFIG_MAPS) {
    const [key = "", value] = query.get("labelSelector")!.split("=");
    const has = (labels: Bag = {}) => key in labels && (value ?? labels[key]) === labels[key];
    return { items: listOf(world, path).filter(({ metadata }) => has(metadata.labels as Bag)) };
  }
  if (
    path === NODES ||
    /v1\/(secrets|services|persistentvolumes|networkpolicies|daemonsets|poddisruptionbudgets)$/.test(path)
  )
    return { items: listOf(world, path) };
  if (query.get("labelSelector") === "component=kube-apiserver") return { items: listOf(world, SYSTEM_PODS) };
  if (path.endsWith("/pods"))
    return {
      items: listOf(world, PODS).filter(
        ({ spec }) => path === PODS || query.get("fieldSelector") === `spec.nodeName=${String(spec!.nodeName)}`,
      ),
    };
  if (path.includes("/kube-node-lease/")) return { spec: { renewTime: new Date(world.now).toISOString() } };
  const object = world.objects.get(path);
  return object && withStatus(world, object);
}

/** `method` is "APPLY" for a server-side apply. Returns the status and the body. */
export function callApi(world: World, method: string, url: string, text: string): [number, object] {
  const { pathname: path, searchParams } = new URL(url);
  const [body, found] = [JSON.parse(text || "{}") as ApiObject, world.objects.get(path)];
  const notFound: [number, object] = [404, { message: "not found" }];
  if (method === "GET") {
    const object = read(world, path, searchParams);
    return object ? [200, object] : notFound;
  }
  if (path.endsWith("/eviction")) {
    if (world.refusesEvictions) return [429, { message: "The disruption budget needs 1 healthy pod" }];
    world.objects.delete(path.replace("/eviction", ""));
    world.restartsAt?.push(world.now + world.startMs!);
    world.events.push(`${body.metadata.name.slice("app-".length)}: evict`);
  } else if (path === SECRET_PATH) rewriteSecret(world);
  else if (method === "POST") store(world, path, body);
  else if (method === "APPLY") store(world, path.replace(/\/[^/]*$/, ""), body);
  else if (!found) return notFound;
  else if (method === "DELETE") {
    world.objects.delete(path);
    if (found.kind === "Node") world.events.push(`${found.metadata.name}: delete Node`);
  } else {
    world.objects.set(path, merged(found, body) as ApiObject);
    if (body.spec?.unschedulable !== undefined)
      world.events.push(`${found.metadata.name}: ${body.spec.unschedulable ? "cordon" : "uncordon"}`);
    return [200, withStatus(world, world.objects.get(path)!)];
  }
  return [200, {}];
}
