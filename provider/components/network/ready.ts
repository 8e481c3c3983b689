// Waits for the pod network to work.
import { z } from "zod";
import { type Api, podPath, SYSTEM_PODS } from "../../clients/kubernetes";
import { watching } from "../../clients/watch";
import { milliseconds } from "../../config/values/duration";
import { HostError, orIfHostError, RERUN } from "../../errors";
import { isReady, type Pod, podName, podSchema, readiness } from "../../plan/objects";
import { ailmentOf, containerFailure, FailureJudge } from "../../plan/pod-failures";
import type { NodeHost } from "../../runtime/access";
import { pollUntil, readUntil } from "../../runtime/waiting";
import { COREDNS } from "../core-dns";
import { connects } from "../reachability";

/** A node that gets no kube-proxy pod in this time is one that the DaemonSet leaves out. */
const SCHEDULING_MS = 15_000;
/** kube-proxy has no readiness probe, and writes its first rules a moment after it starts. */
const FIRST_RULES_MS = 5000;

const PROBE_ANNOTATION = "pulumi-kubeadm/probed-at";
const MOST_HURRIED_PROBES = 30;

const replicasSchema = z.object({ spec: z.object({ replicas: z.number() }) });
const serviceSchema = z.object({ spec: z.object({ clusterIP: z.string() }) });

/**
 * Waits until the node can reach the API through its Service. A pod such as CoreDNS that starts sooner loses 30 s to a
 * connection that is never answered. A kube-proxy that does not start is left for `awaitNetwork` to report.
 */
export async function awaitKubeProxy(api: Api, { remote, machine }: NodeHost): Promise<void> {
  const { task } = api;
  const service = await api.get("/api/v1/namespaces/default/services/kubernetes", serviceSchema);
  if (!service) return;
  const selectors = {
    labelSelector: "k8s-app=kube-proxy",
    fieldSelector: `spec.nodeName=${machine.identity.nodeName}`,
  };
  const start = task.run.now();
  const hasEnded = (pods: Pod[]): boolean =>
    pods.length > 0
      ? pods.some((pod) => isReady(pod) || ailmentOf(pod, task.run.now()))
      : task.run.now() - start > SCHEDULING_MS * task.slowness;
  await task.report(`${remote.label}: wait for kube-proxy`);
  const pods = await watching(api, [[SYSTEM_PODS, selectors]], (pause) =>
    readUntil(
      task,
      milliseconds(task.timeouts.retry),
      () => api.list(SYSTEM_PODS, podSchema, selectors),
      hasEnded,
      pause,
    ),
  );
  const isRouted = (): Promise<boolean> => remote.test(connects(service.spec.clusterIP, 443, 0.3));
  if (pods.some(isReady)) await readUntil(task, FIRST_RULES_MS * task.slowness, isRouted, Boolean, 100);
}

/**
 * CoreDNS is ready a moment after it starts, but is probed only every ten seconds. The kubelet probes a pod that is not
 * ready whenever the pod changes, so an annotation saves the rest of that time.
 */
async function hurryProbe(api: Api, pod: Pod): Promise<void> {
  const body = { metadata: { annotations: { [PROBE_ANNOTATION]: String(api.task.run.now()) } } };
  await api.request({ method: "PATCH", path: podPath(pod), body }).catch(orIfHostError(undefined));
}

/** Waits until these nodes and their kube-proxy pods are Ready, and with `awaitsDns` until a DNS pod is too. */
export async function awaitNetwork(api: Api, nodeNames: string[], awaitsDns: boolean): Promise<void> {
  const { label, access } = api.controlPlanes;
  const fail = (because: string): HostError =>
    new HostError(label, {
      problem: "the pod network is not up",
      because,
      next: `See \`kubectl describe\` and \`kubectl logs\` of it, ${RERUN}`,
    });
  const selector = { labelSelector: "k8s-app in (kube-dns,kube-proxy)" };
  const judge = new FailureJudge(api.task.slowness);
  let hurriedProbes = 0;
  const obstacle = async (): Promise<string | undefined> => {
    const [nodes, pods] = await Promise.all([api.nodes(), api.list(SYSTEM_PODS, podSchema, selector)]);
    const unready = nodes.find((node) => nodeNames.includes(node.metadata.name) && !isReady(node));
    if (unready) return `the Node ${unready.metadata.name} is not Ready: ${readiness(unready)?.message}`;
    const ofApp = (app: string): Pod[] => pods.filter(({ metadata }) => metadata.labels?.["k8s-app"] === app);
    const proxies = ofApp("kube-proxy").filter(({ spec }) => nodeNames.includes(spec.nodeName ?? ""));
    const dns = awaitsDns ? ofApp("kube-dns") : [];
    const awaited = [...proxies.filter((pod) => !isReady(pod)), ...(dns.some(isReady) ? [] : dns)];
    const lasting = awaited.map((pod) => judge.lastingFailure(pod, api.task.run.now())).find(Boolean);
    if (lasting) throw fail(lasting);
    if (awaitsDns && dns.length === 0 && (await api.get(COREDNS, replicasSchema))?.spec.replicas)
      return "CoreDNS has no pod";
    const starting = dns.some(isReady) ? undefined : dns.find(({ status }) => status.phase === "Running");
    if (starting && hurriedProbes++ < MOST_HURRIED_PROBES) await hurryProbe(api, starting);
    return awaited[0] && (containerFailure(awaited[0])?.text ?? `${podName(awaited[0])} is not ready`);
  };
  const remaining = await watching(api, [["/api/v1/nodes"], [SYSTEM_PODS, selector]], (pause) =>
    pollUntil(
      api.task,
      milliseconds(access.task.timeouts.retry),
      async () => {
        const waitingFor = await obstacle();
        if (waitingFor) await access.task.report(`waiting: ${waitingFor.split(":")[0]}`);
        return waitingFor;
      },
      pause,
    ),
  );
  if (remaining) throw fail(remaining);
}
