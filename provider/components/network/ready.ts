// Waits for the pod network to work.
import { z } from "zod";
import { type Api, podPath, SYSTEM_PODS } from "../../clients/kubernetes";
import { watching } from "../../clients/watch";
import { milliseconds } from "../../config/values/duration";
import { HostError, orIfHostError, RERUN } from "../../errors";
import { isReady, type Pod, podName, podSchema, readiness } from "../../plan/objects";
import { ailmentOf, containerFailure, FailureJudge } from "../../plan/pod-failures";
import type { NodeHost } from "../../runtime/access";
import type { Bundle } from "../../runtime/bundle";
import { together } from "../../runtime/concurrency";
import { pollUntil, readUntil } from "../../runtime/waiting";
import { sh, stretched } from "../../scripts/script";
import { COREDNS } from "../core-dns";
import { connects } from "../reachability";

/** A node that gets no kube-proxy pod in this time is one that the DaemonSet leaves out. */
const SCHEDULING_MS = 15_000;
/** kube-proxy has no readiness probe, and writes its first rules a moment after it starts. */
const FIRST_RULES_SECONDS = 6;

const PROBE_ANNOTATION = "pulumi-kubeadm/probed-at";
const MOST_HURRIED_PROBES = 30;
const HURRY_PAUSE_MS = 200;

const replicasSchema = z.object({ spec: z.object({ replicas: z.number() }) });
const serviceSchema = z.object({ spec: z.object({ clusterIP: z.string() }) });

/** Settles when the host's kube-proxy runs, or never will. Gives a script that waits for its first rules. */
type KubeProxyOf = (host: NodeHost) => Promise<Bundle | undefined>;

/**
 * Lets `action` wait until each of `hosts` can reach the API through its Service. A pod such as CoreDNS that starts sooner loses
 * 30 s to a connection that is never answered. A kube-proxy that does not start is left for `awaitNetwork` to report.
 */
export async function withKubeProxies(
  api: Api,
  hosts: NodeHost[],
  action: (kubeProxyOf: KubeProxyOf) => Promise<unknown>,
): Promise<void> {
  const { task } = api;
  const service = hosts.length > 0 && (await api.get("/api/v1/namespaces/default/services/kubernetes", serviceSchema));
  if (!service) return void (await action(() => Promise.resolve(undefined)));
  const nameOf = ({ machine }: NodeHost): string => machine.identity.nodeName;
  const waiting = new Map<string, (isRunning: boolean) => void>();
  const outcomes = new Map(
    hosts.map(nameOf).map((name) => [name, new Promise<boolean>((resolve) => waiting.set(name, resolve))]),
  );
  const selectors = {
    labelSelector: "k8s-app=kube-proxy",
    ...(hosts.length === 1 && { fieldSelector: `spec.nodeName=${nameOf(hosts[0]!)}` }),
  };
  const start = task.run.now();
  const release = (all: Pod[]): boolean => {
    for (const [name, resolve] of waiting) {
      const pods = all.filter(({ spec }) => spec.nodeName === name);
      const hasEnded =
        pods.length > 0
          ? pods.some((pod) => isReady(pod) || ailmentOf(pod, task.run.now()))
          : task.run.now() - start > SCHEDULING_MS * task.slowness;
      if (hasEnded && waiting.delete(name)) resolve(pods.some(isReady));
    }
    return waiting.size === 0;
  };
  const watch = watching(api, [[SYSTEM_PODS, selectors]], (pause) =>
    readUntil(
      task,
      milliseconds(task.timeouts.retry),
      () => api.list(SYSTEM_PODS, podSchema, selectors),
      release,
      pause,
    ),
  );
  const awaitRules = {
    name: "wait for kube-proxy",
    activate: sh`read -r began _ </proc/uptime
      until ${connects(service.spec.clusterIP, 443, 0.3)}; do
        read -r now _ </proc/uptime; [ $((\${now%.*} - \${began%.*})) -lt ${stretched(FIRST_RULES_SECONDS)} ] || break; sleep 0.1
      done`,
  };
  await together(
    watch,
    action(async (host) => {
      await task.report(`${host.remote.label}: wait for kube-proxy`);
      const isRunning = await Promise.race([outcomes.get(nameOf(host)), watch.then(() => false)]);
      return isRunning ? awaitRules : undefined;
    }),
  );
}

/**
 * CoreDNS is ready a moment after it starts, but is probed only every ten seconds. The kubelet probes a pod that is not
 * ready whenever the pod changes, so an annotation saves the rest of that time. It also ends a wait for the network.
 */
async function hurryProbe(api: Api, pod: Pod): Promise<void> {
  const body = { metadata: { annotations: { [PROBE_ANNOTATION]: String(api.task.run.now()) } } };
  await api.request({ method: "PATCH", path: podPath(pod), body }).catch(orIfHostError(undefined));
}

/** Waits until these nodes and their kube-proxy pods are Ready, and with `awaitsDns` until a DNS pod is too. */
export async function awaitNetwork(
  api: Api,
  nodeNames: string[],
  awaitsDns: boolean,
  abandoned?: AbortSignal,
): Promise<void> {
  const { label, access } = api.controlPlanes;
  const fail = (because: string): HostError =>
    new HostError(label, {
      problem: "the pod network is not up",
      because,
      next: `See \`kubectl describe\` and \`kubectl logs\` of it, ${RERUN}`,
    });
  const selector = { labelSelector: "k8s-app in (kube-dns,kube-proxy)" };
  const judge = new FailureJudge(api.task.slowness);
  let [hurriedProbes, areNodesReady] = [0, false];
  const obstacle = async (): Promise<string | undefined> => {
    if (abandoned?.aborted) return undefined;
    const nodes = areNodesReady ? [] : await api.nodes();
    const unready = nodes.find((node) => nodeNames.includes(node.metadata.name) && !isReady(node));
    if (unready) return `the Node ${unready.metadata.name} is not Ready: ${readiness(unready)?.message}`;
    areNodesReady = true;
    const pods = await api.list(SYSTEM_PODS, podSchema, selector);
    const ofApp = (app: string): Pod[] => pods.filter(({ metadata }) => metadata.labels?.["k8s-app"] === app);
    const proxies = ofApp("kube-proxy").filter(({ spec }) => nodeNames.includes(spec.nodeName ?? ""));
    const dns = awaitsDns ? ofApp("kube-dns") : [];
    const awaited = [...proxies.filter((pod) => !isReady(pod)), ...(dns.some(isReady) ? [] : dns)];
    const lasting = awaited.map((pod) => judge.lastingFailure(pod, api.task.run.now())).find(Boolean);
    if (lasting) throw fail(lasting);
    if (awaitsDns && dns.length === 0 && (await api.get(COREDNS, replicasSchema))?.spec.replicas)
      return "CoreDNS has no pod";
    const starting = dns.some(isReady)
      ? undefined
      : (dns.find(({ status }) => status.phase === "Running") ?? dns.find(({ spec }) => spec.nodeName));
    if (starting && hurriedProbes++ < MOST_HURRIED_PROBES) {
      await hurryProbe(api, starting);
      await api.task.run.sleep(HURRY_PAUSE_MS);
    }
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
